"""A first RMSNorm kernel in Triton: one program a row, which it reads twice, a block at a time.

python -m workbench compare examples/simple_triton.py --baseline triton_fused
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def rms_norm_kernel(x, weight, y, width, eps, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * width  # 64 bits, or large tensors overflow the offset

    squares = tl.zeros((BLOCK,), tl.float32)  # fp32, whatever x is
    for first in range(0, width, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        values = tl.load(x + start + columns, mask=columns < width, other=0.0).to(tl.float32)
        squares += values * values
    rstd = tl.rsqrt(tl.sum(squares) / width + eps)

    for first in range(0, width, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        values = tl.load(x + start + columns, mask=columns < width).to(tl.float32)
        factor = tl.load(weight + columns, mask=columns < width).to(tl.float32)
        tl.store(y + start + columns, values * rstd * factor, mask=columns < width)


def rms_norm(x: Tensor, weight: Tensor, eps: float, block: int = 1024, warps: int = 4) -> Tensor:
    """x is [rows, width] and contiguous. Raise NotImplementedError for a case that the kernel is not for."""
    rows, width = x.shape
    y = torch.empty_like(x)
    rms_norm_kernel[(rows,)](x, weight, y, width, eps, BLOCK=block, num_warps=warps)
    return y
