"""Damaged files give an InputError or a sound scene, and nothing else. ASKANCE_FUZZ_ROUNDS runs longer."""

import os
import re
import shutil
from contextlib import suppress

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from tests.support.formats import WRITERS, toy_drives
from tests.support.toy_detector import ToyDetector

ROUNDS = int(os.environ.get("ASKANCE_FUZZ_ROUNDS", 30))
WORDS = [
    b"",
    b"0",
    b"-1",
    b"1e999",
    b"nan",
    b"null",
    b"[]",
    b"{}",
    b'""',
    b"true",
    b"9" * 20,
    b"\0",
    b"..",
    b"\xff",
]


def damaged(content, rng):
    at, kind = rng.integers(min(len(content), rng.choice([300, len(content)])) + 1), rng.integers(4)
    if kind == 0:
        return content[:at]
    if kind == 1:
        return content[:at] + rng.bytes(1) + content[at + 1 :]
    word = re.compile(rb'"[^"]*"|[\w.-]+' if kind == 2 else rb"[\w.-]+").search(content, at)
    start, stop = word.span() if word else (at, at)
    return content[:start] + WORDS[rng.integers(len(WORDS))] + content[stop:]


def use(root, predictions, out):
    dataset, records = lidar.open_dataset(root), []
    for frame_id in dataset.frame_ids:
        scene = dataset.scene(frame_id)
        assert np.isfinite(scene.points).all()
        assert np.isfinite(scene.objects.boxes).all()
        records.append(dataset.write_scene(out, scene))
    dataset.finish_writing(out, records)
    dataset.read_predictions(predictions)
    dataset.evaluate_files(predictions)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [name for name in WRITERS if name not in ("kitti", "bin", "sqlite3")])
def test_damaged_files(name, tmp_path):
    root, predictions, out = (
        WRITERS[name](tmp_path / "data", toy_drives(1, 2, 1)),
        tmp_path / "found",
        tmp_path / "out",
    )
    dataset, rng = lidar.open_dataset(root), np.random.default_rng(0)
    predictions.mkdir()
    dataset.write_predictions(
        predictions,
        [(frame, ToyDetector().detect(dataset.scene(frame).points)) for frame in dataset.frame_ids],
    )
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    if name.startswith(("pcd", "ply", "ros1", "mcap")):
        files = [path for path in files if path.suffix in (".pcd", ".ply", ".bag", ".mcap")]
    for _ in range(ROUNDS):
        path = files[rng.integers(len(files))]
        path.write_bytes(damaged(original := path.read_bytes(), rng))
        out.mkdir()
        with suppress(InputError):
            use(root, predictions, out)
        path.write_bytes(original)
        shutil.rmtree(out)
