"""RoPE: (first, second) becomes (first * cos - second * sin, second * cos + first * sin).

A program takes a token, as a tile of heads by columns, so that one row of cos and of sin serves all of its heads.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def rope_kernel(x, cos, sin, y, heads, half, HEADS: tl.constexpr, COLUMNS: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    head, column = tl.arange(0, HEADS)[:, None], tl.arange(0, COLUMNS)[None, :]
    c = tl.load(cos + token * half + column, mask=column < half)
    s = tl.load(sin + token * half + column, mask=column < half)

    at, inside = (token * heads + head) * 2 * half + column, (head < heads) & (column < half)
    first = tl.load(x + at, mask=inside).to(tl.float32)
    second = tl.load(x + at + half, mask=inside).to(tl.float32)
    tl.store(y + at, first * c - second * s, mask=inside)
    tl.store(y + at + half, second * c + first * s, mask=inside)


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    tokens, heads, width = x.shape
    y, half = torch.empty_like(x), width // 2
    rope_kernel[(tokens,)](x, cos, sin, y, heads, half, triton.next_power_of_2(heads), triton.next_power_of_2(half))
    return y
