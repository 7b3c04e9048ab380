"""y = x * rsqrt(mean(x^2) + eps) * weight"""

import torch
from torch import Tensor

from workbench.ops import tolerances
from workbench.ops.answer import Expected
from workbench.ops.inputs import Inputs
from workbench.ops.rows import in_fp64


def inverse_rms(x: Tensor, eps: float) -> Tensor:
    return (x.square().mean(-1, keepdim=True) + eps).rsqrt()


def rms_norm(x: Tensor, weight: Tensor, eps: float, *, weight_offset: float = 0.0) -> Tensor:
    return x * inverse_rms(x, eps) * (weight + weight_offset)


def bound(y: Tensor, factor: Tensor, dtype: torch.dtype) -> Expected:
    """y is a pure product, so a relative bound fits every element."""
    relative = tolerances.summation(len(factor)) + tolerances.rounding(dtype)
    return Expected(y, relative, tolerances.subnormal(dtype) * factor.abs().clamp(min=1), spreads_nan=True)


def bounds(inputs: Inputs, weight_offset: float) -> dict[str, Expected]:
    exact = in_fp64(lambda i: {"y": rms_norm(i.x, i.weight, i.eps, weight_offset=weight_offset)}, inputs)
    return {"y": bound(exact["y"], inputs.weight.double() + weight_offset, inputs.dtype)}
