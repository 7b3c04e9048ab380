"""A row op in one launch, with the row in registers from the reduction to the store.

Each input crosses the memory bus once. Programs cannot share a row as a cluster of CUDA blocks does, so what
does not fit is read twice. Compare cuda/common/fused.cuh and streaming.cuh.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from workbench.triton_kernels.common.kept import Launch, kept
from workbench.triton_kernels.common.plan import SIZES, Plan
from workbench.triton_kernels.common.row import body_tile, edge_tile, take_rows
from workbench.triton_kernels.common.row_op import RowOp, read_inputs, summarize_packs, write_results


@triton.jit(do_not_specialize=SIZES)
def fused_kernel(
    op, args, x, dy, output, layout, rows, width, packs, chunks,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, SIZE: tl.constexpr, RAGGED: tl.constexpr, ALIGNED: tl.constexpr,
    STREAMS: tl.constexpr,
):  # fmt: skip
    """With STREAMS, a row has several chunks. The first stays in registers, and the others are read twice."""
    row, head = take_rows(tl.program_id(0), width, ROWS, SIZE, RAGGED)

    if STREAMS:
        tile = body_tile(layout, row, rows, width, head, packs, 1, BLOCK, SIZE, ALIGNED)
        streamed = summarize_packs(op, args, read_inputs(op, x, dy, tile, "evict_last"), SIZE)
        for chunk in range(2, chunks):
            more = body_tile(layout, row, rows, width, head, packs, chunk, BLOCK, SIZE, ALIGNED)
            summaries = summarize_packs(op, args, read_inputs(op, x, dy, more, "evict_last"), SIZE)
            streamed = op.reduction.merge(args, streamed, summaries)

    body = body_tile(layout, row, rows, width, head, packs, 0, BLOCK, SIZE, ALIGNED)
    inputs = read_inputs(op, x, dy, body, "evict_first" if STREAMS else "")
    if RAGGED:
        edges = edge_tile(layout, row, rows, width, head, packs, 0, SIZE)
        edge_inputs = read_inputs(op, x, dy, edges)

    if STREAMS:
        total = op.reduction.fold(args, op.reduction.merge(args, streamed, summarize_packs(op, args, inputs, SIZE)))
    else:
        total = op.summarize(args, inputs)
    if RAGGED:
        total = op.reduction.merge(args, total, op.summarize(args, edge_inputs))

    write_results(op, args, output, body, inputs, total, row, rows)
    if RAGGED:
        write_results(op, args, output, edges, edge_inputs, total, row, rows)
    if STREAMS:
        # Backwards, because the chunks read last are the likeliest to be in the L2 cache still.
        for back in range(1, chunks):
            again = body_tile(layout, row, rows, width, head, packs, chunks - back, BLOCK, SIZE, ALIGNED)
            write_results(op, args, output, again, read_inputs(op, x, dy, again, "evict_first"), total, row, rows)
    if op.write_row is not None:
        op.write_row(args, None, total, row, row < rows)


@kept(fused_kernel, operands=5)
def launch_fused(op: RowOp, args: Any, x: Tensor, dy: Tensor | None, output: Tensor, plan: Plan) -> Launch:
    geometry = plan.geometry(x)
    return (plan.sets(geometry["rows"]),), {"STREAMS": plan.chunks > 1, **geometry}
