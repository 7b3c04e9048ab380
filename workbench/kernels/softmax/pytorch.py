"""PyTorch's own softmax: the baseline."""

from torch import Tensor


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)
