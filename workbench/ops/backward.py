"""The gradients of rms_norm. With n = x * rstd and g = dy * weight:

dx = rstd * (g - n * mean(g * n))        dw = the sum over rows of dy * n
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from workbench.ops import tolerances
from workbench.ops.forward import inverse_rms
from workbench.ops.op import Call, Expected, Inputs, Op, flat


def reference(inputs: Inputs, dtype: torch.dtype) -> dict[str, Tensor]:
    """Gradients cancel, so their bounds need the sizes of the terms as well as the results."""
    dy, rstd = inputs.rows["dy"], inverse_rms(inputs.x, inputs.eps)
    n, g = inputs.x * rstd, dy * inputs.weight
    products, dw_terms = g * n, dy * n

    # rstd enters dx three times. A kernel may also round g to 16 bits, where it can underflow.
    relative = 3 * tolerances.summation(len(inputs.weight)) + tolerances.rounding(dtype)
    tiny = tolerances.subnormal(dtype)
    g_error, mean_error = g.abs().mul_(relative).add_(tiny), products.abs().mean(-1, keepdim=True) * relative + tiny
    return {
        "dx": g.addcmul_(n, products.mean(-1, keepdim=True), value=-1).mul_(rstd),
        "dx_error": g_error.addcmul_(n.abs_(), mean_error).mul_(rstd).add_(tiny),
        "dw": dw_terms.sum(0),
        "dw_sizes": dw_terms.abs_().sum(0),
        "dw_squares": dw_terms.square_().sum(0),
        "dw_underflow": (dy.abs().sum(0) + len(dy)) * tiny,
    }


def expect(exact: Mapping[str, Tensor], weight: Tensor, dtype: torch.dtype) -> dict[str, Expected]:
    # The terms of dw may each be rounded to 16 bits. Those errors are independent, and add up like a random walk.
    walk = torch.minimum(exact["dw_sizes"], 3 * exact["dw_squares"].sqrt())
    dw_error = tolerances.summation(len(weight)) * exact["dw_sizes"] + tolerances.rounding(dtype) * walk
    last_rounding = tolerances.rounding(dtype) / 2
    return {
        "dx": Expected(exact["dx"], last_rounding, exact["dx_error"]),
        "dw": Expected(exact["dw"], last_rounding, dw_error + exact["dw_underflow"]),
    }


def bind(rms_norm: Callable[..., Any], inputs: Inputs) -> Call:
    """Runs the forward pass now, so that the call is the backward pass alone."""
    leaves = [inputs.x.detach().requires_grad_(), inputs.weight.detach().requires_grad_()]
    with torch.enable_grad():
        y = rms_norm(*leaves, inputs.eps)
    if not getattr(y, "requires_grad", False):
        raise NotImplementedError("it is not differentiable")
    edge = torch.autograd.graph.get_gradient_edge(y)  # all that backward needs of y, whose memory can go
    return lambda: torch.autograd.grad([edge], leaves, [inputs.rows["dy"]], retain_graph=True, allow_unused=True)


OP = Op(
    entry_point="rms_norm",
    inputs={"x": "activation", "dy": "gradient"},
    activations=3,
    reference=reference,
    expect=expect,
    bind=bind,
    floor=lambda inputs: flat(inputs.rows["dy"]) + flat(inputs.x),
)
