"""The reduction behind softmax and cross-entropy. Compare cuda/common/exponentials.cuh.

A summary is a maximum, and the sum of exp(x - maximum). Where two meet, the one with the lower maximum is
scaled down to the other's. So one pass is enough, and no exponential exceeds 1.

The op's arguments have a `rate`, which is log2(e) / temperature, and an `EXTRA`.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from workbench.triton_kernels.common.summary import Reduction, last_max, last_sum, spread

LOG2_E = tl.constexpr(1.4426950408889634)
LOWEST = tl.constexpr(-3.4028234663852886e38)
PADDING = tl.constexpr(float("-inf"))

# What `extra` sums, where gap = x - maximum: nothing, exp(gap) * gap, or weight * gap.
NONE, ENTROPY, SMOOTHING = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


class Exponentials(NamedTuple):
    """The compiler drops the sums that a kernel does not use."""

    max: tl.tensor
    sum: tl.tensor
    extra: tl.tensor
    weights: tl.tensor


@triton.jit
def exp(args, gap):
    """The gap is taken first: the rounding error of x * rate - max * rate would grow with x."""
    return tl.exp2(gap * args.rate)


@triton.jit
def finite(gap):
    """For a product that must be 0 where its other factor is."""
    return tl.maximum(gap, LOWEST)


@triton.jit
def summarize_values(args, x, mask, weight):
    """The maximum is never -infinity, since -infinity less itself is NaN."""
    maximum = finite(last_max(x))
    gap = x - spread(maximum)
    terms = exp(args, gap)
    extra, weights = tl.zeros_like(maximum), tl.zeros_like(maximum)
    if args.EXTRA == ENTROPY:
        extra = last_sum(terms * finite(gap))
    if args.EXTRA == SMOOTHING:
        extra = last_sum(tl.where(mask, weight * gap, 0.0))
        weights = last_sum(tl.where(mask, weight, 0.0))
    return Exponentials(maximum, last_sum(terms), extra, weights)


@triton.jit
def measured_from(args, maximum, old):
    drop = finite(old.max - maximum)
    factor = exp(args, drop)
    extra = old.extra
    if args.EXTRA == ENTROPY:
        extra = factor * extra + factor * drop * old.sum
    if args.EXTRA == SMOOTHING:
        extra += drop * old.weights
    return Exponentials(maximum, factor * old.sum, extra, old.weights)


@triton.jit
def merge(args, a, b):
    maximum = tl.maximum(a.max, b.max)
    first, second = measured_from(args, maximum, a), measured_from(args, maximum, b)
    return Exponentials(maximum, first.sum + second.sum, first.extra + second.extra, first.weights + second.weights)


@triton.jit
def fold(args, summaries):
    maximum = last_max(summaries.max)
    parts = measured_from(args, spread(maximum), summaries)
    extra, weights = tl.zeros_like(maximum), tl.zeros_like(maximum)
    if args.EXTRA != NONE:
        extra, weights = last_sum(parts.extra), last_sum(parts.weights)
    return Exponentials(maximum, last_sum(parts.sum), extra, weights)


@triton.jit
def load(addresses, mask):
    maximum, total = tl.load(addresses, mask, LOWEST), tl.load(addresses + 1, mask, 0.0)
    return Exponentials(maximum, total, tl.load(addresses + 2, mask, 0.0), tl.load(addresses + 3, mask, 0.0))


EXPONENTIALS = Reduction(tl.constexpr(4), merge, fold, load)
