"""The shapes, options and peers of softmax."""

from workbench.ops.outline import RowOutline, Suite
from workbench.ops.shape import shapes

_SUITES = {
    "default": Suite(shapes("16x151936 65536x197 8192x4096 2048x32000")),
    "full": Suite.by_dtype(
        bf16="16x151936 131072x128 65536x197 16384x1024 8192x4096 2048x32000 2048x50257 512x151936",
        fp32="16x151936 8192x4096 1024x50257 256x151936",
    ),
    # Near those of `full`, to show whether launch rules fit more than the shapes that they were tuned on.
    "neighbours": Suite(shapes("8x128256 100000x77 20000x1500 5000x9000 1500x49152 300x201088"), ("fp32", "bf16")),
}


def outline(name: str, backward: bool) -> RowOutline:
    return RowOutline(name, _SUITES, peers=("torch_compile", "liger"), library="softmax")
