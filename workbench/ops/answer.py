"""The right answer to one set of inputs, and how far from it a result may be."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from workbench.ops.basis import Method


@dataclass(frozen=True)
class Expected:
    """An output is right where |output - value| <= relative * |value| + absolute."""

    value: Tensor  # of the output's shape: FP64, or the output's own integers
    relative: float
    absolute: Tensor  # broadcasts to `value`
    dtype: torch.dtype | None = None  # the output's, if it is not the case's
    scores: "Scores | None" = None  # an index is judged by these instead
    unordered_dim: int | None = None  # along which the op promises no order
    is_view: bool = False  # of an input
    is_untimed: bool = False  # the forward result, where the backward pass is what is timed
    spreads_nan: bool = False  # a row that has one NaN may be NaN throughout


@dataclass(frozen=True)
class Scores:
    """What an index, as from argmax, chooses among. Any index is right whose score ties with the reference's."""

    expected: Expected
    dim: int
    index_shape: tuple[int, ...]  # that of the scores, but for `dim`


@dataclass
class Answer:
    """With a tolerance that is fixed. derived/answers.py has one that grows as it is worked out."""

    expected: dict[str, Expected]  # by output, in the order returned
    method: Method = Method.PROVEN
    fp64_on_gpu: bool = False
    notes: list[str] = field(default_factory=list)
    pytorch: tuple[Tensor, ...] = ()  # the reference's result in its own precision, where the bound is unproven
    takes_nan: bool = True  # whether NaN in the inputs is harmless, as it is not where it becomes an index

    def widen(self) -> bool:
        """Works the tolerance out further, which can only let more pass. False if it is final."""
        return False

    def under_tf32(self, allowed: bool) -> "Answer | None":
        """A looser answer, for TF32 in the products where that is allowed, or else in all. None if it has none."""
        return None

    def admitting_pytorch(self) -> "Answer":
        """For when the reference's own result is outside the tolerance."""
        return self
