"""An arena of bytes that holds a ring of inputs. Walking the ring evicts each from the L2 cache before its next use."""

import random

import torch
from torch import Tensor

from workbench.ops.inputs import Inputs
from workbench.ops.tensors import footprint, is_real

MAX_SHIFT = 16 << 20
_ALIGN = 512  # as PyTorch's allocator does


def _aligned(size: int) -> int:
    return -(-size // _ALIGN) * _ALIGN


class Arena:
    """Copies of one case's inputs, one after another in one allocation, within which they can be moved.

    A slot has at least `least_bytes`, for the floor to copy. Weights stay where they are, as in a model.
    """

    def __init__(self, inputs: Inputs, slots: int, least_bytes: int = 0) -> None:
        self._inputs = inputs.updated({name: inputs.values[name].clone() for name in inputs.weights})
        self._count, self._least_bytes, self._tensors = slots, least_bytes, inputs.activations()
        self._spans = [_aligned(footprint(tensor) * tensor.element_size()) for tensor in self._tensors.values()]
        self._pitch = max(sum(self._spans), _aligned(least_bytes))
        self._memory = torch.zeros(slots * self._pitch + MAX_SHIFT, dtype=torch.uint8, device=inputs.device)
        self._all: list[Tensor] = []  # each input in all of the slots
        self.slots: list[Inputs] = []
        self.bytes: list[Tensor] = []  # the first `least_bytes` of each slot

    def move(self, generator: random.Random) -> None:
        """Lays the slots out anew. Where buffers lie changes a kernel's time by several percent."""
        offset = generator.randrange(MAX_SHIFT // _ALIGN) * _ALIGN
        self.bytes = list(self._memory.as_strided((self._count, self._least_bytes), (self._pitch, 1), offset))
        self._all = []
        for tensor, span in zip(self._tensors.values(), self._spans, strict=True):
            item, typed = tensor.element_size(), self._memory.view(tensor.dtype)
            strides = (self._pitch // item, *tensor.stride())
            self._all.append(typed.as_strided((self._count, *tensor.shape), strides, offset // item))
            offset += span
        self.slots = [
            self._inputs.updated({name: each[slot] for name, each in zip(self._tensors, self._all, strict=True)})
            for slot in range(self._count)
        ]
        self.fill()

    def holds(self, tensor: Tensor) -> bool:
        return 0 <= tensor.data_ptr() - self._memory.data_ptr() < len(self._memory)

    # These write through `.data`, which autograd does not count as a change to the tensors that it saved.

    def fill(self) -> None:
        for views, tensor in zip(self._all, self._tensors.values(), strict=True):
            views.data.copy_(tensor)

    def scramble(self) -> None:
        """Puts values that no kernel has seen in every slot. Signs, zeros and indices stay, for the op's sake."""
        for views, tensor in zip(self._all, self._tensors.values(), strict=True):
            if is_real(tensor):
                views.data.uniform_(0.5, 1).mul_(tensor)
