"""summed = x + residual, rounded to their dtype as in an unfused model; y = rms_norm(summed)"""

from collections.abc import Mapping

import torch
from torch import Tensor

from workbench.ops.answer import Expected
from workbench.ops.inputs import Inputs
from workbench.ops.rms_norm import forward
from workbench.ops.rows import in_fp64


def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float, *, weight_offset: float = 0.0
) -> tuple[Tensor, Tensor]:
    summed = x + residual
    return forward.rms_norm(summed, weight, eps, weight_offset=weight_offset), summed


def rounded_sum(rows: Inputs, unrounded: bool = False) -> Tensor:
    """`unrounded` is for the kernels that keep it in fp32, and round only what they return."""
    summed: Tensor = (rows.x + rows.residual).to(torch.float32 if unrounded else rows.dtype).double()
    return summed


def terms(rows: Inputs, factor: Tensor, unrounded: bool = False) -> dict[str, Tensor]:
    return {"y": forward.rms_norm(rounded_sum(rows, unrounded), factor, rows.eps), "summed": rounded_sum(rows)}


def bound(exact: Mapping[str, Tensor], factor: Tensor, dtype: torch.dtype) -> dict[str, Expected]:
    """One addition has one correctly rounded result, so the sum gets no tolerance."""
    return {
        "y": forward.bound(exact["y"], factor, dtype),
        "summed": Expected(exact["summed"], 0.0, factor.new_zeros(())),
    }


def bounds(inputs: Inputs, weight_offset: float, unrounded: bool = False) -> dict[str, Expected]:
    exact = in_fp64(lambda rows: terms(rows, rows.weight + weight_offset, unrounded), inputs)
    return bound(exact, inputs.weight.double() + weight_offset, inputs.dtype)
