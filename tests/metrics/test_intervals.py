import numpy as np
import pytest
from scipy.stats import binomtest

from askance.metrics.intervals import Resampling, binomial_interval


@pytest.mark.parametrize(("hits", "trials"), [(0, 10), (3, 10), (10, 10), (177, 299)])
def test_the_exact_interval_is_scipys(hits, trials):
    expected = binomtest(hits, trials).proportion_ci()
    assert binomial_interval(hits, trials) == pytest.approx((100 * expected.low, 100 * expected.high))


@pytest.mark.parametrize("drives", [6, 30])
def test_intervals_cover_the_truth_when_drives_differ(drives):
    rng, by_drive, by_object = np.random.default_rng(0), [], []
    units = np.repeat(np.arange(drives), 20)
    grouped, single = Resampling(drives), Resampling(len(units), replicates=200)
    for _ in range(300):
        hits = rng.random(len(units)) < rng.beta(3, 2, drives)[units]
        for covered, (_, (low, high)) in (
            (by_drive, grouped.rate(units, hits)),
            (by_object, single.rate(np.arange(len(units)), hits)),
        ):
            covered.append(low <= 60 <= high)
    assert 0.91 <= np.mean(by_drive) <= 0.99
    assert np.mean(by_object) < 0.8


def test_unanimous_drives_do_not_give_certainty():
    units = np.repeat(np.arange(5), 100)
    assert Resampling(5).rate(units, np.ones(500)) == (100, binomial_interval(50, 50))


def test_one_drive_says_nothing():
    assert Resampling(1).rate([0, 0, 0, 0], [1, 0, 1, 1]) == (75, (0, 100))
