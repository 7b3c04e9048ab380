"""Turning sources into libraries: the toolchain, the cache, and each built-in op's extension."""
