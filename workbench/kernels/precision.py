"""The precision in which PyTorch's versions of the ops compute."""

import torch
from torch import Tensor


def widened(tensor: Tensor) -> Tensor:
    """In fp32, unless it is in fp64."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()
