"""Checks the library's arguments, and lays tensors out as the kernels read them."""

import torch
from torch import Tensor

from workbench.kernels.registry import DEFAULT, MAX_WIDTH

KERNELS = ("auto", *DEFAULT)
ROUNDINGS = ("once", "llama")
DTYPES = (torch.bfloat16, torch.float32, torch.float16)


def check_options(kernel: str, rounding: str) -> None:
    if kernel not in KERNELS:
        raise ValueError(f"kernel is {kernel!r}, but must be one of {', '.join(KERNELS)}")
    if rounding not in ROUNDINGS:
        raise ValueError(f"rounding is {rounding!r}, but must be 'once' or 'llama'; for Gemma pass weight_offset=1.0")


def check_tensors(x: Tensor, residual: Tensor | None, weight: Tensor | None) -> None:
    if not isinstance(x, Tensor) or x.dtype not in DTYPES:
        raise TypeError(f"x is {getattr(x, 'dtype', type(x).__name__)}, but must be float32, bfloat16 or float16")
    shape = x.shape
    if not shape or shape[-1] > MAX_WIDTH:
        raise ValueError(f"x has shape {tuple(shape)}, but needs a last dimension, of at most {MAX_WIDTH}")
    if weight is not None:
        if not isinstance(weight, Tensor) or weight.dtype not in DTYPES:
            kind = getattr(weight, "dtype", type(weight).__name__)
            raise TypeError(f"weight is {kind}, but must be float32, bfloat16 or float16")
        if weight.dim() != 1:
            raise ValueError(f"weight has shape {tuple(weight.shape)}, but must have one dimension")
        if weight.numel() != shape[-1]:
            raise ValueError(f"weight has {weight.numel()} elements but x has width {shape[-1]}")
        if weight.device != x.device:
            raise ValueError(f"weight is on {weight.device} but x is on {x.device}")
    if residual is not None and (residual.shape, residual.dtype, residual.device) != (shape, x.dtype, x.device):
        raise ValueError(
            f"residual is {tuple(residual.shape)} {residual.dtype} on {residual.device} "
            f"but x is {tuple(shape)} {x.dtype} on {x.device}"
        )


def readable(x: Tensor) -> Tensor:
    """x itself if each row is contiguous and three strides reach them all; otherwise a copy."""
    if x.is_contiguous() or (x.stride(-1) == 1 and x.dim() <= 4 and x.numel() // x.shape[-1] < 1 << 31):
        return x
    return x.contiguous()


def readable_weight(weight: Tensor | None, x: Tensor) -> Tensor | None:
    """The weight as the kernels take it: contiguous, aligned, and in fp32 or in x's dtype."""
    if weight is None:
        return None
    if weight.dtype != x.dtype:
        weight = weight.float()
    if weight.data_ptr() % 16 or not weight.is_contiguous():
        return weight.clone(memory_format=torch.contiguous_format)
    return weight
