"""A run: its plan, its worker processes, its stored form, and the cluster."""
