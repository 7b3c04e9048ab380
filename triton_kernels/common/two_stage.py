"""A row op in two launches: one leaves a summary for each part of each row, and the next writes the result.

No program waits for another, so a row can be spread over the whole GPU. The price is a second read of the
inputs. An op that needs only one of the stages runs it alone. Compare cuda/common/two_stage.cuh.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.triton_kernels.common.kept import Launch, kept
from workbench.triton_kernels.common.plan import SIZES, Plan, power_of_two
from workbench.triton_kernels.common.row import body_tile, edge_tile, row_start, take_rows
from workbench.triton_kernels.common.row_op import RowOp, read_inputs, summarize_packs, write_results
from workbench.triton_kernels.common.summary import parts_merge, store_summary

MAX_PARTS = 128  # that a row is cut into, as every program of the second stage merges them all


@triton.jit(do_not_specialize=[*SIZES, "count"])
def reduce_kernel(
    op, args, x, dy, parts, count, layout, rows, width, packs, chunks,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, SIZE: tl.constexpr, RAGGED: tl.constexpr, ALIGNED: tl.constexpr,
    LOOPS: tl.constexpr,
):  # fmt: skip
    """A row's `count` programs take its chunks in turn. If `parts` is None there is one, and it finishes the row."""
    row, head = take_rows(tl.program_id(0) // count, width, ROWS, SIZE, RAGGED)
    rank = tl.program_id(0) % count

    body = body_tile(layout, row, rows, width, head, packs, rank, BLOCK, SIZE, ALIGNED)
    inputs = read_inputs(op, x, dy, body)
    if RAGGED:
        edge_inputs = read_inputs(op, x, dy, edge_tile(layout, row, rows, width, head, packs, rank, SIZE))
    if LOOPS:
        summaries = summarize_packs(op, args, inputs, SIZE)
        for chunk in range(rank + count, chunks, count):
            tile = body_tile(layout, row, rows, width, head, packs, chunk, BLOCK, SIZE, ALIGNED)
            more = summarize_packs(op, args, read_inputs(op, x, dy, tile), SIZE)
            summaries = op.reduction.merge(args, summaries, more)
        total = op.reduction.fold(args, summaries)
    else:
        total = op.summarize(args, inputs)
    if RAGGED:
        total = op.reduction.merge(args, total, op.summarize(args, edge_inputs))

    if parts is None:
        op.write_row(args, x + row_start(layout, row, width), total, row, row < rows)
    else:
        store_summary(parts + (row * count + rank) * op.reduction.floats, total, row < rows)


@triton.jit(do_not_specialize=[*SIZES, "count"])
def write_kernel(
    op, args, x, dy, output, parts, count, layout, rows, width, packs, chunks,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, SIZE: tl.constexpr, RAGGED: tl.constexpr, ALIGNED: tl.constexpr,
    COUNT: tl.constexpr,
):  # fmt: skip
    """A program takes one chunk. Each row has `count` summaries in `parts`, unless the op reduces nothing."""
    # Backwards, because the rows that were read last are still in the L2 cache.
    program = tl.num_programs(0) - 1 - tl.program_id(0)
    row, head = take_rows(program // chunks, width, ROWS, SIZE, RAGGED)
    chunk = program % chunks

    body = body_tile(layout, row, rows, width, head, packs, chunk, BLOCK, SIZE, ALIGNED)
    inputs = read_inputs(op, x, dy, body)
    if RAGGED:
        edges = edge_tile(layout, row, rows, width, head, packs, chunk, SIZE)
        edge_inputs = read_inputs(op, x, dy, edges)
    total = None if parts is None else parts_merge(op.reduction, args, parts, row, rows, count, COUNT)

    write_results(op, args, output, body, inputs, total, row, rows)
    if RAGGED:
        write_results(op, args, output, edges, edge_inputs, total, row, rows)
    if op.write_row is not None:
        op.write_row(args, None, total, row, row < tl.where(chunk == 0, rows, 0))


@triton.jit(do_not_specialize=[*SIZES, "count"])
def finish_kernel(op, args, x, parts, count, layout, rows, width, COUNT: tl.constexpr):
    """The second stage of an op that writes nothing but a few values for each row. A program takes a row."""
    row, _ = take_rows(tl.program_id(0), width, 1, 1, False)
    total = parts_merge(op.reduction, args, parts, row, rows, count, COUNT)
    op.write_row(args, x + row_start(layout, row, width), total, row, row < rows)


def make_parts(op: RowOp, x: Tensor, count: int) -> Tensor:
    return x.new_empty((x.numel() // x.shape[-1], count, op.reduction.floats.value), dtype=torch.float32)


@kept(reduce_kernel, operands=5)
def launch_reduce(op: RowOp, args: Any, x: Tensor, dy: Tensor | None, parts: Tensor | None, plan: Plan) -> Launch:
    geometry, count = plan.geometry(x), 1 if parts is None else parts.shape[1]
    return (plan.sets(geometry["rows"]) * count,), {"count": count, "LOOPS": plan.chunks > count, **geometry}


@kept(write_kernel, operands=6)
def launch_write(
    op: RowOp, args: Any, x: Tensor, dy: Tensor | None, output: Tensor, parts: Tensor | None, plan: Plan
) -> Launch:
    geometry, count = plan.geometry(x), 0 if parts is None else parts.shape[1]
    return (plan.sets(geometry["rows"]) * plan.chunks,), {"count": count, "COUNT": power_of_two(count), **geometry}


def launch_finish(op: RowOp, args: Any, x: Tensor, parts: Tensor, plan: Plan) -> None:
    rows, count, _ = parts.shape
    layout = plan.geometry(x)["layout"]
    finish_kernel[(rows,)](op, args, x, parts, count, layout, rows, x.shape[-1], power_of_two(count), num_warps=1)
