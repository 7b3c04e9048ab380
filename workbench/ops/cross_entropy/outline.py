"""The shapes, options and peers of cross-entropy."""

from workbench.ops.outline import RowOutline, Suite
from workbench.ops.shape import shapes

_SUITES = {
    "default": Suite(shapes("16x151936 16384x1000 2048x32000 1024x50257")),
    "full": Suite.by_dtype(
        bf16="16x151936 16384x1000 4096x32000 4096x50257 2048x128256 2048x151936 1024x262144",
        fp32="4096x30522 1024x151936",
    ),
    # Near those of `full`, to show whether launch rules fit more than the shapes that they were tuned on.
    "neighbours": Suite(shapes("8x128256 50000x345 5000x21843 3000x49152 1500x100352 700x201088"), ("fp32", "bf16")),
}


def outline(name: str, backward: bool) -> RowOutline:
    return RowOutline(name, _SUITES, peers=("torch_compile", "liger"), library="cross_entropy")
