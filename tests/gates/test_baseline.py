import numpy as np

from askance.gates.baseline import PairedOutcomes, drops


def paired(name, before, now, units=None):
    units = np.arange(len(before)) if units is None else np.array(units)
    return PairedOutcomes(name, np.array(before, bool), np.array(now, bool), units)


CARS = paired("Car", [1] * 40, [1] * 40)


def test_three_objects_cannot_pass():
    [failure] = drops({"model": {"Car": [paired("Car", [1] * 3, [1] * 3)]}})
    assert "too few objects" in failure


def test_two_drives_that_could_not_show_a_total_loss_cannot_pass():
    before, drives = [1] * 30 + [0] * 20 + [1] * 10 + [0] * 40, [0] * 50 + [1] * 50
    assert drops({"model": {"Car": [paired("Car", before, [0] * 100, drives)]}})
    assert drops({"model": {"Car": [paired("Car", before, before, drives)]}})


def test_a_rare_class_beside_a_common_one_passes_only_without_a_drop():
    def with_cyclists(now):
        return drops({"model": {"Car": [CARS], "Cyclist": [paired("Cyclist", [1, 1, 0], now)]}})

    assert with_cyclists([1, 1, 0]) == with_cyclists([1, 1, 1]) == []
    [failure] = with_cyclists([1, 0, 0])
    assert "Cyclist fell from 66.7 to 33.3" in failure


def test_an_equally_good_model_fails_about_one_time_in_twenty():
    rng, drives = np.random.default_rng(0), np.arange(300) // 15

    def fails():
        chance = rng.uniform(0.3, 0.9, 20)[drives]
        rows = [paired(str(row), *(rng.random((2, 300)) < chance), drives) for row in range(5)]
        return bool(drops({"model": {"Car": rows}}))

    assert 0.01 < np.mean([fails() for _ in range(600)]) < 0.07
