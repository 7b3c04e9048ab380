"""With n = (x - mean(x)) * rstd, rstd = rsqrt(variance(x) + eps) and g = dy * weight:

y = n * weight + bias        dx = rstd * (g - mean(g) - n * mean(g * n))
dw, db = the sums over rows of dy * n, and of dy
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from workbench.ops import tolerances
from workbench.ops.answer import Expected
from workbench.ops.inputs import Inputs
from workbench.ops.rows import in_fp64

_SUMMED = ("dw", "dw_error", "dw_sizes", "dw_squares", "db", "db_sizes")


def _mean(values: Tensor) -> Tensor:
    return values.mean(-1, keepdim=True)


@dataclass(frozen=True)
class Normed:
    n: Tensor
    rstd: Tensor
    # A mean in fp32 is off by a part of mean(|x|). This is that in deviations: large where x lies far from zero.
    drift: Tensor

    @classmethod
    def of(cls, x: Tensor, eps: float) -> Self:
        centred = x - _mean(x)
        rstd = (_mean(centred.square()) + eps).rsqrt()
        return cls(centred * rstd, rstd, tolerances.summation(x.shape[-1]) * _mean(x.abs()) * rstd)

    def error(self) -> Tensor:
        """That of n in fp32. The drift moves n, and through the means of a row's parts it moves rstd too."""
        return self.n.abs().mul_(self.drift + tolerances.summation(self.n.shape[-1])).add_(self.drift)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return Normed.of(x, eps).n * weight + bias


def forward(inputs: Inputs) -> dict[str, Expected]:
    """The bias may cancel the product, so the bound follows the product's size."""
    rounding, tiny = tolerances.rounding(inputs.dtype), tolerances.subnormal(inputs.dtype)

    def terms(rows: Inputs) -> dict[str, Tensor]:
        normed = Normed.of(rows.x, rows.eps)
        error = normed.error().add_(normed.n.abs(), alpha=rounding).add_(tiny).mul_(rows.weight.abs()).add_(tiny)
        return {"y": torch.addcmul(rows.bias, normed.n, rows.weight), "error": error}

    exact = in_fp64(terms, inputs)
    return {"y": Expected(exact["y"], max(rounding / 2, 2.0**-23), exact["error"])}


def _gradient_terms(rows: Inputs) -> dict[str, Tensor]:
    """Gradients cancel, so their bounds need the sizes of the terms as well as the results."""
    normed, dy, tiny = Normed.of(rows.x, rows.eps), rows.dy, tolerances.subnormal(rows.dtype)
    n, n_size, n_error, g = normed.n, normed.n.abs(), normed.error(), dy * rows.weight
    g_size, dw_terms, dy_size = g.abs(), dy * n, dy.abs()
    slope_size = _mean(g_size * n_size)

    # rstd and the sums each have their error. A kernel may also round g to 16 bits, where it can underflow.
    relative = 2 * tolerances.summation(n.shape[-1]) + tolerances.rounding(rows.dtype) + normed.drift
    slope_error = relative * slope_size + _mean(g_size * n_error) + tiny
    error = (g_size + _mean(g_size)).mul_(relative).add_(2 * tiny)
    error.addcmul_(n_size, slope_error).addcmul_(n_error, slope_size)
    return {
        "dx": (g - _mean(g)).addcmul_(n, _mean(g * n), value=-1).mul_(normed.rstd),
        "dx_error": error.mul_(normed.rstd).add_(tiny),
        "dw": dw_terms.sum(0),
        "dw_error": n_error.add_(tiny).mul_(dy_size).add_(tiny).sum(0),
        "dw_sizes": dw_terms.abs_().sum(0),
        "dw_squares": dw_terms.square_().sum(0),
        "db": dy.sum(0),
        "db_sizes": dy_size.sum(0),
    }


def backward(inputs: Inputs) -> dict[str, Expected]:
    exact = in_fp64(_gradient_terms, inputs, _SUMMED)
    summation, rounding = tolerances.summation(inputs.shape.width), tolerances.rounding(inputs.dtype)
    # The terms of dw may each be rounded to 16 bits. Those errors are independent, and add up like a random walk.
    walk = torch.minimum(exact["dw_sizes"], 3 * exact["dw_squares"].sqrt())
    dw_error = exact["dw_error"] + summation * exact["dw_sizes"] + rounding * walk
    db_error = summation * exact["db_sizes"] + tolerances.subnormal(inputs.dtype)
    errors = {"dx": exact["dx_error"], "dw": dw_error, "db": db_error}
    return {name: Expected(exact[name], rounding / 2, error) for name, error in errors.items()}
