"""y = exp(x - max(x)) / sum(exp(x - max(x)))        dx = y * (dy - sum(y * dy))"""

import torch
from torch import Tensor

from workbench.ops import tolerances
from workbench.ops.answer import Expected
from workbench.ops.inputs import Inputs
from workbench.ops.rows import in_fp64

# A relative error in the gap x - max(x) is an absolute one in the exponent. The gap is rounded, scaled by a
# rounded log2(e) and rounded again, and beyond a gap of 70 the result counts as having underflowed.
_EXPONENTIAL = 70 * 2.0**-22


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def probability_error(width: int, dtype: torch.dtype) -> float:
    """A probability is a quotient of positive terms, so a relative bound fits each."""
    return tolerances.summation(width) + _EXPONENTIAL + tolerances.rounding(dtype)


def forward(inputs: Inputs) -> dict[str, Expected]:
    y = in_fp64(lambda rows: {"y": softmax(rows.x)}, inputs)["y"]
    relative = probability_error(inputs.shape.width, inputs.dtype)
    return {"y": Expected(y, relative, y.new_tensor(tolerances.underflow(inputs.dtype)))}


def backward(inputs: Inputs) -> dict[str, Expected]:
    """A kernel works from y as forward rounded it. That enters dx twice, and the two terms of dx cancel."""
    relative, tiny = probability_error(inputs.shape.width, inputs.dtype), tolerances.underflow(inputs.dtype)

    def terms(rows: Inputs) -> dict[str, Tensor]:
        y, sizes = softmax(rows.x), rows.dy.abs()
        products = y * rows.dy
        total, total_size = products.sum(-1, keepdim=True), products.abs().sum(-1, keepdim=True)
        total_error = relative * total_size + tiny * (sizes.sum(-1, keepdim=True) + y.shape[-1])
        error = sizes.add_(total_size).mul_(y * relative + tiny).addcmul_(y, total_error).add_(2 * tiny)
        return {"dx": products.addcmul_(y, total, value=-1), "error": error}

    exact = in_fp64(terms, inputs)
    return {"dx": Expected(exact["dx"], tolerances.rounding(inputs.dtype) / 2, exact["error"])}
