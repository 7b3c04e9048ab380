"""A row op reduces each row to a summary, and then computes each element of its result from that.

The op's own file has the mathematics alone, as a RowOp and a tuple of arguments. The kernels that run it are in
fused.py and two_stage.py, and dispatch.py picks one. Compare cuda/common/row_op.cuh.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from workbench.triton_kernels.common.row import NORMAL


class RowOp(NamedTuple):
    """All but the first two are Triton functions. A step that the op lacks is None."""

    reduction: Any
    padding: tl.constexpr  # what x is taken to be outside the row
    summarize: Any  # (args, inputs): along the last axis
    result: Any  # (args, inputs, total, row, exists): a tile of the output
    write_row: Any  # (args, x_row, total, row, exists): writes what the op has one of for each row


class Inputs(NamedTuple):
    """The values of a tile in fp32, and where in the row they are."""

    x: tl.tensor
    dy: tl.tensor  # zeros if the op has none
    mask: tl.tensor
    columns: tl.tensor
    column_mask: tl.tensor
    count: tl.tensor  # of the elements along the last axis that are inside the mask


@triton.jit
def read_inputs(op, x, dy, tile, EVICT: tl.constexpr = NORMAL):
    values = tl.load(x + tile.x_offsets, tile.mask, op.padding, eviction_policy=EVICT).to(tl.float32)
    grads = tl.zeros_like(values)
    if dy is not None:
        grads = tl.load(dy + tile.offsets, tile.mask, 0.0, eviction_policy=EVICT).to(tl.float32)
    count = tl.zeros((values.shape[0],), tl.float32) + tile.count
    return Inputs(values, grads, tile.mask, tile.columns, tile.column_mask, count)


@triton.jit
def in_packs(values, SIZE: tl.constexpr):
    return tl.reshape(values, (values.shape[0], values.shape[1] // SIZE, SIZE))


@triton.jit
def summarize_packs(op, args, inputs, SIZE: tl.constexpr):
    """A summary for each pack. One thread has the whole of a pack, so in a loop of these no threads meet."""
    x, dy, mask = in_packs(inputs.x, SIZE), in_packs(inputs.dy, SIZE), in_packs(inputs.mask, SIZE)
    columns, column_mask = in_packs(inputs.columns, SIZE), in_packs(inputs.column_mask, SIZE)
    count = tl.where(tl.arange(0, x.shape[1])[None, :] * SIZE < inputs.count[:, None], 1.0 * SIZE, 0.0)
    return op.summarize(args, Inputs(x, dy, mask, columns, column_mask, count))


@triton.jit
def write_results(op, args, output, tile, inputs, total, row, rows):
    results = op.result(args, inputs, total, row, row < rows)
    tl.store(output + tile.offsets, results.to(output.dtype.element_ty), tile.mask)


@triton.jit
def load_parameter(parameter, inputs, MISSING: tl.constexpr):
    """Of a tensor that has one element a column."""
    if parameter is None:
        values = tl.full(inputs.columns.shape, MISSING, tl.float32)
    else:
        values = tl.load(parameter + inputs.columns, inputs.column_mask, 0.0).to(tl.float32)
    return values
