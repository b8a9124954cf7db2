import bz2
import tracemalloc

import numpy as np
import pytest

from askance import lidar
from askance.io import compression
from tests.support.robot_logs import COMPRESSED, cloud_message, write_log

MODEL = ("--model", "python:tests.support.toy_detector:rigid")
XYZI = np.dtype([(name, "f4") for name in ("x", "y", "z", "intensity")])


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(compression, "MAX_UNPACKED_BYTES", 3_000_000)


@pytest.mark.parametrize(("kind", "method"), COMPRESSED)
def test_real_looking_data_is_read_past_the_fixed_limit(kind, method, tmp_path):
    points = np.random.default_rng(0).integers(1, 5, (200_000, 4)).astype("f4")
    log = write_log(tmp_path, kind, [("/points", 1, cloud_message(points.view(XYZI)[:, 0]))], method)
    np.testing.assert_array_equal(lidar.open_dataset(log).scene("000000").points, points)


@pytest.mark.parametrize(("kind", "method"), COMPRESSED)
def test_a_log_that_inflates_is_refused_before_the_memory_is_spent(kind, method, tmp_path, run_cli):
    log = write_log(tmp_path, kind, [("/points", 1, cloud_message(np.zeros(2_000_000, XYZI)))], method)
    command = ("lidar", "detect", log, *MODEL, "--out", tmp_path / "out")
    run = run_cli(*command)
    assert (run.status, f"{log} cannot be read" in run.err, "unpack to more" in run.err) == (2, True, True)
    tracemalloc.start()
    run_cli(*command)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 18_000_000


def test_an_mcap_chunk_is_not_taken_at_its_word(tmp_path, run_cli, monkeypatch):
    log = write_log(tmp_path, "mcap", [("/points", 1, cloud_message(np.zeros(400_000, XYZI)))], "STORAGE")
    monkeypatch.setattr("askance.io.log_files.check_mcap_chunks", lambda chunks: None)
    assert "unpack to more" in run_cli("lidar", "detect", log, *MODEL, "--out", tmp_path / "out").err


@pytest.mark.parametrize(("gap_s", "status"), [(0, 2), (1, 0)])
def test_chunks_count_together_if_they_overlap_in_time(gap_s, status, tmp_path, run_cli):
    cloud = cloud_message(np.zeros(100_000, XYZI))
    log = write_log(tmp_path, "mcap", [("/points", 1 + gap_s * n, cloud) for n in range(4)], "STORAGE")
    assert run_cli("lidar", "detect", log, *MODEL, "--limit", 1, "--out", tmp_path / "out").status == status


def test_streams_in_a_row_are_joined_and_a_cut_one_is_refused():
    packed = bz2.compress(b"a" * 1_500_000) + bz2.compress(b"") + bz2.compress(b"b")
    assert compression._unpack(bz2.BZ2Decompressor, packed) == bz2.decompress(packed)
    with pytest.raises(ValueError, match="cut short"):
        compression._unpack(bz2.BZ2Decompressor, packed[:-5])
