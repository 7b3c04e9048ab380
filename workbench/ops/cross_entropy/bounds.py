"""With p = softmax(logits): loss = -log p[target], one for each row, and dlogits = dy * (p - onehot(target))."""

import torch
from torch import Tensor

from workbench.ops import tolerances
from workbench.ops.answer import Expected
from workbench.ops.inputs import Inputs
from workbench.ops.rows import in_fp64
from workbench.ops.softmax.bounds import probability_error


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return -wide.log_softmax(-1).gather(-1, target[..., None])[..., 0]


def _rounding_of_logsumexp(logits: Tensor) -> Tensor:
    """A kernel may keep max + log(sum) as one fp32 number, which is off by a part of the maximum."""
    return 2.0**-23 * logits.amax(-1, keepdim=True).abs()


def forward(inputs: Inputs) -> dict[str, Expected]:
    """The sum's relative error is an absolute one in its logarithm."""
    summation = tolerances.summation(inputs.shape.width)

    def terms(rows: Inputs) -> dict[str, Tensor]:
        error = summation + _rounding_of_logsumexp(rows.logits)[:, 0]
        return {"loss": cross_entropy(rows.logits, rows.target), "error": error}

    exact = in_fp64(terms, inputs)
    return {"loss": Expected(exact["loss"], 2.0**-21, exact["error"], torch.float32)}


def backward(inputs: Inputs) -> dict[str, Expected]:
    """At the target the 1 may cancel p, so the bound follows p's size."""
    relative, tiny = probability_error(inputs.shape.width, inputs.dtype), tolerances.underflow(inputs.dtype)

    def terms(rows: Inputs) -> dict[str, Tensor]:
        p, dy = rows.logits.softmax(-1), rows.dy[:, None]
        error = (p * (relative + _rounding_of_logsumexp(rows.logits))).add_(tiny).mul_(dy.abs()).add_(tiny)
        return {"dlogits": p.mul_(dy).scatter_add_(1, rows.target[:, None], -dy), "error": error}

    exact = in_fp64(terms, inputs)
    last_roundings = max(tolerances.rounding(inputs.dtype), 2.0**-21)
    return {"dlogits": Expected(exact["dlogits"], last_roundings, exact["error"])}
