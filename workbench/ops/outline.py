"""What a plan needs to know of an op. Imports no torch, so that a mistake on the command line is refused at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from workbench.errors import UsageError
from workbench.ops.shape import ITEM_BYTES, Shape, shapes

FIXTURE_ROWS = 5  # few, as emulation is slow; odd, so that the rows start at several alignments
MAX_WIDTH = 1 << 30  # the built-in kernels count columns in 32 bits; offsets have 64
# Around a warp, a pack and a block, odd and prime, and three that models use.
FIXTURE_WIDTHS = (1, 7, 31, 33, 127, 128, 769, 1024, 1025, 4096, 4097, 11111)
_TALL_WIDTHS = (769, 1024)


class Options(dict[str, float | str | bool]):
    """An op's own settings, such as a norm's eps. Part of a case, and so never changed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


@dataclass(frozen=True)
class Suite:
    shapes: tuple[Shape, ...]
    dtypes: tuple[str, ...] = tuple(ITEM_BYTES)
    strided: bool = False  # the first input is a view into a wider tensor
    by_item_bytes: Mapping[int, tuple[Shape, ...]] = field(default_factory=dict)  # where not all of the shapes run

    @classmethod
    def by_dtype(cls, **listed: str) -> "Suite":
        """As in bf16="16x4096 32x4096", fp32="16x4096". Another dtype gets the shapes of the one that is as wide."""
        own = {ITEM_BYTES[dtype]: shapes(text) for dtype, text in listed.items()}
        return cls(tuple(dict.fromkeys(shapes(" ".join(listed.values())))), tuple(listed), by_item_bytes=own)

    def shapes_in(self, dtype: str) -> tuple[Shape, ...]:
        return self.by_item_bytes.get(ITEM_BYTES[dtype], self.shapes)


@dataclass(frozen=True)
class StoredInputs:
    """One set of inputs in a file of real ones."""

    name: str
    shape: Shape
    dtype: str
    options: Options


@dataclass(frozen=True)
class Outline:
    name: str
    suites: Mapping[str, Suite]
    options: Options = field(default_factory=Options)  # those that it has, with their defaults
    peers: tuple[str, ...] = ("torch_compile",)
    library: str = ""  # a built-in op's folder: under ops/, kernels/, cuda/ and triton_kernels/
    list_stored: Callable[[Path], Sequence[StoredInputs]] | None = None
    shapes_at: str = ""  # the file and line at which its shapes are given
    has_fixed_sizes: bool = False  # a kernel need not serve any other shape than the one asked for
    allowances: tuple[str, ...] = ()  # options that admit another convention. A case has only those that were given

    def accept(self, shape: Shape) -> Shape:
        """A shape that was typed, as the op takes it."""
        listed = self.suites["default"].shapes
        if all(len(shape) != len(each) for each in listed):
            raise UsageError(
                f"{self.shapes_at}: {self.name} takes {len(listed[0])} numbers in --shape, "
                f"as in {listed[0]}, and {shape} has {len(shape)}"
            )
        return shape

    def fixture_shapes(self, shapes: Sequence[Shape], typed: bool) -> list[Shape]:
        """Each stands for a case of fixtures, which the op derives from it."""
        return list(shapes)

    def extreme_shapes(self) -> Sequence[Shape]:
        """For a run whose shapes were not typed."""
        return ()

    def shapes_for_races(self, fixture_shapes: Sequence[Shape]) -> Sequence[Shape]:
        return fixture_shapes

    def shape_to_explain(self) -> Shape:
        return self.suites["default"].shapes[0]


class RowOutline(Outline):
    """Of a built-in op on the rows of a matrix."""

    def accept(self, shape: Shape) -> Shape:
        if len(shape) < 2:
            raise UsageError(f"{str(shape)!r} is not a shape; write rows and width, as in 4096x4096 or 8x512x4096")
        if shape.width > MAX_WIDTH:
            raise UsageError(f"{str(shape)!r} needs a width from 1 to {MAX_WIDTH}")
        return Shape((shape.rows, shape.width))

    def fixture_shapes(self, shapes: Sequence[Shape], typed: bool) -> list[Shape]:
        """At the widths that were typed, or else at the standard ones."""
        widths = dict.fromkeys(shape.width for shape in shapes) if typed else FIXTURE_WIDTHS
        return [fixture_shape(width, tall=typed or width in _TALL_WIDTHS) for width in widths]

    def extreme_shapes(self) -> Sequence[Shape]:
        """Each size just past 65536, and aligned, so that no kernel declines it for that."""
        return Shape((2, 69632)), Shape((69632, 32))

    def shapes_for_races(self, fixture_shapes: Sequence[Shape]) -> Sequence[Shape]:
        return [shape for shape in fixture_shapes if shape.rows > FIXTURE_ROWS]

    def shape_to_explain(self) -> Shape:
        return Shape((4096, 4096))


def fixture_shape(width: int, tall: bool) -> Shape:
    """More than FIXTURE_ROWS rows ask for one more fixture, of that many."""
    return Shape((max(FIXTURE_ROWS + 2, min(301, (1 << 18) // width)) if tall else FIXTURE_ROWS, width))
