import random
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from tests.made_up import noisy
from workbench.timing.ring import plan_ring
from workbench.timing.statistics import alternate, block_order, outcome, ranks, ratio, unpaired_ratio


@pytest.fixture
def generator():
    return random.Random(0)


def test_identical_kernels_tie(generator):
    assert Counter(outcome(noisy(10, generator, 0.01), noisy(10, generator, 0.01)) for _ in range(200)) == {"tie": 200}


def test_three_percent_is_found_through_drift_between_blocks(generator):
    drift = noisy(1, generator, 0.2)
    fast, slow = (np.multiply(drift, noisy(us, generator)).tolist() for us in (10, 10.3))
    assert (outcome(fast, slow), outcome(slow, fast)) == ("win", "loss")


def test_a_sure_difference_inside_the_band_is_a_tie(generator):
    assert outcome(noisy(10, generator, 1e-5), noisy(10.08, generator, 1e-5)) == "tie"


def test_a_wide_interval_is_undecided(generator):
    assert outcome(noisy(10, generator, 0.3), noisy(10, generator, 0.3)) == "undecided"


def test_a_rank_counts_the_kernels_that_win_against_it(generator):
    times = {str(index): noisy(10 + index / 20, generator, 0.01) for index in range(30)}
    wins = {name: sum(outcome(other, own) == "win" for other in times.values()) for name, own in times.items()}
    assert ranks(times) == {name: 1 + count for name, count in wins.items()}


def test_tied_kernels_share_a_rank(generator):
    times = {name: noisy(us, generator) for name, us in {"a": 10, "b": 10.01, "c": 12, "d": 20}.items()}
    assert ranks(times) == {"a": 1, "b": 1, "c": 3, "d": 4}


def test_the_intervals_are_students_and_welchs(generator):
    a, b = noisy(10, generator, 0.05), noisy(11, generator, 0.01)
    paired, unpaired = ratio(a, b), unpaired_ratio(a, b, 0.01)
    assert np.log([paired.low, paired.high]) == pytest.approx(
        stats.ttest_rel(np.log(a), np.log(b)).confidence_interval()
    )
    welch = stats.ttest_ind(np.log(a), np.log(b), equal_var=False).confidence_interval(0.99)
    assert np.log([unpaired.low, unpaired.high]) == pytest.approx(welch)


def test_the_order_goes_there_and_back_and_gives_each_kernel_each_place():
    assert block_order("AB", 0) == list("ABBA")
    places = Counter((name, place) for block in range(3) for place, name in enumerate(block_order("ABC", block)))
    assert set(places.values()) == {1} and len(places) == 18


def test_alternation_drops_the_warm_up_and_cancels_a_steady_drift():
    clock = iter(range(10))
    series = alternate("AB", lambda name: {"when": next(clock), "who": ord(name)}, blocks=2)
    assert series == {name: {"when": (3.5, 7.5), "who": (ord(name),) * 2} for name in "AB"}


@pytest.mark.parametrize("call_bytes", [2**power for power in range(10, 32)])
def test_a_ring_is_well_inside_the_cache_or_well_beyond_it(call_bytes):
    cache = 50 << 20
    plan = plan_ring(call_bytes, cache)
    size = plan.slots * call_bytes
    assert size >= 4 * cache if plan.cache == "cold" else size <= cache / 4
