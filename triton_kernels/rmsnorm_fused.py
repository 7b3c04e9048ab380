"""Fused RMSNorm: y = x * rsqrt(mean(x^2) + eps) * weight, in one launch.

The program that owns a row holds it in registers from the sum to the store, so x crosses the memory bus
once. Programs cannot share a row as a cluster of CUDA blocks does: what does not fit is read twice, and a
few very wide rows leave the GPU idle. rmsnorm_two_stage.py is for those.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.triton_kernels.forward import read_input, sum_squares, write_output
from workbench.triton_kernels.plan import SIZES, Columns, Plan, cut_columns, power_of_two
from workbench.triton_kernels.row import body_tile, edge_tile, load_factor, take_rows


@triton.jit(do_not_specialize=SIZES)
def fused_kernel(
    x, residual, weight, y, summed, layout, rows, width, packs, chunks, inverse_width, eps,
    WEIGHT_OFFSET: tl.constexpr, ROUND_FIRST: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    SIZE: tl.constexpr, RAGGED: tl.constexpr, ALIGNED: tl.constexpr, STREAMS: tl.constexpr,
    EARLY: tl.constexpr = True, E1: tl.constexpr = "", E2: tl.constexpr = "",
):  # fmt: skip
    row, head = take_rows(tl.program_id(0), width, ROWS, SIZE, RAGGED)

    if STREAMS:
        squares = tl.zeros((ROWS, BLOCK), tl.float32)
        for chunk in range(1, chunks):
            tile = body_tile(layout, row, rows, width, head, packs, chunk, BLOCK, SIZE, ALIGNED)
            streamed = read_input(x, residual, summed, tile, E1)
            squares += streamed * streamed
        streamed_total = tl.sum(squares, axis=1)

    body = body_tile(layout, row, rows, width, head, packs, 0, BLOCK, SIZE, ALIGNED)
    values = read_input(x, residual, summed, body, E2)
    if EARLY:
        factor = load_factor(weight, body, WEIGHT_OFFSET)
    if RAGGED:
        edges = edge_tile(layout, row, rows, width, head, packs, 0, SIZE)
        edge_values = read_input(x, residual, summed, edges)
        edge_factor = load_factor(weight, edges, WEIGHT_OFFSET)

    total = sum_squares(values)
    if RAGGED:
        total += sum_squares(edge_values)
    if STREAMS:
        total += streamed_total
    rstd = tl.rsqrt(total * inverse_width + eps)

    if not EARLY:
        factor = load_factor(weight, body, WEIGHT_OFFSET)
    write_output(y, body, values, factor, rstd, ROUND_FIRST)
    if RAGGED:
        write_output(y, edges, edge_values, edge_factor, rstd, ROUND_FIRST)
    if STREAMS:
        # Backwards, because the chunks read last are the likeliest to be in the L2 cache still.
        for back in range(1, chunks):
            tile = body_tile(layout, row, rows, width, head, packs, chunks - back, BLOCK, SIZE, ALIGNED)
            streamed = read_input(x, residual, None, tile, E2)
            write_output(y, tile, streamed, load_factor(weight, tile, WEIGHT_OFFSET), rstd, ROUND_FIRST)


def plan_fused(columns: Columns) -> Plan:
    packs = min(power_of_two(columns.packs), 4096)
    rows = max(1, 256 // packs)
    return Plan(columns, packs, rows, min(32, max(4, packs * rows // 128)))


def rmsnorm_fused(
    x: Tensor, residual: Tensor | None, weight: Tensor | None, eps: float, weight_offset: float, round_first: bool
) -> list[Tensor]:
    plan = plan_fused(cut_columns(x))
    shared = plan.arguments(x, weight, eps, weight_offset)
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    summed = None if residual is None else torch.empty_like(y)
    fused_kernel[(plan.sets(shared["rows"]),)](
        residual=residual, y=y, summed=summed, ROUND_FIRST=round_first, STREAMS=plan.chunks > 1, **shared
    )
    return [y] if summed is None else [y, summed]
