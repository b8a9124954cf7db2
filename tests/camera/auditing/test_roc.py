import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from askance.camera.auditing.roc import LabelledScores
from askance.camera.auditing.thresholds import held_out_thresholds
from askance.metrics.intervals import Resampling

UNITS, RESAMPLING = np.arange(60), Resampling(60, replicates=200)


def scored(seed, gap):
    rng = np.random.default_rng(seed)
    return LabelledScores.of(
        rng.normal(0, 1, 60).round(1), UNITS, rng.normal(gap, 1, 40).round(1), UNITS[10:50]
    )


def test_auc_and_best_threshold_accuracy_agree_with_scikit_learn():
    data = scored(0, 1)
    false, true, _ = roc_curve(data.positive, data.scores)
    assert data.best()[1] == pytest.approx(50 * (1 + true - false).max())
    value, (low, high) = data.auc(RESAMPLING)
    assert low < value < high
    assert value == pytest.approx(100 * roc_auc_score(data.positive, data.scores))
    false, true = data.plotted_curve()
    assert (false[0], true[0], false[-1], true[-1]) == (100, 100, 0, 0)


def test_on_noise_the_papers_measure_flatters_and_cross_validation_does_not():
    trials = [scored(seed, 0) for seed in range(40)]
    estimates = [data.cross_validated(RESAMPLING) for data in trials]
    assert np.mean([data.best()[1] for data in trials]) > 54
    assert np.mean([estimate.value for estimate in estimates]) == pytest.approx(50, abs=2.5)
    assert np.mean([low < 50 < high for _, (low, high) in estimates]) > 0.8


def test_a_perfect_score_still_has_an_interval():
    value, (low, high) = scored(0, 50).cross_validated(RESAMPLING)
    assert (value, high) == (100, 100)
    assert 90 < low < 98


def test_no_frame_sets_its_own_threshold():
    assert held_out_thresholds(np.array([1.0, 2, 9, 3]), np.array([0, 0, 1, 2]), 1).tolist() == [9, 9, 3, 9]


def test_a_perfect_area_under_the_curve_has_an_interval_too():
    assert scored(0, 50).auc(RESAMPLING).interval == pytest.approx((100 * 0.025 ** (1 / 40), 100))
