"""What `explain` asks and what it finds. Imports no torch."""

from dataclasses import dataclass

from workbench.ops.shape import Shape


@dataclass(frozen=True)
class Target:
    architecture: str  # "90" for sm_90
    multiprocessors: int
    shared_bytes: int  # the most that one block can have
    compilers: str
    card: str | None = None  # None: only compiled for, not present

    @property
    def has_clusters(self) -> bool:
        return int(self.architecture) >= 90


@dataclass(frozen=True)
class Question:
    op: str  # its label
    shape: Shape
    dtype: str
    target: Target
    op_file: str = ""  # as it was typed


@dataclass(frozen=True)
class Code:
    """One compiled kernel. The accesses count instructions in the listing, by their bytes a thread."""

    ptx: str
    sass: str
    registers: int
    stack_bytes: int  # where spilled registers go
    static_shared_bytes: int
    instructions: int
    loads: dict[int, int]
    stores: dict[int, int]
    loads_in_loop: bool


@dataclass(frozen=True)
class Launch:
    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    cluster: int
    dynamic_shared_bytes: int
    code: Code


@dataclass(frozen=True)
class Counters:
    dram_read_bytes: float
    dram_written_bytes: float
    l2_hit_percent: float
    occupancy_percent: float
