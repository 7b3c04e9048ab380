"""`rms_norm` and `add_rms_norm`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from workbench.nn.arguments import check_options, check_tensors
from workbench.nn.operators import ROUTE


def _norm(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    eps: float | None,
    kernel: str,
    weight_offset: float,
    rounding: str,
) -> Sequence[Tensor]:
    check_options(kernel, rounding)
    check_tensors(x, residual, weight)
    if eps is None:
        eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
    elif not eps >= 0:
        raise ValueError(f"eps is {eps}, but must be 0 or more")
    return ROUTE(x, residual, weight, float(eps), float(weight_offset), rounding == "llama", kernel)


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: float | None = 1e-6,
    *,
    kernel: str = "auto",
    weight_offset: float = 0.0,
    rounding: str = "once",
) -> Tensor:
    """x * rsqrt(mean(x^2) + eps) * (weight + weight_offset) over the last dimension, computed in fp32.

    The result has x's dtype, also with an fp32 weight and under autocast.

    Args:
        eps: None means fp32's machine epsilon, as in `torch.nn.RMSNorm`.
        kernel: `auto`, `cuda_fused`, `cuda_two_stage`, `triton_fused`, `triton_two_stage` or `torch`.
            A named kernel runs or raises; on CPU tensors it is emulated.
        weight_offset: 1.0 for Gemma.
        rounding: `once`, or `llama` to round to x's dtype before the weight is applied as well.
    """
    return _norm(x, None, weight, eps, kernel, weight_offset, rounding)[0]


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
    """(rms_norm(summed), summed), where summed = x + residual as rounded to x's dtype."""
    if not isinstance(residual, Tensor):
        raise TypeError(f"residual is {type(residual).__name__}, but must be a tensor")
    normed, summed = _norm(x, residual, weight, eps, kernel, weight_offset, rounding)
    return normed, summed
