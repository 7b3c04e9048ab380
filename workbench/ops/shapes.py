"""Shapes and dtypes by name, and the suites of shapes that are timed."""

from dataclasses import dataclass

ITEM_BYTES = {"fp32": 4, "bf16": 2, "fp16": 2}
FIXTURE_ROWS = 5  # few, as emulation is slow; odd, so that the rows start at several alignments


@dataclass(frozen=True)
class Shape:
    rows: int
    width: int
    heads: int = 0  # if not 0, x is [rows / heads, heads, width]: the queries in a fused QKV projection

    def __str__(self) -> str:
        if self.heads:
            return f"{self.rows // self.heads}x{self.heads}x{self.width} (strided)"
        return f"{self.rows}x{self.width}"


def _shapes(text: str) -> tuple[Shape, ...]:
    return tuple(Shape(*map(int, shape.split("x"))) for shape in text.split())


_FULL = _shapes(
    "1x4096 32x4096 256x8192 2048x896 4096x2048 4096x4096 16384x4096 8192x8192 4096x16384 262144x128 "
    "16384x769 8192x4097 4096x11111 1024x65536 256x262144 8x1048576"
)

SUITES = {
    "default": _shapes("1x4096 32x4096 2048x896 4096x4096 16384x4096 8192x8192 16384x769 8192x4097 4096x11111"),
    "full": _FULL,
    # Near those of `full`, to show whether launch rules fit more than the shapes that they were tuned on.
    "neighbours": _shapes("8x5120 6000x1152 5000x3584 9000x5376 3000x7168 100000x256 7000x3001 700x50000 12x700001"),
    "heads": tuple(
        Shape(tokens * heads, width, heads)
        for tokens, heads, width in [(32, 32, 128), (4096, 32, 128), (4096, 64, 128), (4096, 16, 256)]
    ),
}

# Where an op's suite is not the one above.
_OWN_SUITES = {
    ("backward", "full"): _shapes("2048x896 4096x4096 16384x4096 8192x8192 4096x16384 262144x128 8192x4097"),
    ("backward", "neighbours"): _shapes("6000x1152 5000x3584 9000x5376 3000x7168 100000x256 7000x3001"),
    ("add", "full"): _shapes("32x4096 8192x896 4096x3584 4096x4096 16384x4096 4096x5120 8192x8192 4096x16384"),
}


def suite_shapes(op: str, suite: str) -> tuple[Shape, ...]:
    return _OWN_SUITES.get((op, suite), SUITES[suite])


def suite_dtypes(suite: str) -> tuple[str, ...]:
    return tuple(ITEM_BYTES) if suite == "default" else ("fp32", "bf16")
