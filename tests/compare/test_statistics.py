import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepxplore_py.pipeline.verdict import needed, slices
from deepxplore_py.runs.comparison import ALL_SEEDS, Counts
from deepxplore_py.statistics import at_most, paired_interval


@given(st.integers(0, 40), st.integers(0, 40), st.floats(0, 1))
def test_binomial_tails_are_exact(hits, count, p):
    terms = (
        math.comb(count, k) * p**k * (1 - p) ** (count - k) for k in range(min(hits, count) + 1)
    )
    assert at_most(hits, count, p) == pytest.approx(sum(terms), abs=1e-12)


def test_with_no_differences_the_interval_is_wilsons():
    z = 1.959964
    assert paired_interval(0, 0, 100, 0.025) == pytest.approx(
        np.array([-1, 1]) * z**2 / (100 + z**2)
    )


@pytest.mark.parametrize(
    ("count", "lose", "win"),
    [(30, 0.02, 0), (100, 0.2, 0.05), (300, 0.01, 0.01), (1000, 0.03, 0.01)],
)
def test_each_end_errs_about_as_often_as_it_says(count, lose, win):
    draws = np.random.default_rng(0).multinomial(count, [lose, win, 1 - lose - win], 3000)
    ends = np.array([paired_interval(lost, won, count, 0.025) for lost, won, _ in draws.tolist()])
    assert (ends[:, 0] > lose - win).mean() < 0.035
    assert (ends[:, 1] < lose - win).mean() < 0.035


def test_the_seeds_that_are_asked_for_would_decide():
    few = Counts(seeds=50, regressions=1, fixes=1)
    times = math.ceil(needed(few, 0.02) / 50)
    assert slices({ALL_SEEDS: few}, 0.02)[0].high > 0.02
    enough, short = (Counts(seeds=50 * n, regressions=n, fixes=n) for n in (times, times * 2 // 3))
    assert (
        slices({ALL_SEEDS: enough}, 0.02)[0].high <= 0.02 < slices({ALL_SEEDS: short}, 0.02)[0].high
    )


def test_unlabelled_disagreements_never_show_a_loss():
    (whole,) = slices({ALL_SEEDS: Counts(seeds=1000, undecided=300)}, 0.02)
    assert whole.low < -0.3 < 0.3 < whole.high
    assert needed(whole, 0.02) is None
