"""SwiGLU, the gate of Llama's feed-forward layer. These three names are all that an op's file needs."""

import torch
from torch import Tensor

SHAPES = [(4096, 11008), (16, 11008)]


def make_inputs(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    return [torch.randn(shape, dtype=dtype, device=device) for _ in range(2)]


def reference(gate: Tensor, up: Tensor) -> Tensor:
    return torch.nn.functional.silu(gate) * up
