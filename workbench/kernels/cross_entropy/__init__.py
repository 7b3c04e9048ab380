"""Who computes cross-entropy: our four kernels, PyTorch and the peers."""
