"""Damaged files give an InputError or a sound scene, and nothing else. ASKANCE_FUZZ_ROUNDS runs longer."""

import os
import pickle
import re
import shutil
import struct
from contextlib import suppress

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.lidar.datasets.custom.point_fields import read_cloud
from tests.support.formats import WRITERS, message, toy_drives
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
@pytest.mark.parametrize("name", WRITERS)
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
    if name == "bin":
        (root / "askance.json").write_text('{"fields": ["x", "y", "z", "intensity"], "origin": [0, 0, 1.8]}')
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    if name.startswith(("pcd", "ply", "ros1", "mcap", "sqlite3")):
        files = [path for path in files if path.suffix in (".pcd", ".ply", ".bag", ".mcap", ".db3")]
    for _ in range(ROUNDS):
        path = files[rng.integers(len(files))]
        path.write_bytes(damaged(original := path.read_bytes(), rng))
        out.mkdir()
        with suppress(InputError):
            use(root, predictions, out)
        path.write_bytes(original)
        shutil.rmtree(out)


def count_refusals(path, original, read):
    path.write_bytes(original)
    read(path)
    rng, refused = np.random.default_rng(0), 0
    for _ in range(10 * ROUNDS):
        path.write_bytes(damaged(original, rng))
        try:
            read(path)
        except InputError:
            refused += 1
    return refused


def test_damaged_compressed_clouds(tmp_path):
    packed = (b"\x03" + struct.pack("<f", 1.5) + b"\xe0\x03\x03") * 30
    header = b"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS 40\nDATA binary_compressed\n"
    content = header + struct.pack("<II", len(packed), 480) + packed
    assert count_refusals(tmp_path / "cloud.pcd", content, read_cloud) > ROUNDS


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["found.bin", "result.pkl"])
def test_damaged_results_of_other_tools(name, tmp_path):
    dataset = lidar.open_dataset(WRITERS["waymo-processed"](tmp_path / "data", toy_drives(1, 1, 1)))
    label = message((1, message(*enumerate([9.0, 1.0, 0.0, 2.0, 4.0, 1.5, 0.1], 1))), (3, 1))
    frame = {
        "frame_id": dataset.frame_ids[0],
        "boxes_lidar": np.ones((1, 7)),
        "score": [0.5],
        "name": ["Vehicle"],
    }
    content = {
        "found.bin": message((1, message((1, label), (2, np.float32(0.5)), (4, b"0_000"), (5, 1000)))),
        "result.pkl": pickle.dumps([frame]),
    }
    assert count_refusals(tmp_path / name, content[name], dataset.evaluate_files) > ROUNDS
