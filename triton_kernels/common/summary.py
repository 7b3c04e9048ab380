"""Reductions whose result is more than a sum. Compare cuda/common/summary.cuh.

A summary is a tuple of tensors that stands for some of a row's elements, such as their maximum and the sum of
their exponentials. However many chunks a row has, its threads then meet only once.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from workbench.triton_kernels.common.row import without_layout


class Reduction(NamedTuple):
    """How summaries combine. All but `floats` are Triton functions, and `args` are the op's."""

    floats: tl.constexpr  # in a summary
    merge: Any  # (args, a, b): of two sets of elements together
    fold: Any  # (args, summaries): along their last axis
    load: Any  # (addresses, mask): what store_summary wrote, and the summary of no elements elsewhere


@triton.jit
def last_sum(values):
    sums = tl.sum(values, axis=len(values.shape) - 1)
    if len(sums.shape) == 1:
        sums = without_layout(sums)
    return sums


@triton.jit
def last_max(values):
    maxima = tl.max(values, axis=len(values.shape) - 1)
    if len(maxima.shape) == 1:
        maxima = without_layout(maxima)
    return maxima


@triton.jit
def spread(values):
    """Undoes the loss of an axis in last_sum or last_max."""
    return tl.expand_dims(values, len(values.shape))


@triton.jit
def store_summary(addresses, summary, mask):
    for n in tl.static_range(len(summary)):
        tl.store(addresses + n, summary[n], mask)


@triton.jit
def parts_merge(reduction, args, parts, row, rows, count, COUNT: tl.constexpr):
    """Merges the `count` summaries that an earlier launch left for each row."""
    part = tl.arange(0, COUNT)[None, :]
    addresses = parts + (row[:, None] * count + part) * reduction.floats
    return reduction.fold(args, reduction.load(addresses, (row < rows)[:, None] & (part < count)))


class Total(NamedTuple):
    sum: tl.tensor


@triton.jit
def merge_sums(args, a, b):
    return Total(a.sum + b.sum)


@triton.jit
def fold_sums(args, summaries):
    return Total(last_sum(summaries.sum))


@triton.jit
def load_sums(addresses, mask):
    return Total(tl.load(addresses, mask, 0.0))


SUM = Reduction(tl.constexpr(1), merge_sums, fold_sums, load_sums)
