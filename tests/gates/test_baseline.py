import itertools

import numpy as np
import pytest

from askance.gates.baseline import FALSE_FAILURE_RATE, Paired, cut_up, is_collapse, p_values


def paired(before, now, units=None, primary=False):
    units = np.arange(len(before)) if units is None else np.array(units)
    return Paired(np.array(before), np.array(now), units, primary)


@pytest.mark.parametrize(
    ("worse", "better", "p"), [(5, 0, 1 / 32), (7, 1, 9 / 256), (3, 0, 1 / 8), (2, 3, 1)]
)
def test_one_figure_of_independent_objects_gets_the_exact_sign_test(worse, better, p):
    figure = paired([0] * worse + [1] * better + [0] * 9, [1] * worse + [0] * better + [0] * 9)
    assert p_values([figure]) == pytest.approx([p], abs=0.005)


def test_one_car_in_thirty_frames_counts_once():
    assert p_values([paired([0] * 40, [1] * 30 + [0] * 10, [0] * 30 + [*range(1, 11)])]) == pytest.approx(
        [0.5], abs=0.01
    )


def test_figures_that_move_together_cost_nothing_and_independent_ones_do():
    first, other = (paired([0] * 6, [1] * 6, np.arange(6) + start) for start in (0, 6))
    assert p_values([first] * 20) == pytest.approx([1 / 64] * 20, abs=0.003)
    assert p_values([first, other]) == pytest.approx([1 - (63 / 64) ** 2] * 2, abs=0.004)
    assert p_values([first._replace(primary=True), other])[0] == pytest.approx(1 / 64, abs=0.003)


def test_no_way_of_swapping_two_models_in_some_drives_fails_too_often():
    """Equally good models make all 128 swaps equally likely, whatever their noise and the drives' sizes."""
    rng, drives = np.random.default_rng(0), np.repeat(np.arange(7), [238, 20, 15, 12, 8, 4, 2])
    outcomes = rng.random((4, 2, len(drives))) < np.array([[0.1], [0.6]])
    failed = []
    for swaps in itertools.product([False, True], repeat=7):
        swapped = np.where(np.array(swaps)[drives], outcomes[:, ::-1], outcomes)
        failed.append(p_values([paired(*row, drives) for row in swapped]).min() <= FALSE_FAILURE_RATE)
    assert 0.02 < np.mean(failed) <= 0.05


def test_models_that_differ_by_noise_fail_at_most_one_time_in_twenty():
    """Hazards and phantoms, clean and under three attacks. Each car is seen six times, with the same luck."""
    rng, frames = np.random.default_rng(0), np.repeat(np.arange(8), [32, 5, 3, 3, 2, 2, 1, 1])
    cars = np.repeat(frames, 6)

    def fails():
        hazards = [np.repeat(rng.random((2, len(frames))) < rate, 6, axis=1) for rate in (0.1, 0.1, 0.3, 0.5)]
        figures = [paired(*pair, cars, pair is hazards[0]) for pair in hazards]
        figures += [paired(*rng.poisson(0.5, (2, len(frames))), frames, row == 0) for row in range(4)]
        collapsed = any(is_collapse(figure) for figure in figures if figure.primary)
        return collapsed or p_values(figures).min() <= FALSE_FAILURE_RATE

    assert 0 < np.mean([fails() for _ in range(300)]) <= 0.05


@pytest.mark.parametrize(
    ("before", "now", "collapsed"),
    [
        ([0] * 5, [1, 1, 1, 1, 0], True),
        ([0] * 3, [1] * 3, False),
        ([0] * 30, [1] * 19 + [0] * 11, False),
        ([0, 0, 1, 0], [1, 1, 2, 1], True),
        ([3] * 4, [4] * 4, False),
    ],
)
def test_a_collapse(before, now, collapsed):
    assert is_collapse(paired(before, now)) == collapsed


def test_cutting_up_keeps_runs_and_never_joins_units():
    assert cut_up(np.array([7, 7, 3, 7, 7, 3]), 4).tolist() == [2, 2, 0, 3, 3, 1]
    assert len(set(cut_up(np.array([0] * 100 + [1]), 12))) == 12
    assert len(set(cut_up(np.array([0, 0, 1]), 12))) == 3
