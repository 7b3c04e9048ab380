"""How many copies of the inputs a timed sample walks, and how often."""

from dataclasses import dataclass

from workbench.timing.samples import Cache

MAX_CALLS = 100  # in one sample
_SAMPLE_BYTES = 1 << 30  # what a sample should move, so that the cost of starting it vanishes


@dataclass(frozen=True)
class RingPlan:
    slots: int
    laps: int
    cache: Cache


def plan_ring(call_bytes: int, l2_bytes: int) -> RingPlan:
    """Well beyond the cache if MAX_CALLS calls can get there, and otherwise well within it, as in decoding."""
    if MAX_CALLS * call_bytes >= 4 * l2_bytes:
        slots, cache = min(MAX_CALLS, max(2, -(-8 * l2_bytes // call_bytes))), Cache.COLD
    else:
        slots, cache = max(n for n in (1, 2, 4, 5, 10, 20) if n == 1 or 4 * n * call_bytes <= l2_bytes), Cache.L2
    return RingPlan(slots, max(1, min(MAX_CALLS // slots, round(_SAMPLE_BYTES / (slots * call_bytes)))), cache)
