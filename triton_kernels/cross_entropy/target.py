"""A row's target, which forward and backward read alike. Compare cuda/cross_entropy/target.cuh."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from workbench.triton_kernels.common.exponentials import ENTROPY, LOG2_E, NONE, SMOOTHING


class Arguments(NamedTuple):
    """Smoothing and the entropy exclude each other."""

    target: Tensor
    weight: Tensor | None  # fp32, one for each class
    statistics: Tensor  # each row's maximum, log of the sum, and entropy or sum of the class weights
    loss: Tensor  # backward, its gradient
    entropy: Tensor | None  # likewise
    width: int
    ignore_index: int
    smoothing: float
    inverse_temperature: float
    rate: float
    EXTRA: tl.constexpr


def describe(
    logits: Tensor, target: Tensor, weight: Tensor | None, statistics: Tensor, loss: Tensor, entropy: Tensor | None,
    ignore_index: int, smoothing: float, temperature: float,
) -> Arguments:  # fmt: skip
    extra = SMOOTHING if smoothing else NONE
    return Arguments(
        target, weight, statistics, loss, entropy, logits.shape[-1], ignore_index, smoothing,
        1.0 / temperature, LOG2_E.value / temperature, extra if entropy is None else ENTROPY,
    )  # fmt: skip


class Target(NamedTuple):
    column: tl.tensor  # always inside the row
    is_ignored: tl.tensor
    weight: tl.tensor  # NaN for a target that is no class, which makes the row's loss and gradient NaN


@triton.jit
def read_target(args, row, exists):
    index = tl.load(args.target + row, exists, 0)
    is_class = (index >= 0) & (index < args.width)
    column = tl.where(is_class, index, 0).to(tl.int32)
    weight = 1.0 if args.weight is None else tl.load(args.weight + column)
    return Target(column, index == args.ignore_index, tl.where(is_class, weight, float("nan")))
