"""What `explain` asks and what it finds. Imports no torch."""

import ctypes
from dataclasses import dataclass

from workbench.devices import MAX_CLUSTER, Device
from workbench.ops.shape import Shape


@dataclass(frozen=True)
class Target:
    architecture: str  # "90" for sm_90
    multiprocessors: int
    shared_bytes: int  # the most that one block can have
    compilers: str
    card: str | None = None  # None: only compiled for, not present
    max_cluster: int = MAX_CLUSTER  # if the architecture has clusters
    bandwidth: int = Device.bandwidth

    @property
    def has_clusters(self) -> bool:
        return int(self.architecture) >= 90

    @property
    def device(self) -> Device:
        cluster = self.max_cluster if self.has_clusters else 1
        return Device(self.architecture, self.multiprocessors, self.shared_bytes, cluster, self.bandwidth)

    @property
    def c_device(self) -> object:
        """The Device of cuda/common/device.h. The zeros that follow these four are its stream."""
        return (ctypes.c_int * 6)(self.multiprocessors, self.shared_bytes, self.device.max_cluster, self.bandwidth)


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

    @property
    def shared_bytes(self) -> int:
        return self.code.static_shared_bytes + self.dynamic_shared_bytes


@dataclass(frozen=True)
class Counters:
    """Each is None if the card does not count it."""

    dram_read_bytes: float | None
    dram_written_bytes: float | None
    l2_hit_percent: float | None
    occupancy_percent: float | None
