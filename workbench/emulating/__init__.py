"""CUDA and Triton kernels on the CPU."""
