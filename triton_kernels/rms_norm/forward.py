"""The three steps of the forward op on one tile: read, square, write. Compare cuda/rms_norm/forward.cuh."""

import triton
import triton.language as tl
from torch import Tensor

from workbench.triton_kernels.common.plan import new_like
from workbench.triton_kernels.common.row import NORMAL, load, load_x, row_sum, store


@triton.jit
def read_input(x, residual, summed, tile, EVICT: tl.constexpr = NORMAL, IN_PLACE: tl.constexpr = False):
    """Step 1: read x. With a residual, add it, write the sum, and go on with the sum as it was rounded.

    The sum has the residual's dtype, which may be fp32 beside a 16-bit x.
    """
    values = load_x(x, tile, EVICT)
    if residual is not None:
        values = (values + load(residual, tile)).to(residual.dtype.element_ty).to(tl.float32)
    if IN_PLACE:  # several warps may load the same element of a small tile, and all must before one overwrites it
        tl.debug_barrier()
    if summed is not None:
        store(summed, tile, values)
    return values


@triton.jit
def read_again(x, residual, summed, tile, IN_PLACE: tl.constexpr):
    """What read_input returned, for a kernel that could not keep it. In place, the residual is gone by now."""
    if IN_PLACE and summed is not None:
        values = load(summed, tile)
    else:
        values = read_input(x, residual, None, tile, "evict_first", IN_PLACE)
    return values


@triton.jit
def sum_squares(values):
    """Step 2: the tile's part of the sum of squares."""
    return row_sum(values * values)


@triton.jit
def write_output(y, tile, values, factor, rstd, ROUND_FIRST: tl.constexpr):
    """Step 3: y = x * rstd * weight."""
    normed = values * rstd[:, None]
    if ROUND_FIRST:
        normed = normed.to(y.dtype.element_ty).to(tl.float32)
    store(y, tile, normed * factor)


def new_outputs(x: Tensor, residual: Tensor | None) -> list[Tensor]:
    """[y], or with a residual [y, summed]."""
    return [new_like(x)] if residual is None else [new_like(x), new_like(residual)]
