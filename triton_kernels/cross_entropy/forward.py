"""Cross-entropy. With log p = log_softmax(x / temperature), class weights w and smoothing s:

    loss = -(1 - s) * w[target] * log p[target] - s * mean(w * log p)        entropy = -sum(p * log p)

The logits are read once and nothing of their size is written, so no row needs to be held. Fused, one program
takes a row. Two-stage, several do, and a short second launch merges what they leave.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.triton_kernels.common.exponentials import ENTROPY, EXPONENTIALS, PADDING, SMOOTHING, summarize_values
from workbench.triton_kernels.common.plan import Columns, Plan, count_multiprocessors, cut_columns, make_plan
from workbench.triton_kernels.common.row_op import RowOp, load_parameter
from workbench.triton_kernels.common.two_stage import MAX_PARTS, launch_finish, launch_reduce, make_parts
from workbench.triton_kernels.cross_entropy.target import describe, read_target


@triton.jit
def summarize(args, inputs):
    return summarize_values(args, inputs.x, inputs.mask, load_parameter(args.weight, inputs, 1.0))


@triton.jit
def write_row(args, x_row, total, row, exists):
    target = read_target(args, row, exists)
    logit = tl.load(x_row + target.column, exists, 0.0).to(tl.float32)
    log_sum = tl.log(total.sum)
    loss = target.weight * (log_sum - (logit - total.max) * args.inverse_temperature)
    extra = tl.zeros_like(loss)
    if args.EXTRA == ENTROPY:
        extra = log_sum - total.extra / total.sum * args.inverse_temperature
        tl.store(args.entropy + row, extra, exists)
    if args.EXTRA == SMOOTHING:
        extra = total.weights
        of_all_classes = extra * log_sum - total.extra * args.inverse_temperature
        loss = (1.0 - args.smoothing) * loss + args.smoothing * of_all_classes / args.width
    tl.store(args.loss + row, tl.where(target.is_ignored, 0.0, loss), exists)
    tl.store(args.statistics + 3 * row, total.max, exists)
    tl.store(args.statistics + 3 * row + 1, log_sum, exists)
    tl.store(args.statistics + 3 * row + 2, extra, exists)


LOSS = RowOp(EXPONENTIALS, PADDING, summarize, None, write_row)


def plan_fused(columns: Columns) -> Plan:
    """The plan depends on the width and never on the number of rows, so neither do a row's bits."""
    return make_plan(columns, 4, 512 if columns.packs <= 8192 else 1024)


def cross_entropy_forward(
    logits: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float, temperature: float,
    entropy: bool, two_stage: bool,
) -> list[Tensor]:  # fmt: skip
    """Returns [loss, statistics], or [loss, statistics, entropy]."""
    loss = logits.new_empty(target.shape, dtype=torch.float32)
    statistics = loss.new_empty((target.numel(), 3))
    entropies = torch.empty_like(loss) if entropy else None
    args = describe(logits, target, weight, statistics, loss, entropies, ignore_index, smoothing, temperature)
    columns = cut_columns(logits)
    if two_stage:
        plan = make_plan(columns, 4, 512)
        has_few_rows = target.numel() < count_multiprocessors(logits)
        parts = make_parts(LOSS, logits, min(plan.chunks, MAX_PARTS if has_few_rows else 8))
        launch_reduce(LOSS, args, logits, None, parts, plan)
        launch_finish(LOSS, args, logits, parts, plan)
    else:
        launch_reduce(LOSS, args, logits, None, None, plan_fused(columns))
    return [loss, statistics] if entropies is None else [loss, statistics, entropies]
