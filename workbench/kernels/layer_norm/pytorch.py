"""PyTorch's own LayerNorm: the baseline, and what `auto` runs on the CPU."""

import torch.nn.functional as F
from torch import Tensor

from workbench.kernels.precision import widened


def layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """One call of `F.layer_norm`, in fp32 if a parameter has another dtype than x.

    So it is on the CPU too, where PyTorch would keep the mean and add up the bias's gradient in 16 bits.
    """
    if x.is_cuda and all(parameter is None or parameter.dtype == x.dtype for parameter in (weight, bias)):
        return F.layer_norm(x, x.shape[-1:], weight, bias, eps)
    wide = widened(x)
    weight, bias = (None if parameter is None else parameter.to(wide.dtype) for parameter in (weight, bias))
    return F.layer_norm(wide, x.shape[-1:], weight, bias, eps).to(x.dtype)
