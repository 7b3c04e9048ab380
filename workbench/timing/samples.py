"""What the harness measured on one case. Everything else is computed from this."""

from dataclasses import dataclass, field
from enum import StrEnum

FLOOR, TWIN = "floor", "twin"

Series = dict[str, dict[str, tuple[float, ...]]]  # by who was measured, then by quantity


class Timer(StrEnum):
    GRAPH = "graph"
    EAGER = "eager"


class Cache(StrEnum):
    COLD = "cold"
    L2 = "L2"  # for a shape too small to push itself out


@dataclass(frozen=True)
class Samples:
    method: Timer
    cache: Cache
    bytes_moved: int
    block_us: dict[str, tuple[float, ...]]  # microseconds a call, in each block: the kernels, FLOOR and TWIN
    twin_of: str
    host_us: dict[str, float] = field(default_factory=dict)
    own_addresses: tuple[str, ...] = ()  # kernels whose outputs did not lie where the others' did
    uncapturable: tuple[str, ...] = ()  # why the method is eager
    sm_mhz: tuple[int, ...] = ()  # after each block
    throttled: tuple[str, ...] = ()
    operations: int = 0  # in one call, where they are counted
    peak_rate: float = 0.0  # operations a second, in this card's fastest product
