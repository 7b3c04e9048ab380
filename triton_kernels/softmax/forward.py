"""Softmax: y = exp(x - max(x)) / sum(exp(x - max(x))), or its logarithm. Compare cuda/softmax/forward.cu."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from workbench.triton_kernels.common.dispatch import launch_row_op
from workbench.triton_kernels.common.exponentials import EXPONENTIALS, LOG2_E, NONE, PADDING, exp, summarize_values
from workbench.triton_kernels.common.row_op import RowOp


class Arguments(NamedTuple):
    LOG: tl.constexpr
    rate: tl.constexpr = LOG2_E
    EXTRA: tl.constexpr = NONE


@triton.jit
def summarize(args, inputs):
    return summarize_values(args, inputs.x, inputs.mask, None)


@triton.jit
def result(args, inputs, total, row, exists):
    gap = inputs.x - total.max[:, None]
    return gap - tl.log(total.sum)[:, None] if args.LOG else exp(args, gap) * (1.0 / total.sum)[:, None]


SOFTMAX = RowOp(EXPONENTIALS, PADDING, summarize, result, None)


def softmax_forward(x: Tensor, log: bool, two_stage: bool) -> list[Tensor]:
    """Returns [y]."""
    return [launch_row_op(SOFTMAX, Arguments(tl.constexpr(log)), x, None, two_stage)]
