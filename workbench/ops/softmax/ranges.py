"""The values on which a softmax goes wrong, beside those that every row op gets. Cross-entropy has them too."""

import torch
from torch import Tensor

from workbench.ops.rows import RANGES, Range


def _masked(x: Tensor, _: torch.dtype) -> Tensor:
    """As attention masks its scores: a first part of each row, from a fifth to all but one column."""
    lengths = torch.linspace(0.2, 1, len(x), device=x.device) * (x.shape[1] - 1)
    return x.masked_fill(torch.arange(x.shape[1], device=x.device) < lengths[:, None], -torch.inf)


LOGIT_RANGES: dict[str, Range] = {
    **RANGES,
    "negative": lambda x, _: x - 1000,  # a maximum that starts at 0, or padding of zeros, swamps the row
    "spread": lambda x, _: x * 10,  # probabilities of every size, down to underflow
    "masked": _masked,  # a chunk of -inf alone must not make NaN
}
