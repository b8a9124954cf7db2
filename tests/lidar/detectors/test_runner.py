from dataclasses import replace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from tests.support.toy_detector import perfect, write_toy_kitti


class Counting:
    def __init__(self, fingerprint="v1", fail_after=None):
        self.card, self.calls, self.fail_after = (
            lidar.DetectorCard("counting", fingerprint=fingerprint),
            0,
            fail_after,
        )

    def __call__(self, clouds):
        if self.calls == self.fail_after:
            raise RuntimeError("out of memory")
        self.calls += 1
        return perfect()(clouds)


@pytest.fixture
def dataset(tmp_path):
    return lidar.open_dataset(write_toy_kitti(tmp_path / "kitti", frames=4))


def calls(dataset, detector, **options):
    lidar.detect(dataset, detector, **options)
    return detector.calls


def test_a_stopped_audit_resumes_and_a_repeated_one_asks_nothing(dataset):
    attacks, unbroken, resumed, repeated = ["blind:0.2", "model:0.2"], Counting("v0"), Counting(), Counting()
    expected = lidar.audit(dataset, unbroken, attacks, cache=False, check=False)
    with pytest.raises(InputError, match="RuntimeError: out of memory"):
        lidar.audit(dataset, Counting(fail_after=9), attacks)
    assert lidar.audit(dataset, resumed, attacks).rows == expected.rows
    assert lidar.audit(dataset, repeated, attacks).rows == expected.rows
    assert (resumed.calls, repeated.calls) == (unbroken.calls - 9, 0)


def test_another_detector_or_a_changed_scan_misses(dataset):
    assert (
        calls(dataset, Counting())
        == calls(dataset, Counting("v2"))
        == calls(dataset, Counting(), cache=False)
        == 4
    )
    scan = dataset.root / "training/velodyne/000001.bin"
    scan.write_bytes(scan.read_bytes()[:-16])
    assert calls(dataset, Counting()) == 1


def test_a_damaged_entry_is_worked_out_again(dataset, cache_folder):
    calls(dataset, Counting())
    entry = next((cache_folder / "lidar-detections").rglob("*.npz"))
    entry.write_bytes(entry.read_bytes()[:300])
    assert calls(dataset, Counting()) == 1


def test_a_cache_that_cannot_be_written_does_not_stop_the_work(dataset, cache_folder, capsys):
    for name in ("generations", "lidar-detections"):
        (cache_folder / name).touch()
    assert calls(dataset, Counting()) == 4
    [note] = capsys.readouterr().err.splitlines()
    assert note.startswith(f"Note: nothing is being cached in {cache_folder} ")


def test_a_detector_without_a_fingerprint_is_reused_only_on_request_and_only_from_its_last_run(dataset):
    def unmarked():
        return Counting(fingerprint=None)

    assert calls(dataset, unmarked()) == calls(dataset, unmarked()) == 4
    assert calls(dataset, unmarked(), resume=True) == 0
    calls(lidar.open_dataset(dataset.root, limit=1), unmarked())
    assert calls(dataset, unmarked(), resume=True) == 3


def test_boxes_outside_the_labelled_view_are_dropped(dataset):
    def also_behind(clouds):
        return [
            lidar.Detections.joined([found, replace(found, boxes=found.boxes * [-1, 1, 1, 1, 1, 1, 1])])
            for found in perfect()(clouds)
        ]

    assert np.all([len(found) == 3 for found in lidar.detect(dataset, also_behind).values()])
