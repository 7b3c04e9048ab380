"""Cross-entropy backward. In the terms of forward.py, and before the division by the temperature:

    dx = dloss * ((1 - s) * w[target] * (p - onehot(target)) + s * (mean(w) * p - w / width))
         - dentropy * p * (log p + entropy)

Forward has left each row's maximum and sum, so nothing is reduced, and any program can take any chunk.
"""

import triton
import triton.language as tl
from torch import Tensor

from workbench.triton_kernels.common.exponentials import ENTROPY, LOG2_E, SMOOTHING, finite
from workbench.triton_kernels.common.plan import cut_columns, make_plan
from workbench.triton_kernels.common.row_op import RowOp, load_parameter
from workbench.triton_kernels.common.two_stage import launch_write
from workbench.triton_kernels.cross_entropy.target import describe, read_target


@triton.jit
def result(args, inputs, total, row, exists):
    target = read_target(args, row, exists)
    maximum = tl.load(args.statistics + 3 * row, exists, 0.0)
    log_sum = tl.load(args.statistics + 3 * row + 1, exists, 0.0)
    extra = tl.load(args.statistics + 3 * row + 2, exists, 0.0)

    # The factors of p, of the one-hot row, of w, and of p * log p.
    dloss = tl.load(args.loss + row, exists, 0.0) * args.inverse_temperature
    of_target = dloss * (1.0 - args.smoothing) * target.weight
    of_p = of_target
    if args.EXTRA == SMOOTHING:
        of_weight = dloss * args.smoothing / args.width
        of_p += of_weight * extra
    if args.EXTRA == ENTROPY:
        of_log = tl.load(args.entropy + row, exists, 0.0) * args.inverse_temperature
        of_p -= of_log * extra

    log_p = (inputs.x - maximum[:, None]) * args.inverse_temperature - log_sum[:, None]
    p = tl.exp2(log_p * LOG2_E)
    dx = p * of_p[:, None]
    if args.EXTRA == ENTROPY:
        dx -= p * finite(log_p) * of_log[:, None]
    if args.EXTRA == SMOOTHING:
        dx -= load_parameter(args.weight, inputs, 1.0) * of_weight[:, None]
    dx = tl.where(inputs.columns == target.column[:, None], dx - of_target[:, None], dx)
    return tl.where(target.is_ignored[:, None], 0.0, dx)


LOSS_GRADIENT = RowOp(None, tl.constexpr(0.0), None, result, None)


def cross_entropy_backward(
    logits: Tensor, target: Tensor, weight: Tensor | None, statistics: Tensor, dloss: Tensor, dentropy: Tensor | None,
    ignore_index: int, smoothing: float, temperature: float, two_stage: bool,
) -> list[Tensor]:  # fmt: skip
    """Returns [dlogits]. There is no reduction, and so no choice of stages."""
    args = describe(logits, target, weight, statistics, dloss, dentropy, ignore_index, smoothing, temperature)
    columns, dlogits = cut_columns(logits), logits.new_empty(logits.shape)
    plan = make_plan(columns, 4 if columns.packs <= 128 else 2, 256)
    launch_write(LOSS_GRADIENT, args, logits, None, dlogits, None, plan)
    return [dlogits]
