"""The reduction behind LayerNorm. Compare cuda/layer_norm/moments.cuh.

A summary is a count, a mean, and the sum of squared distances from that mean. mean(x^2) - mean(x)^2 would lose
the variance of values that lie far from zero. Here nothing is squared before a nearby value is taken from it.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from workbench.triton_kernels.common.summary import Reduction, last_sum, spread


class Moments(NamedTuple):
    count: tl.tensor
    mean: tl.tensor
    squares: tl.tensor


@triton.jit
def per(total, count):
    return total / tl.maximum(count, 1.0)


@triton.jit
def corrected(count, pivot, offset, squares):
    """The pivot is the mean but for its rounding, which `offset` shows. So equal values have their own mean."""
    shift = per(offset, count)
    rest = squares - shift * offset
    # Where all but the sums' rounding has cancelled, there is no variance. Large values would make much of it.
    return Moments(count, pivot + shift, tl.where(rest < squares * 2.0**-16, 0.0, rest))


@triton.jit
def summarize_values(x, mask, count):
    """Two passes, which cost no memory traffic, as the values are in registers."""
    pivot = per(last_sum(x), count)
    distance = tl.where(mask, x - spread(pivot), 0.0)
    return corrected(count, pivot, last_sum(distance), last_sum(distance * distance))


@triton.jit
def merge(args, a, b):
    count = a.count + b.count
    start = tl.where(a.count == 0.0, b.mean, a.mean)
    distance = b.mean - start
    shift = distance * per(b.count, count)
    return Moments(count, start + shift, a.squares + b.squares + shift * distance * a.count)


@triton.jit
def fold(args, parts):
    count = last_sum(parts.count)
    pivot = per(last_sum(parts.count * parts.mean), count)
    distance = parts.mean - spread(pivot)
    weighted = parts.count * distance
    return corrected(count, pivot, last_sum(weighted), last_sum(parts.squares + weighted * distance))


@triton.jit
def load(addresses, mask):
    return Moments(tl.load(addresses, mask, 0.0), tl.load(addresses + 1, mask, 0.0), tl.load(addresses + 2, mask, 0.0))


MOMENTS = Reduction(tl.constexpr(3), merge, fold, load)
