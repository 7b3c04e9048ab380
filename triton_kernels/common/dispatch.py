"""Which kernel runs a row op, and in what shape. Compare cuda/common/dispatch.cuh."""

from typing import Any

from torch import Tensor

from workbench.triton_kernels.common.fused import launch_fused
from workbench.triton_kernels.common.plan import Columns, Plan, cut_columns, make_plan, new_like, power_of_two
from workbench.triton_kernels.common.row_op import RowOp
from workbench.triton_kernels.common.two_stage import MAX_PARTS, launch_reduce, launch_write, make_parts


def plan_fused(columns: Columns) -> Plan:
    """The plan depends on the width and never on the number of rows, so neither do a row's bits."""
    packs = power_of_two(columns.packs)
    if packs > 8192:
        return Plan(columns, 4096, 1, 32)
    if packs > 2048:
        return Plan(columns, 2048, 1, 16)
    # Every warp repeats the work on the edges, so a ragged row has fewer. So has a tile that is a quarter empty.
    packs_in_thread = 4 if columns.ragged or packs <= 64 or 4 * columns.packs <= 3 * packs else 2
    return make_plan(columns, packs_in_thread, 2048, max_warps=8)


def launch_row_op(op: RowOp, args: Any, x: Tensor, dy: Tensor | None, two_stage: bool) -> Tensor:
    columns, output = cut_columns(x), new_like(x)
    if two_stage:
        plan = make_plan(columns, 4, 512)
        parts = make_parts(op, x, min(plan.chunks, MAX_PARTS))
        launch_reduce(op, args, x, dy, parts, plan)
        launch_write(op, args, x, dy, output, parts, plan)
    else:
        launch_fused(op, args, x, dy, output, plan_fused(columns))
    return output
