"""Softmax backward, from the y that forward wrote. Compare cuda/softmax/backward.cu.

dx = y * (dy - sum(y * dy)), and for the logarithm dx = dy - exp(y) * sum(dy).
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from workbench.triton_kernels.common.dispatch import launch_row_op
from workbench.triton_kernels.common.exponentials import LOG2_E
from workbench.triton_kernels.common.row_op import RowOp
from workbench.triton_kernels.common.summary import SUM, Total, last_sum


class Arguments(NamedTuple):
    LOG: tl.constexpr


@triton.jit
def summarize(args, inputs):
    y, dy = inputs.x, inputs.dy
    return Total(last_sum(dy if args.LOG else y * dy))


@triton.jit
def result(args, inputs, total, row, exists):
    y, dy = inputs.x, inputs.dy
    return dy - tl.exp2(y * LOG2_E) * total.sum[:, None] if args.LOG else y * (dy - total.sum[:, None])


SOFTMAX_GRADIENT = RowOp(SUM, tl.constexpr(0.0), summarize, result, None)


def softmax_backward(y: Tensor, dy: Tensor, log: bool, two_stage: bool) -> list[Tensor]:
    """Returns [dx]."""
    return [launch_row_op(SOFTMAX_GRADIENT, Arguments(tl.constexpr(log)), y, dy, two_stage)]
