"""Shapes, and dtypes by name. Imports no torch."""

import math

ITEM_BYTES = {"fp32": 4, "bf16": 2, "fp16": 2}
DTYPE_SPELLINGS = {
    **dict.fromkeys(["fp32", "f32", "float32", "float", "single"], "fp32"),
    **dict.fromkeys(["bf16", "bfloat16"], "bf16"),
    **dict.fromkeys(["fp16", "f16", "float16", "half"], "fp16"),
}


class Shape(tuple[int, ...]):
    """The numbers from which an op makes its inputs. They need not be the sizes of any one tensor."""

    __slots__ = ()

    @property
    def width(self) -> int:
        return self[-1] if self else 0

    @property
    def rows(self) -> int:
        return math.prod(self[:-1])

    def with_size(self, index: int, size: int) -> "Shape":
        return Shape(size if each == index else own for each, own in enumerate(self))

    def __str__(self) -> str:
        return "x".join(map(str, self))


def shapes(text: str) -> tuple[Shape, ...]:
    """As in "32x4096 2048x896"."""
    return tuple(Shape(map(int, word.split("x"))) for word in text.split())
