"""What a run will do: its kernels and its cases."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.kernels.registry import Entry
from workbench.ops.shapes import Shape

# Around a warp, a pack and a block, odd and prime, and three that models use.
FIXTURE_WIDTHS = (1, 7, 31, 33, 127, 128, 769, 1024, 1025, 4096, 4097, 11111)
_TALL_WIDTHS = (769, 1024)
ROUNDINGS = ("once", "llama", "gemma")


@dataclass(frozen=True)
class Case:
    """The unit of work, of storage and of resuming: every kernel on one set of inputs."""

    kind: str  # fixtures (at shape.width), sanitize, shape, or captured
    dtype: str
    shape: Shape
    eps: float
    rounding: str = "once"
    timed: bool = False
    tall: bool = False  # the fixtures include one of hundreds of rows
    capture: str = ""  # its name in the file of inputs

    @property
    def is_preliminary(self) -> bool:
        """Whether a kernel must get through it before it is tried on any shape."""
        return self.kind in ("fixtures", "sanitize")

    def __str__(self) -> str:
        subjects = {"fixtures": f"fixtures at width {self.shape.width}", "sanitize": "under compute-sanitizer"}
        return f"{self.dtype} {subjects.get(self.kind, self.shape)} {self.capture}".rstrip()


@dataclass(frozen=True)
class Plan:
    op: str
    seed: int
    kernels: tuple[Entry, ...]
    baseline: str | None
    cases: tuple[Case, ...]
    suite: str | None = None  # None if the shapes were given, or come with the inputs
    inputs: str | None = None  # a safetensors file, as it was typed


def fixture_cases(dtypes: Sequence[str], widths: Sequence[int] | None, eps: float, rounding: str) -> list[Case]:
    """At the given widths, or else at the standard ones."""
    return [
        Case("fixtures", dtype, Shape(0, width), eps, rounding, tall=widths is not None or width in _TALL_WIDTHS)
        for width in dict.fromkeys(widths or FIXTURE_WIDTHS)
        for dtype in dtypes
    ]


def emulated_shape(case: Case) -> Shape:
    """The same width, with few enough rows for a CPU to emulate in a second or so."""
    shape = case.shape
    # A file of named norms holds dozens, each with its most extreme rows first.
    rows = max(2, min(3 if case.capture else 64, (1 << 17) // shape.width))
    if shape.heads:
        rows = max(2, rows // shape.heads) * shape.heads
    return Shape(min(shape.rows, rows), shape.width, shape.heads)
