"""PyTorch's own RMSNorm: the baseline, and what `auto` runs on the CPU."""

import torch.nn.functional as F
from torch import Tensor

from workbench.kernels.precision import widened


def rms_norm(
    x: Tensor, weight: Tensor | None, eps: float, weight_offset: float = 0.0, round_first: bool = False
) -> Tensor:
    """One call of `F.rms_norm` where that has the variant; otherwise as a model would write it."""
    shape = x.shape[-1:]
    if weight is None or (weight.dtype == x.dtype and not weight_offset and not round_first):
        return F.rms_norm(x, shape, weight, eps)
    factor = widened(weight) + weight_offset if weight_offset else weight
    if round_first:
        return (F.rms_norm(x, shape, None, eps).to(x.dtype) * factor).to(x.dtype)
    wide = widened(x)
    return F.rms_norm(wide, shape, factor.to(wide.dtype), eps).to(x.dtype)
