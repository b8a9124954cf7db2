"""Broken labels and unfinished outputs are errors, and never pass for other data."""

import os
import pickle
import shutil
from pathlib import Path

import pytest

from askance import lidar
from tests.support.formats import WRITERS, toy_drives

MODEL = ("--model", "python:tests.support.toy_detector:rigid")
LABELS = {
    "kitti": "training/label_2",
    "kitti-tracking": "training/label_02",
    "npy": "labels",
    "waymo-parquet": "validation/lidar_box",
}


def _replaced(make):
    return lambda folder: (shutil.rmtree(folder), make(folder))


def _renamed(spell):
    return lambda folder: folder.rename(folder.with_name(spell(folder.name)))


DAMAGE = {
    "capitals": _renamed(str.title),
    "letter lost": _renamed(lambda name: name[0] + name[2:]),
    "letter added": _renamed(lambda name: name + "s"),
    "other word": _renamed(lambda _: "boxes"),
    "dangling link": _replaced(lambda folder: folder.symlink_to("unmounted")),
    "looping link": _replaced(lambda folder: folder.symlink_to(folder.name)),
    "file": _replaced(Path.touch),
    "empty": _replaced(Path.mkdir),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", LABELS)
def test_a_broken_label_folder_is_an_error(name, damage, tmp_path, run_cli):
    root = WRITERS[name](tmp_path / "data", toy_drives(1, 1))
    DAMAGE[damage](root / LABELS[name])
    run = run_cli("lidar", "audit", root, *MODEL, "--out", tmp_path / "out")
    assert (run.status, str(root / LABELS[name]) in run.err) == (2, True)


@pytest.mark.parametrize("name", LABELS)
def test_an_unreadable_label_folder_is_an_error(name, tmp_path, run_cli, monkeypatch):
    root, scandir = WRITERS[name](tmp_path / "data", toy_drives(1, 1)), os.scandir

    # Permissions do not bind root, as whom CI may run.
    def denying(path):
        if path == root / LABELS[name]:
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", denying)
    run = run_cli("lidar", "audit", root, *MODEL, "--out", tmp_path / "out")
    assert (run.status, f"Permission denied: '{root / LABELS[name]}'" in run.err) == (2, True)


@pytest.mark.parametrize("place", ["training/label2", "training/labels", "label_2"])
def test_kitti_labels_in_another_place_are_named(place, tmp_path, run_cli):
    root = WRITERS["kitti"](tmp_path, toy_drives(1, 1))
    (root / "training/label_2").rename(root / place)
    assert f"but there is {root / place}." in run_cli("lidar", "sizes", root).err


def test_kitti_labels_that_were_not_unpacked_are_named(tmp_path, run_cli):
    root = WRITERS["kitti"](tmp_path, toy_drives(1, 1))
    shutil.make_archive(str(root / "data_object_label_2"), "zip", root, "training/label_2")
    shutil.rmtree(root / "training/label_2")
    assert f"but there is {root}/data_object_label_2.zip." in run_cli("lidar", "sizes", root).err


def test_a_broken_training_folder_does_not_give_way_to_testing(tmp_path, run_cli):
    root = WRITERS["kitti"](tmp_path, toy_drives(1, 1))
    shutil.rmtree(root / "training/label_2")
    (root / "training").rename(root / "testing")
    assert not lidar.open_dataset(root).labelled
    (root / "training").symlink_to("unmounted")
    assert "--split test" in run_cli("lidar", "sizes", root).err
    assert not lidar.open_dataset(root, "test").labelled


@pytest.mark.parametrize("name", LABELS)
def test_data_without_labels_opens_even_beside_our_own_predictions(name, tmp_path, run_cli):
    root = WRITERS[name](tmp_path, toy_drives(1, 1))
    shutil.rmtree(folder := root / LABELS[name])
    assert run_cli("lidar", "detect", root, *MODEL, "--out", folder.with_name("my_labels")).status == 0
    assert not lidar.open_dataset(root).labelled


@pytest.mark.parametrize("name", ["kitti", "kitti-tracking", "npy"])
def test_another_programs_predictions_are_not_taken_for_labels(name, tmp_path):
    root = WRITERS[name](tmp_path, toy_drives(1, 1))
    folder = (root / LABELS[name]).rename((root / LABELS[name]).with_name("found"))
    for path in folder.iterdir():
        path.write_text("".join(f"{line} 0.9\n" for line in path.read_text().splitlines()))
    assert not lidar.open_dataset(root).labelled


def test_only_the_test_release_of_nuscenes_may_lack_annotations(tmp_path, run_cli):
    root = WRITERS["nuscenes"](tmp_path, toy_drives(1, 1))
    (root / "v1.0-mini/sample_annotation.json").write_text("[]")
    assert "sample_annotation.json has no labels" in run_cli("lidar", "sizes", root).err
    (root / "v1.0-mini").rename(root / "v1.0-test")
    assert not lidar.open_dataset(root).labelled


def test_a_processed_waymo_sequence_may_not_lose_its_labels(tmp_path, run_cli):
    root = WRITERS["waymo-processed"](tmp_path, toy_drives(2, 1))
    first = min(root.rglob("*.pkl"))
    [info] = pickle.loads(first.read_bytes())
    first.write_bytes(pickle.dumps([{key: value for key, value in info.items() if key != "annos"}]))
    assert f"the infos of {first.stem}" in run_cli("lidar", "sizes", root).err
    first.unlink()
    assert f"{first} is missing" in run_cli("lidar", "sizes", root).err


def _stop_at_rename(monkeypatch, number):
    rename, calls = Path.rename, []

    def stopping(path, target):
        calls.append(path)
        if len(calls) == number:
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", stopping)


def test_predictions_that_a_stopped_run_left_are_not_scored(tmp_path, run_cli, monkeypatch):
    root, out = WRITERS["kitti"](tmp_path / "data", toy_drives(1, 4)), tmp_path / "found"
    detect = ("lidar", "detect", root, *MODEL, "--out", out)
    assert run_cli(*detect).status == 0
    _stop_at_rename(monkeypatch, 8)
    assert run_cli(*detect).status == 130
    assert len(list(out.glob("*.txt"))) == 3
    staged = shutil.copytree(
        out, tmp_path / ".askance-partial-other/new", ignore=shutil.ignore_patterns(".*")
    )
    for folder in (out, staged):
        run = run_cli("lidar", "evaluate", root, folder)
        assert (run.status, "unfinished output" in run.err) == (2, True)
    assert run_cli(*detect).status == run_cli("lidar", "evaluate", root, out).status == 0


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (Path.unlink, "000000.txt is missing"),
        (lambda path: path.write_text(""), "shorter than"),
        (lambda path: (path.parent / ".askance-partial/new").mkdir(parents=True), "was killed"),
    ],
)
def test_our_own_predictions_are_scored_only_if_whole_and_current(damage, named, tmp_path, run_cli):
    root, out = WRITERS["kitti"](tmp_path / "data", toy_drives(1, 4)), tmp_path / "found"
    assert run_cli("lidar", "detect", root, *MODEL, "--out", out).status == 0
    damage(min(out.glob("*.txt")))
    audit = ("audit", root, "--predictions", f"clean={out}", "--out", tmp_path / "audit")
    for command in (("evaluate", root, out), audit):
        run = run_cli("lidar", *command)
        assert (run.status, named in run.err) == (2, True)
    # The message says what to delete in order to score the files as they are.
    hidden = Path(run.err.rpartition("delete ")[2].strip())
    (shutil.rmtree if hidden.is_dir() else Path.unlink)(hidden)
    assert run_cli("lidar", "evaluate", root, out).status == 0


def test_a_dataset_that_a_stopped_run_left_does_not_open(tmp_path, run_cli, monkeypatch):
    root, out = WRITERS["kitti"](tmp_path / "data", toy_drives(1, 1)), tmp_path / "out"
    out.mkdir()
    _stop_at_rename(monkeypatch, 10)
    assert run_cli("lidar", "attack", root, "--attack", "blind:0.2", "--out", out).status == 130
    for folder in (out, *(path for path in out.iterdir() if path.name[0] != ".")):
        assert "unfinished output" in run_cli("lidar", "sizes", folder).err
