"""Fused RMSNorm: y = x * rsqrt(mean(x^2) + eps) * weight, in one launch.

The program that owns a row holds it in registers from the sum to the store, so x crosses the memory bus
once. Programs cannot share a row as a cluster of CUDA blocks does: what does not fit is read twice, and a
few very wide rows leave the GPU idle. two_stage.py is for those.
"""

import triton
import triton.language as tl
from torch import Tensor

from workbench.triton_kernels.common.kept import Launch, kept
from workbench.triton_kernels.common.plan import SIZES, Columns, Plan, cut_columns, power_of_two
from workbench.triton_kernels.common.row import body_tile, edge_tile, load_factor, take_rows
from workbench.triton_kernels.rms_norm.forward import new_outputs, read_again, read_input, sum_squares, write_output


@triton.jit(do_not_specialize=SIZES)
def fused_kernel(
    x, residual, weight, y, summed, layout, rows, width, packs, chunks, inverse_width, eps,
    WEIGHT_OFFSET: tl.constexpr, ROUND_FIRST: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    SIZE: tl.constexpr, RAGGED: tl.constexpr, ALIGNED: tl.constexpr, STREAMS: tl.constexpr,
    ROOM_FOR_WEIGHT: tl.constexpr, IN_PLACE: tl.constexpr = False,
):  # fmt: skip
    """With STREAMS, a row has several chunks. The first stays in registers, and the others are read twice."""
    row, head = take_rows(tl.program_id(0), width, ROWS, SIZE, RAGGED)

    if STREAMS:
        squares = tl.zeros((ROWS, BLOCK), tl.float32)
        for chunk in range(1, chunks):
            tile = body_tile(layout, row, rows, width, head, packs, chunk, BLOCK, SIZE, ALIGNED)
            streamed = read_input(x, residual, summed, tile, "evict_last", IN_PLACE)
            squares += streamed * streamed
        streamed_total = tl.sum(squares, axis=1)

    body = body_tile(layout, row, rows, width, head, packs, 0, BLOCK, SIZE, ALIGNED)
    values = read_input(x, residual, summed, body, "evict_first" if STREAMS else "", IN_PLACE)
    if ROOM_FOR_WEIGHT:  # loaded together with x, its latency is hidden
        factor = load_factor(weight, body, WEIGHT_OFFSET)
    if RAGGED:
        edges = edge_tile(layout, row, rows, width, head, packs, 0, SIZE)
        edge_values = read_input(x, residual, summed, edges, IN_PLACE=IN_PLACE)
        edge_factor = load_factor(weight, edges, WEIGHT_OFFSET)

    total = sum_squares(values)
    if RAGGED:
        total += sum_squares(edge_values)
    if STREAMS:
        total += streamed_total
    rstd = tl.rsqrt(total * inverse_width + eps)

    if not ROOM_FOR_WEIGHT:
        factor = load_factor(weight, body, WEIGHT_OFFSET)
    write_output(y, body, values, factor, rstd, ROUND_FIRST)
    if RAGGED:
        write_output(y, edges, edge_values, edge_factor, rstd, ROUND_FIRST)
    if STREAMS:
        # Backwards, because the chunks read last are the likeliest to be in the L2 cache still.
        for back in range(1, chunks):
            tile = body_tile(layout, row, rows, width, head, packs, chunks - back, BLOCK, SIZE, ALIGNED)
            streamed = read_again(x, residual, summed, tile, IN_PLACE)
            write_output(y, tile, streamed, load_factor(weight, tile, WEIGHT_OFFSET), rstd, ROUND_FIRST)


def plan_fused(columns: Columns) -> Plan:
    """The plan depends on the width and never on the number of rows, so neither do a row's bits."""
    packs = power_of_two(columns.packs)
    if packs * columns.size > 32768:
        return Plan(columns, 4096, 1, 32)
    if packs <= 64:
        return Plan(columns, packs, 256 // packs, 4)
    if columns.ragged:  # every warp repeats the work on the edges, so there are fewer
        return Plan(columns, packs, 1, max(1, packs // 256))
    return Plan(columns, packs, 1, {128: 2, 256: 2, 512: 8, 1024: 8, 2048: 16, 4096: 16, 8192: 32}[packs])


@kept(fused_kernel, operands=5)
def _launch(
    x: Tensor, residual: Tensor | None, weight: Tensor | None, y: Tensor, summed: Tensor | None, eps: float,
    weight_offset: float, round_first: bool, in_place: bool,
) -> Launch:  # fmt: skip
    plan = plan_fused(cut_columns(x))
    named = plan.geometry(x) | plan.constants(weight, eps, weight_offset)
    # A thread may have 255 registers, but only 64 in a program of 32 warps.
    room = plan.elements_per_thread <= (16 if plan.warps == 32 else 32)
    named |= {"ROUND_FIRST": round_first, "STREAMS": plan.chunks > 1, "ROOM_FOR_WEIGHT": room, "IN_PLACE": in_place}
    return (plan.sets(named["rows"]),), named


def rmsnorm_fused_into(
    x: Tensor, residual: Tensor | None, weight: Tensor | None, eps: float, weight_offset: float, round_first: bool,
    y: Tensor, summed: Tensor | None = None,
) -> None:  # fmt: skip
    """y may be x, and summed may be the residual: the very tensor, and no other view of its memory."""
    in_place = y is x or (summed is not None and summed is residual)
    _launch(x, residual, weight, y, summed, eps, weight_offset, round_first, in_place)


def rmsnorm_fused(
    x: Tensor, residual: Tensor | None, weight: Tensor | None, eps: float, weight_offset: float, round_first: bool
) -> list[Tensor]:
    outputs = new_outputs(x, residual)
    rmsnorm_fused_into(x, residual, weight, eps, weight_offset, round_first, *outputs)
    return outputs
