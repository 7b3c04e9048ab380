"""The gradients of rms_norm. With n = x * rstd and g = dy * weight:

dx = rstd * (g - n * mean(g * n))        dw = the sum over rows of dy * n

With a residual, x is the rounded sum, and x and the residual both get dx plus the sum's own gradient.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from workbench.ops import tolerances
from workbench.ops.answer import Expected
from workbench.ops.inputs import Inputs
from workbench.ops.rms_norm.add import rounded_sum
from workbench.ops.rms_norm.forward import inverse_rms
from workbench.ops.rows import in_fp64

SUMMED = ("dw", "dw_sizes", "dw_squares", "dw_underflow")


def terms(x: Tensor, dy: Tensor, factor: Tensor, eps: float, dtype: torch.dtype) -> dict[str, Tensor]:
    """Gradients cancel, so their bounds need the sizes of the terms as well as the results."""
    rstd = inverse_rms(x, eps)
    n, g = x * rstd, dy * factor
    products, dw_terms = g * n, dy * n

    # rstd enters dx three times. A kernel may also round g to 16 bits, where it can underflow.
    relative = 3 * tolerances.summation(len(factor)) + tolerances.rounding(dtype)
    tiny = tolerances.subnormal(dtype)
    g_error = g.abs().mul_(relative).add_(tiny)
    mean_error = products.abs().mean(-1, keepdim=True) * relative + tiny
    return {
        "dx": g.addcmul_(n, products.mean(-1, keepdim=True), value=-1).mul_(rstd),
        "dx_error": g_error.addcmul_(n.abs_(), mean_error).mul_(rstd).add_(tiny),
        "dw": dw_terms.sum(0),
        "dw_sizes": dw_terms.abs_().sum(0),
        "dw_squares": dw_terms.square_().sum(0),
        "dw_underflow": (dy.abs().sum(0) + len(dy)) * tiny,
    }


def bound(exact: Mapping[str, Tensor], dtype: torch.dtype) -> dict[str, Expected]:
    # The terms of dw may each be rounded to 16 bits. Those errors are independent, and add up like a random walk.
    walk = torch.minimum(exact["dw_sizes"], 3 * exact["dw_squares"].sqrt())
    dw_error = tolerances.summation(len(walk)) * exact["dw_sizes"] + tolerances.rounding(dtype) * walk
    last_rounding = tolerances.rounding(dtype) / 2
    return {
        "dx": Expected(exact["dx"], last_rounding, exact["dx_error"]),
        "dw": Expected(exact["dw"], last_rounding, dw_error + exact["dw_underflow"]),
    }


def bounds(inputs: Inputs, weight_offset: float) -> dict[str, Expected]:
    exact = in_fp64(lambda i: terms(i.x, i.dy, i.weight + weight_offset, i.eps, i.dtype), inputs, SUMMED)
    return bound(exact, inputs.dtype)


def bounds_with_residual(inputs: Inputs, weight_offset: float, unrounded: bool = False) -> dict[str, Expected]:
    def formula(rows: Inputs) -> dict[str, Tensor]:
        exact = terms(rounded_sum(rows, unrounded), rows.dy, rows.weight + weight_offset, rows.eps, rows.dtype)
        # An unfused model rounds the norm's dx before it adds the sum's gradient, and then rounds again.
        half_step = torch.finfo(rows.dtype).eps / 2
        exact["dx_error"] += half_step * (2 * exact["dx"].abs() + rows.dy1.abs())
        exact["dx"] += rows.dy1
        return exact

    expected = bound(in_fp64(formula, inputs, SUMMED), inputs.dtype)
    return {"dx": expected["dx"], "dresidual": expected["dx"], "dw": expected["dw"]}
