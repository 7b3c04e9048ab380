"""The three steps of the forward op on one tile: read, square, write. Compare cuda/rms_norm/forward.cuh."""

import triton
import triton.language as tl

from workbench.triton_kernels.common.row import NORMAL, load, load_x, row_sum, store


@triton.jit
def read_input(x, residual, summed, tile, EVICT: tl.constexpr = NORMAL):
    """Step 1: read x. With a residual, add it, write the sum, and go on with the sum as it was rounded."""
    values = load_x(x, tile, EVICT)
    if residual is not None:
        values = (values + load(residual, tile)).to(x.dtype.element_ty).to(tl.float32)
        if summed is not None:
            store(summed, tile, values)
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
