"""Who computes LayerNorm: our four kernels, PyTorch and the peers."""
