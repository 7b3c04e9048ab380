"""A matrix product. Its operations are counted, so the report gives each kernel's share of the card's peak."""

import torch
from torch import Tensor

SHAPES = [(4096, 4096, 4096), (16, 4096, 4096)]  # m, n, k
DTYPES = ["fp32", "bf16"]


def make_inputs(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    m, n, k = shape
    return [torch.randn(m, k, dtype=dtype, device=device), torch.randn(k, n, dtype=dtype, device=device)]


def reference(a: Tensor, b: Tensor) -> Tensor:
    return a @ b
