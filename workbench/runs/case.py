"""The unit of work, of storage and of resuming: every kernel on one set of inputs."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from workbench.ops.outline import Options
from workbench.ops.shape import Shape


class Kind(StrEnum):
    """In the order in which they run."""

    FIXTURES = auto()  # those that the op derives from the shape
    EXTREME = auto()  # a size that a kernel may refuse in any way, but must not get wrong in silence
    EMULATED = auto()  # on a machine with a GPU, for the race check
    RESIZED = auto()  # sizes that a kernel need not serve
    SANITIZE = auto()  # with no shape, on the op's own list
    SHAPE = auto()
    CAPTURED = auto()


@dataclass(frozen=True)
class Case:
    kind: Kind
    dtype: str
    shape: Shape
    options: Options = field(default_factory=Options)  # which also read as attributes
    timed: bool = False
    capture: str = ""  # its name in the file of inputs

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["options"][name]
        except KeyError:
            raise AttributeError(name) from None

    @property
    def is_preliminary(self) -> bool:
        """Whether it comes before the shapes, and has no row of results."""
        return self.kind not in (Kind.SHAPE, Kind.CAPTURED)

    screens = is_preliminary  # its name in version 0.1.0

    @property
    def is_strided(self) -> bool:
        return bool(self.options.get("strided"))

    def __str__(self) -> str:
        subjects = {
            Kind.FIXTURES: f"fixtures for {self.shape}",
            Kind.EXTREME: f"at the extreme {self.shape}",
            Kind.EMULATED: f"emulated at {self.shape}",
            Kind.RESIZED: f"at other sizes than {self.shape}",
            Kind.SANITIZE: "under compute-sanitizer",
        }
        words = [self.dtype, subjects.get(self.kind, str(self.shape)), "(strided)" * self.is_strided, self.capture]
        return " ".join(filter(None, words))
