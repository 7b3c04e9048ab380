"""Where kernels run: processes, the pool, the cluster, and the runner that takes a plan through them."""
