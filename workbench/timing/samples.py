"""What the harness measured on one case. Everything else is computed from this."""

from dataclasses import dataclass, field

FLOOR, TWIN = "floor", "twin"

Series = dict[str, dict[str, tuple[float, ...]]]  # by who was measured, then by quantity


@dataclass(frozen=True)
class Samples:
    method: str  # graph or eager
    cache: str  # cold, or L2 for a shape too small to push itself out
    bytes_moved: int
    block_us: dict[str, tuple[float, ...]]  # microseconds a call, in each block: the kernels, FLOOR and TWIN
    twin_of: str
    host_us: dict[str, float] = field(default_factory=dict)
    own_addresses: tuple[str, ...] = ()  # kernels whose outputs did not lie where the others' did
    uncapturable: tuple[str, ...] = ()  # why the method is eager
    sm_mhz: tuple[int, ...] = ()  # after each block
    throttled: tuple[str, ...] = ()
