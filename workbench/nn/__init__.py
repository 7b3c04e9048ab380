"""The kernels as a PyTorch library. Imports `workbench.kernels`, and nothing of the bench."""
