"""Quantisation to fp8: scale = max(|x|) / 448 for each row, and q = x / scale.

A program takes a row and keeps it in registers, so it reads it once.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def quantize_kernel(x, q, scales, width, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    values = tl.load(x + row * width + columns, mask=columns < width, other=0.0).to(tl.float32)

    peak = tl.maximum(tl.max(tl.abs(values)), 1e-12)  # a row of zeros must not divide by zero

    scale = peak / 448.0
    tl.store(scales + row, scale)
    tl.store(q + row * width + columns, (values * (1.0 / scale)).to(tl.float8e4nv), mask=columns < width)


def quantize_fp8(x: Tensor) -> tuple[Tensor, Tensor]:
    rows, width = x.shape
    q, scales = torch.empty_like(x, dtype=torch.float8_e4m3fn), x.new_empty((rows, 1), dtype=torch.float32)
    quantize_kernel[(rows,)](x, q, scales, width, triton.next_power_of_2(width), num_warps=8)
    return q, scales
