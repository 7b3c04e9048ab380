"""From times in blocks to intervals, wins and ranks. Pure functions."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from statistics import fmean, variance

import numpy as np
from scipy.special import stdtrit

from workbench.timing.samples import Series

BAND = 1.01  # a difference inside this is not worth calling a win
WIDE = 1.05  # an interval whose ends are further apart than this cannot call a tie

Times = Sequence[float]


class Outcome(StrEnum):
    WIN = auto()
    LOSS = auto()
    TIE = auto()
    UNDECIDED = auto()


@dataclass(frozen=True)
class Interval:
    mid: float
    low: float
    high: float


def _around(log_mean: float, squared_error: float, freedom: float, alpha: float) -> Interval:
    margin = float(stdtrit(freedom, 1 - alpha / 2)) * math.sqrt(squared_error)
    return Interval(*(math.exp(log_mean + shift) for shift in (0.0, -margin, margin)))


def interval(values: Iterable[float]) -> Interval:
    """The geometric mean, and Student's 95% interval for it."""
    logs = [math.log(value) for value in values]
    return _around(fmean(logs), variance(logs) / len(logs), len(logs) - 1, 0.05)


def quotients(a: Times, b: Times) -> list[float]:
    """a / b block by block, which cancels whatever slowed a whole block down."""
    return [mine / theirs for mine, theirs in zip(a, b, strict=True)]


def ratio(a: Times, b: Times) -> Interval:
    return interval(quotients(a, b))


def unpaired_ratio(a: Times, b: Times, alpha: float) -> Interval:
    """a / b for samples from separate runs, with Welch's interval."""
    logs = [[math.log(value) for value in sample] for sample in (a, b)]
    errors = [max(variance(sample) / len(sample), 1e-18) for sample in logs]
    freedom = sum(errors) ** 2 / sum(e**2 / (len(sample) - 1) for e, sample in zip(errors, logs, strict=True))
    return _around(fmean(logs[0]) - fmean(logs[1]), sum(errors), freedom, alpha)


def outcome(a: Times, b: Times) -> Outcome:
    """How a did against b."""
    times = ratio(a, b)
    if times.high < 1 / BAND:
        return Outcome.WIN
    if times.low > BAND:
        return Outcome.LOSS
    return Outcome.UNDECIDED if times.high / times.low > WIDE else Outcome.TIE


def ranks(times: Mapping[str, Times]) -> dict[str, int]:
    """1 plus the number of kernels that beat it, so that tied kernels share a rank."""
    if not times:
        return {}
    # As `outcome` of every pair, in one product: a sweep can have thousands of kernels.
    logs = np.log(np.array(list(times.values())))
    means, covariances, blocks = logs.mean(1), np.atleast_2d(np.cov(logs)), logs.shape[1]
    variances = np.diag(covariances)[:, None] + np.diag(covariances) - 2 * covariances
    margins = stdtrit(blocks - 1, 0.975) * np.sqrt(variances.clip(0) / blocks)
    beaten_by = (means - means[:, None] + margins < -math.log(BAND)).sum(1)
    return {name: 1 + int(count) for name, count in zip(times, beaten_by, strict=True)}


def block_order(names: Sequence[str], block: int) -> list[str]:
    """There and back, which cancels a steady drift (A B B A), starting one further on in each block."""
    start = block % len(names)
    there = [*names[start:], *names[:start]]
    return there + there[::-1]


def alternate(names: Sequence[str], visit: Callable[[str], Mapping[str, float]], blocks: int) -> Series:
    """For each name and each quantity that `visit` measures, its mean in each block. A first round only warms up."""
    series: Series = {name: dict.fromkeys(visit(name), ()) for name in names}
    for block in range(blocks):
        visits = [(name, visit(name)) for name in block_order(names, block)]
        for name, own in series.items():
            for key in own:
                own[key] += (fmean(values[key] for visited, values in visits if visited == name),)
    return series
