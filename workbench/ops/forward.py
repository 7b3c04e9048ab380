"""y = x * rsqrt(mean(x^2) + eps) * weight"""

from collections.abc import Mapping

import torch
from torch import Tensor

from workbench.ops import tolerances
from workbench.ops.op import Expected, Inputs, Op, flat


def inverse_rms(x: Tensor, eps: float) -> Tensor:
    return (x.square().mean(-1, keepdim=True) + eps).rsqrt()


def reference(inputs: Inputs, dtype: torch.dtype) -> dict[str, Tensor]:
    return {"y": (inputs.x * inverse_rms(inputs.x, inputs.eps)).mul_(inputs.weight)}


def expect(exact: Mapping[str, Tensor], weight: Tensor, dtype: torch.dtype) -> dict[str, Expected]:
    """y is a pure product, so a relative bound fits every element."""
    relative = tolerances.summation(len(weight)) + tolerances.rounding(dtype)
    return {"y": Expected(exact["y"], relative, tolerances.subnormal(dtype) * weight.abs().clamp(min=1))}


OP = Op(
    entry_point="rms_norm",
    inputs={"x": "activation"},
    activations=2,
    reference=reference,
    expect=expect,
    bind=lambda rms_norm, inputs: lambda: rms_norm(inputs.x, inputs.weight, inputs.eps),
    floor=lambda inputs: flat(inputs.x).clone(),
)
