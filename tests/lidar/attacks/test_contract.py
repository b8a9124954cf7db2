"""What every attack must do, whatever its kind."""

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.lidar.attacks import parse_attack
from askance.lidar.attacks.parsing import KINDS
from tests.support.toy_detector import rigid, write_toy_kitti

EXAMPLES = {
    "blind": "blind:-0.2",
    "distribution": "distribution:0.5",
    "model": "model:0.2",
    "hazard": "hazard:0.2",
    "like": "like:{other}",
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = write_toy_kitti(tmp_path_factory.mktemp("data") / "kitti", frames=6, spread=0.03)
    for path in root.glob("training/label_2/*"):
        path.write_text(path.read_text().replace("Car", "Truck", 1))
    return lidar.open_dataset(root)


@pytest.mark.parametrize("protocol", ["default", "paper"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_audit_judges_the_very_data_that_attack_writes(dataset, tmp_path, kind, protocol):
    attack = EXAMPLES[kind].format(other=write_toy_kitti(tmp_path / "other", frames=3, spread=0.08))
    options = {"protocol": protocol, "classes": ["Car"], "seed": 3}
    manifest = lidar.attack(dataset, attack, tmp_path / "out", rigid(), **options)
    scales = np.array([frame.scales for frame in manifest.frames])
    assert (scales[:, 0] == 1).all()
    assert (scales[:, 1:] != 1).any()

    [row] = lidar.audit(dataset, rigid(), [attack], **options).results.select(attack=attack)
    [reopened] = lidar.audit(lidar.open_dataset(tmp_path / "out"), rigid(), [], check=False, **options).rows
    assert (reopened.recall, reopened.found_bits, reopened.ap) == (row.recall, row.found_bits, row.ap)
    assert row.mean_abs_sigma == pytest.approx(np.abs(scales[:, 1:] - 1).max(axis=2).mean())


@pytest.mark.parametrize(
    ("text", "name"),
    [("Blind:+0.20", "blind:0.2"), ("blind:.1,.1,.1", "blind:0.1"), ("model:0.2,0,0", "model:0.2,0,0")],
)
def test_an_attack_has_one_name(text, name):
    assert parse_attack(text).name == name


@pytest.mark.parametrize(
    "text",
    [
        "blind",
        "blind:",
        "fgsm:0.1",
        "blind:-1",
        "blind:20",
        "blind:nan",
        "blind:0,2",
        "model:-0.2",
        "distribution:0.9",
    ],
)
def test_nonsense_is_refused(text):
    with pytest.raises(InputError):
        parse_attack(text)


def test_a_model_aware_attack_needs_a_model(dataset, tmp_path):
    with pytest.raises(InputError, match="--model"):
        lidar.attack(dataset, "model:0.2", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_one_axis_can_be_scaled_alone(dataset):
    before, after = dataset.scene("000001"), lidar.attack_scene(dataset, "000001", "blind:0.25,0,-0.5")
    np.testing.assert_allclose(
        after.objects.boxes[1:, 3:6] / before.objects.boxes[1:, 3:6], [[1.25, 1, 0.5]] * 2
    )
