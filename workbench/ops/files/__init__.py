"""Ops' files: the plain form, and KernelBench's."""
