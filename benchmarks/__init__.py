"""Measurements of the workbench itself. Run one with `python -m benchmarks.NAME`, from the checkout."""
