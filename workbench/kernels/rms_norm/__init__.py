"""Who computes RMSNorm: our four kernels, PyTorch and the peers."""
