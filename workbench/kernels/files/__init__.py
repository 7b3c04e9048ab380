"""Users' kernels: Python files, modules in KernelBench's form, and plain CUDA files."""
