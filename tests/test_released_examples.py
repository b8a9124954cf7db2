"""Extensions written as the docs of 0.1.0 showed them keep working."""

from dataclasses import dataclass

import numpy as np

from askance import camera, lidar
from askance.camera.recipes import DISTANCES, Recipe
from askance.camera.squeezers import STAGES, Squeezer, Stage, View
from askance.lidar.attacks import SizeAttack, parsing
from tests.support.toy_detector import rigid, write_toy_kitti


@dataclass(frozen=True)
class Everything(SizeAttack):
    name: str
    sigma: float

    def scales(self, objects, rules):
        return 1 + np.outer(rules.targets(objects), [self.sigma] * 3)


def test_a_size_attack_entered_in_the_table(tmp_path, monkeypatch):
    monkeypatch.setitem(parsing.KINDS, "own", lambda name, values, protocol: Everything(name, values[0]))
    audit = lidar.audit(lidar.open_dataset(write_toy_kitti(tmp_path / "kitti")), rigid(), ["own:0.3"])
    assert [row.recall for row in audit.rows] == [100, 0]


def test_a_squeezer_and_a_distance_entered_in_their_tables(monkeypatch):
    def count(sight, min_score):
        found = len(sight.original.confident(min_score))
        return max(abs(len(view.confident(min_score)) - found) for view in sight.views.values())

    def finds_bright_images(images):
        return [([[1, 1, 9, 9]], [0.9 if image.mean() > 100 else 0.1], ["car"]) for image in images]

    dim = Stage(lambda image, factor: View((image * factor).astype(np.uint8)), default=0.5, least=0, most=1)
    monkeypatch.setitem(STAGES, "dim", dim)
    monkeypatch.setitem(DISTANCES, "count", count)
    images = np.random.default_rng(0).integers(100, 256, (10, 90, 160, 3), np.uint8)
    assert Squeezer.parse("dim0.5+jpeg75")(images[0]).image.mean() < 100
    assert str(Recipe.parse("dim0.5+count")) == "dim0.5+count"
    monitor = camera.calibrate(list(images), finds_bright_images, recipe="dim0.5+count", false_alarms=10)
    assert monitor.update(images[0]).distance == 1


def test_a_toy_detector_with_one_fixed_box_is_audited_on_labelled_images(real_data):
    def bright_patch(images):
        return [([[600, 300, 700, 380]], [image[300:380, 600:700].max() / 255], ["car"]) for image in images]

    audit = camera.audit(real_data / "bdd100k", bright_patch, ["brightness"], monitors=["default"], limit=4)
    assert audit.results.row("brightness", "default").attack_success == 100
