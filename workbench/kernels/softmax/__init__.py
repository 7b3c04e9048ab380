"""Who computes softmax: our four kernels, PyTorch and the peers."""
