"""A ring of input buffers. Walking it evicts each buffer from the L2 cache before it is used again."""

import random
from dataclasses import dataclass, replace

from torch import Tensor

from workbench.ops.op import Inputs, footprint

MAX_CALLS = 100  # in one sample
_SAMPLE_BYTES = 1 << 30  # what a sample should move, so that the cost of starting it vanishes
MAX_SHIFT = 16 << 20


@dataclass(frozen=True)
class RingPlan:
    slots: int
    laps: int
    cache: str


def plan_ring(call_bytes: int, l2_bytes: int) -> RingPlan:
    """Well beyond the cache if MAX_CALLS calls can get there, and otherwise well within it, as in decoding."""
    if MAX_CALLS * call_bytes >= 4 * l2_bytes:
        slots, cache = min(MAX_CALLS, max(2, -(-8 * l2_bytes // call_bytes))), "cold"
    else:
        slots, cache = max(n for n in (1, 2, 4, 5, 10, 20) if n == 1 or 4 * n * call_bytes <= l2_bytes), "L2"
    return RingPlan(slots, max(1, min(MAX_CALLS // slots, round(_SAMPLE_BYTES / (slots * call_bytes)))), cache)


class Ring:
    """Copies of one case's inputs, in one allocation, within which they can be moved."""

    def __init__(self, inputs: Inputs, slots: int) -> None:
        self._inputs, self._count = inputs, slots
        self._align = 512 // inputs.x.element_size()
        self._spans = [-(-footprint(tensor) // self._align) * self._align for tensor in inputs.rows.values()]
        self._memory = inputs.x.new_empty(slots * sum(self._spans) + MAX_SHIFT // inputs.x.element_size())
        self._weight = inputs.weight.clone()
        self._all: list[Tensor] = []
        self.slots: list[Inputs] = []

    def move(self, generator: random.Random) -> None:
        """Lays the slots out anew. Where buffers lie changes a kernel's time by several percent."""
        offset, pitch = generator.randrange(MAX_SHIFT // 512) * self._align, sum(self._spans)
        self._all = []
        for tensor, span in zip(self._inputs.rows.values(), self._spans, strict=True):
            self._all.append(self._memory.as_strided((self._count, *tensor.shape), (pitch, *tensor.stride()), offset))
            offset += span
        self.slots = [
            replace(self._inputs, rows=dict(zip(self._inputs.rows, views, strict=True)), weight=self._weight)
            for views in zip(*self._all, strict=True)
        ]
        self.fill()

    # These write through `.data`, which autograd does not count as a change to the tensors that it saved.

    def fill(self) -> None:
        for views, tensor in zip(self._all, self._inputs.rows.values(), strict=True):
            views.data.copy_(tensor)

    def scramble(self) -> None:
        """Puts values that no kernel has seen in every slot."""
        self._memory.data.normal_()
