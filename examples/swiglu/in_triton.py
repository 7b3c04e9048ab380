"""SwiGLU: y = gate * sigmoid(gate) * up.

No element depends on another, so the tensors are taken as flat. Triton picks the 16-byte accesses by itself.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024


@triton.jit
def swiglu_kernel(gate, up, y, count, BLOCK: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    gates = tl.load(gate + index, mask=index < count).to(tl.float32)
    ups = tl.load(up + index, mask=index < count).to(tl.float32)
    tl.store(y + index, gates * tl.sigmoid(gates) * ups, mask=index < count)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    y = torch.empty_like(gate)
    swiglu_kernel[(triton.cdiv(y.numel(), BLOCK),)](gate, up, y, y.numel(), BLOCK)
    return y
