"""LayerNorm: y = (x - mean(x)) * rsqrt(variance(x) + eps) * weight + bias. Compare cuda/layer_norm/forward.cu."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.triton_kernels.common.dispatch import launch_row_op
from workbench.triton_kernels.common.row_op import RowOp, load_parameter
from workbench.triton_kernels.layer_norm.moments import MOMENTS, summarize_values


class Arguments(NamedTuple):
    weight: Tensor | None
    bias: Tensor | None
    statistics: Tensor | None  # each row's mean and rstd, if a gradient will be wanted
    eps: float


@triton.jit
def summarize(args, inputs):
    return summarize_values(inputs.x, inputs.mask, inputs.count)


@triton.jit
def inverse_deviation(args, total):
    return tl.rsqrt(total.squares / total.count + args.eps)


@triton.jit
def write_row(args, x_row, total, row, exists):
    if args.statistics is not None:
        tl.store(args.statistics + 2 * row, total.mean, exists)
        tl.store(args.statistics + 2 * row + 1, inverse_deviation(args, total), exists)


@triton.jit
def result(args, inputs, total, row, exists):
    normed = (inputs.x - total.mean[:, None]) * inverse_deviation(args, total)[:, None]
    return normed * load_parameter(args.weight, inputs, 1.0) + load_parameter(args.bias, inputs, 0.0)


LAYER_NORM = RowOp(MOMENTS, tl.constexpr(0.0), summarize, result, write_row)


def layer_norm_forward(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, keeps_statistics: bool, two_stage: bool
) -> list[Tensor]:
    """Returns [y], or [y, statistics]."""
    statistics = x.new_empty((x.numel() // x.shape[-1], 2), dtype=torch.float32) if keeps_statistics else None
    y = launch_row_op(LAYER_NORM, Arguments(weight, bias, statistics, eps), x, None, two_stage)
    return [y] if statistics is None else [y, statistics]
