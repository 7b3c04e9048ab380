"""`rms_norm`, and its two forms with a residual."""

import torch
from torch import Tensor

from workbench.nn.arguments import check_like, check_options, check_tensors
from workbench.nn.in_place import Options, add_and_norm_in_place, norm_into
from workbench.nn.operators import ROUTE
from workbench.nn.shortcuts import take


def _checked(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    eps: float | None,
    kernel: str,
    weight_offset: float,
    rounding: str,
) -> Options:
    check_options(kernel, rounding)
    check_tensors(x, residual, weight)
    if eps is None:
        eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
    elif not eps >= 0:
        raise ValueError(f"eps is {eps}, but must be 0 or more")
    return float(eps), float(weight_offset), rounding == "llama", kernel


def _require_residual(residual: Tensor) -> None:
    if not isinstance(residual, Tensor):
        raise TypeError(f"residual is {type(residual).__name__}, but must be a tensor")


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: float | None = 1e-6,
    *,
    kernel: str = "auto",
    weight_offset: float = 0.0,
    rounding: str = "once",
    out: Tensor | None = None,
) -> Tensor:
    """x * rsqrt(mean(x^2) + eps) * (weight + weight_offset) over the last dimension, computed in fp32.

    The result has x's dtype, also with an fp32 weight and under autocast.

    Args:
        eps: None means fp32's machine epsilon, as in `torch.nn.RMSNorm`.
        kernel: `auto`, `cuda_fused`, `cuda_two_stage`, `triton_fused`, `triton_two_stage` or `torch`.
            A named kernel runs or raises; on CPU tensors it is emulated.
        weight_offset: 1.0 for Gemma.
        rounding: `once`, or `llama` to round to x's dtype before the weight is applied as well.
        out: gets the result, and is returned. It may be x. As in PyTorch, no argument may then require a gradient.
    """
    call = "rms_norm", eps, kernel, weight_offset, rounding
    if out is None and (results := take(call, (x, None, weight))):
        return results[0]
    options = _checked(x, None, weight, eps, kernel, weight_offset, rounding)
    if out is None:
        return ROUTE.keeping(call, x, None, weight, *options)[0]
    check_like("out", out, x)
    norm_into(x, weight, out, options)
    return out


def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    eps: float | None = 1e-6,
    *,
    kernel: str = "auto",
    weight_offset: float = 0.0,
    rounding: str = "once",
) -> tuple[Tensor, Tensor]:
    """(rms_norm(summed), summed), where summed = x + residual as rounded to the residual's dtype.

    The residual may be fp32 beside a 16-bit x. The first result has x's dtype all the same.
    """
    _require_residual(residual)
    call, tensors = ("add_rms_norm", eps, kernel, weight_offset, rounding), (x, residual, weight)
    normed, summed = take(call, tensors) or ROUTE.keeping(
        call, *tensors, *_checked(x, residual, weight, eps, kernel, weight_offset, rounding)
    )
    return normed, summed


def fused_add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    eps: float | None = 1e-6,
    *,
    kernel: str = "auto",
    weight_offset: float = 0.0,
    rounding: str = "once",
) -> tuple[Tensor, Tensor]:
    """`add_rms_norm` in place, as vLLM and FlashInfer call it: residual += x, and then x = rms_norm(residual).

    Returns (x, residual). Where a gradient is wanted it works as PyTorch's in-place operations do, at a copy's cost.
    """
    _require_residual(residual)
    add_and_norm_in_place(x, residual, weight, _checked(x, residual, weight, eps, kernel, weight_offset, rounding))
    return x, residual
