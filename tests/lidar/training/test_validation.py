import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors

from askance import lidar
from askance.errors import InputError
from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.detectors.protocol import DetectorCard
from askance.lidar.hardening import RandomAttacks
from askance.lidar.simulation.dataset import write_simulated
from askance.lidar.training import train
from askance.lidar.training.database import ObjectDatabase
from askance.lidar.training.held_out import ScoredFrames, frames_to_score
from askance.lidar.training.samples import Samples
from askance.lidar.training.scoring import validate
from tests.support.training import trainable_settings, write_yard

PLAIN = Path(lidar.__file__).parent / "networks/weights/plain.safetensors"
ERASE = "python:tests.lidar.hardening.test_random_attacks:erase_left"


@pytest.fixture(scope="module")
def split_yard(tmp_path_factory):
    root = write_yard(tmp_path_factory.mktemp("split"), frames=22)
    (root / "ImageSets").mkdir()
    (root / "ImageSets/train.txt").write_text("0\n1\n")
    (root / "ImageSets/val.txt").write_text("\n".join(map(str, range(2, 22))))
    return root


def chosen(root, pasted=(), most=100):
    trained = lidar.open_dataset(root, "train")
    return frames_to_score(
        trained, None, Objects.joined([LabelTable.of_labels(trained).objects, *pasted]), most
    )


def test_frames_that_share_a_drive_or_objects_with_training_are_not_held_out(split_yard, tmp_path):
    assert len(chosen(split_yard, most=7).dataset) == 7
    root = shutil.copytree(split_yard, tmp_path / "data")
    (root / "drives.txt").write_text("".join(f"{frame} {frame // 4}\n" for frame in range(22)))
    frames = chosen(root, [lidar.open_dataset(root).objects("000004")])
    assert (frames.held_out, frames.dataset.frame_ids) == (True, tuple(f"{n:06}" for n in range(5, 22)))
    assert frames.notes[0].startswith("3 of 20")

    (root / "drives.txt").write_text("".join(f"{frame} a\n" for frame in range(22)))
    frames = chosen(root)
    assert (frames.held_out, frames.dataset.frame_ids) == (False, ("000000", "000001"))
    assert frames.notes[0].startswith("No frames are held out")


class Scripted:
    """Finds the first so many of the 40 cars, clean and attacked, and adds phantoms."""

    card = DetectorCard("scripted", classes=("Car",))

    def __init__(self, dataset, clean, attacked, phantoms=0):
        boxes = LabelTable.of_labels(dataset).objects.boxes
        ghosts = np.tile([40, 0, -1, 4, 2, 1.5, 0], (phantoms, 1))
        self.answers = (
            np.concatenate([boxes[:found][row : row + 2], ghosts])
            for row in range(0, 40, 2)
            for found in (clean, attacked)
        )

    def __call__(self, clouds):
        boxes = next(self.answers)
        return [Detections(boxes, np.ones(len(boxes)), np.full(len(boxes), "Car"))]


@pytest.mark.parametrize(
    ("after", "loss"),
    [
        ((40, 10), None),
        ((37, 10), None),  # Three cars can be chance.
        ((33, 30), None),  # The price of hardening.
        ((33, 12), "Car recall on clean frames fell from 100.0% to 82.5%"),
        ((20, 40), "Car recall on clean frames fell from 100.0% to 50.0%"),
        ((40, 2), "Car recall on attacked frames fell from 25.0% to 5.0%"),
        ((40, 40, 1), "Car phantoms rose from 0.0 to 1.0 in each clean frame"),
    ],
)
def test_what_counts_as_worse(split_yard, after, loss):
    dataset = lidar.open_dataset(split_yard)
    detectors = [Scripted(dataset, 40, 10), Scripted(dataset, *after)]
    result = validate(ScoredFrames(dataset, True, []), detectors, lambda scene, rng: scene, False)
    assert (result.verdict, result.losses[:1]) == (("worse", [loss]) if loss else ("not worse", []))
    assert replace(result, held_out=False).verdict == ("worse" if loss else "unknown")


def test_a_ruined_model_is_written_and_fails_the_command(run_cli, tmp_path):
    for seed, name in enumerate(("data", "other")):
        write_simulated(lidar.SimulatedDataset(2 + 6 * seed, seed), tmp_path / name)
    command = ["lidar", "train", tmp_path / "data", "--init", PLAIN, "--steps=2", "--batch-size=1"]
    command += ["--split=all", "--device=cpu", "--out", tmp_path / "out.pth"]
    run = run_cli(*command, "--learning-rate=0.5", "--held-out", tmp_path / "other", "--json")
    validation = json.loads(run.out)["validation"]
    assert (run.status, validation["verdict"], validation["held_out"]) == (1, "worse", True)
    assert validation["scores"][0]["recall_before"] > 50 > validation["scores"][0]["recall"]
    assert (tmp_path / "out.pth").exists()

    run = run_cli(
        *command,
    )
    assert (run.status, "NOT CHECKED" in run.out, "No frames are held out" in run.err) == (0, True, True)


def test_pasted_objects_are_attacked_too_and_emptied_ones_lose_their_label(yard, database):
    card, bounds = DetectorCard("net", classes=("Car",)), (0, -20, -3, 40, 20, 1)
    plain = Samples(yard, card, bounds, database=ObjectDatabase.open(database), augment=False)
    attacked = replace(plain, attacks=RandomAttacks.fit(yard, ERASE, clean_share=0))
    whole, halves = (np.concatenate([each[index].boxes for index in range(6)]) for each in (plain, attacked))
    assert (whole[:, 1] > 2).sum() > 6
    assert halves[:, 1].max() < 2
    assert sorted(halves[halves[:, 1] < 0, 1]) == sorted(whole[whole[:, 1] < 0, 1])


def test_attacks_are_recorded_and_a_run_with_them_resumes_exactly(yard, tmp_path, monkeypatch):
    options = {"arch": trainable_settings("compact"), "steps": 21, "batch_size": 1, "held_out_frames": 0}
    options |= {"attacks": ["Fog:50+pitch:1"], "device": "cpu", "save_every_s": 0}

    def stop(losses, steps):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(yard, tmp_path / "a.safetensors", **options, on_losses=stop)
    with pytest.raises(InputError, match=r"other attacks \(fog:50\+pitch:1\)"):
        train(yard, tmp_path / "a.safetensors", **options | {"attacks": "rain:5"})
    options["save_every_s"] = 100
    resumed, whole = (train(yard, tmp_path / f"{name}.safetensors", **options) for name in "ab")
    assert (resumed.resumed_at, resumed.losses) == (20, whole.losses)
    with safetensors.safe_open(resumed.path, "pt") as file:
        assert json.loads(file.metadata()["askance"])["training"]["attacks"] == ["fog:50+pitch:1"]
