"""Quantisation to fp8 with a scale for each row. It has two outputs, and neither has the input's dtype."""

import torch
from torch import Tensor

SHAPES = [(8192, 7168), (32, 7168)]
DTYPES = ["bf16", "fp32"]
LARGEST = 448.0  # in fp8 e4m3


def make_inputs(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    return [torch.randn(shape, dtype=dtype, device=device)]


def with_a_row_of_zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    (x,) = make_inputs(shape, dtype, device)
    x[0] = 0
    return [x]


FIXTURES = {"zero_row": with_a_row_of_zeros}  # beside those that the bench derives


def reference(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-12) / LARGEST
    return (x / scale).to(torch.float8_e4m3fn), scale
