"""Rotary position embedding, as in Llama: element i of a head turns with element i + half, by its token's angle."""

import torch
from torch import Tensor

SHAPES = [(8192, 32, 128), (64, 32, 128)]  # tokens, heads, a head's width
DTYPES = ["fp32", "bf16"]


def make_inputs(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    tokens, _, width = shape
    frequencies = 10000 ** -torch.linspace(0, 1, width // 2, device=device)
    angles = torch.arange(tokens, device=device)[:, None] * frequencies
    return [torch.randn(shape, dtype=dtype, device=device), angles.cos(), angles.sin()]  # the tables stay in fp32


def reference(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    cos, sin = cos[:, None], sin[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)
