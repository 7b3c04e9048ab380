"""Sums over the rows, one for each column: the gradient of a weight. Compare cuda/common/column_sums.cuh.

A fixed number of programs walk the rows. Each keeps the same columns throughout, so its part of the sums adds
up in registers. A short last launch adds the parts in a fixed order, with no atomics.
"""

import triton
import triton.language as tl
from torch import Tensor

from workbench.triton_kernels.common.plan import Plan, ceil_div, power_of_two


def count_parts(plan: Plan, sets: int, programs: int) -> int:
    """How many sets of programs share the rows. As few as fill the GPU, since each adds a row to dw_parts."""
    parts = max(1, programs // plan.chunks)
    if plan.columns.ragged and parts < sets:  # all of a program's rows must be cut alike
        parts = max(1, parts // plan.columns.size) * plan.columns.size
    return min(parts, sets)


@triton.jit
def write_part(part, tile, dw):
    """Writes a program's part of dw, to which each row of its tile has added."""
    tl.store(part + tile.columns, tl.sum(dw, axis=0, keep_dims=True), mask=tile.column_mask)


@triton.jit(do_not_specialize=["parts"])
def weight_kernel(dw_parts, dw, parts, width, PARTS: tl.constexpr, BLOCK: tl.constexpr):
    """dw = the sum of `parts` rows, all loaded at once."""
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    part = tl.arange(0, PARTS)[:, None].to(tl.int64)
    values = tl.load(dw_parts + part * width + columns[None, :], (part < parts) & (columns < width)[None, :], 0.0)
    tl.store(dw + columns, tl.sum(values, axis=0).to(dw.dtype.element_ty), mask=columns < width)


def block_for_parts(parts: int) -> int:
    """The columns that a program of weight_kernel takes."""
    return max(16, 2048 // power_of_two(parts))


def sum_parts(dw_parts: Tensor, dw: Tensor) -> None:
    parts, width = dw_parts.shape
    block = block_for_parts(parts)
    weight_kernel[(ceil_div(width, block),)](dw_parts, dw, parts, width, power_of_two(parts), block, num_warps=8)
