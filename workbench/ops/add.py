"""summed = x + residual, rounded to their dtype as in an unfused model; y = rms_norm(summed)"""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from workbench.ops import forward
from workbench.ops.op import Expected, Inputs, Op, flat


def reference(inputs: Inputs, dtype: torch.dtype) -> dict[str, Tensor]:
    summed = (inputs.x + inputs.rows["residual"]).to(dtype).double()
    return {**forward.reference(replace(inputs, rows={"x": summed}), dtype), "summed": summed}


def expect(exact: Mapping[str, Tensor], weight: Tensor, dtype: torch.dtype) -> dict[str, Expected]:
    """One addition has one correctly rounded result, so the sum gets no tolerance."""
    return {**forward.expect(exact, weight, dtype), "summed": Expected(exact["summed"], 0.0, torch.zeros_like(weight))}


OP = Op(
    entry_point="add_rms_norm",
    inputs={"x": "activation", "residual": "activation"},
    activations=4,
    reference=reference,
    expect=expect,
    bind=lambda add_rms_norm, inputs: lambda: add_rms_norm(*inputs.tensors().values(), inputs.eps),
    floor=lambda inputs: flat(inputs.x, 2).clone(),
)
