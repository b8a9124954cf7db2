"""What every built-in condition must do. One that is added to the registry is tested here by itself."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.lidar.attacks import condition_of, parse_attack
from askance.lidar.perturbations import CONDITIONS, perturb
from askance.lidar.perturbations.applying import _checked
from askance.lidar.scene import Sweeps
from tests.support.formats import LABELLED_WRITERS, WRITERS, NuScenesTables, rigid
from tests.support.spinning import ClusterDetector, spinning_drives

MIDDLE = {name: f"{name}:{each.severities[1]:g}" for name, each in CONDITIONS.items()} | {"beams": "beams:16"}
CHAIN = "beams:24+dropout:0.1+blind:0.1+jitter:0.02+intensity:0.5+pitch:-2+height:0.5"
TRANSFORM = "0.5,0.2,0.1,1,2,5"
FIGURES = ["found_bits", "recall", "hazard", "phantoms_per_frame", "ap", "objects_judged"]

every_condition = pytest.mark.parametrize("name", CONDITIONS)


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    roots = {}

    def open_format(form, **options):
        if form not in roots:
            roots[form] = WRITERS[form](tmp_path_factory.mktemp(form) / "data", spinning_drives())
        return lidar.open_dataset(roots[form], **options)

    return open_format


@pytest.fixture(scope="module")
def swept(opened):
    """Two sweeps, the older from 2 m further back. Its arrays refuse to be written to."""
    dataset = opened("nuscenes")
    scene = dataset.scene(dataset.frame_ids[0])
    count, origins = len(scene.points), np.array([[0.0, 0, 0], [-2, 0, 0]])
    points = np.concatenate([scene.points, scene.points + np.float32([-2, 0, 0, 0, 0.05, 0])])
    poses = scene.sweeps.poses - [[[0, 0, 0, 0]], [[2, 0, 0, 0]]]
    sweeps = Sweeps(np.array([0, count, 2 * count]), poses, origins)
    for array in (points, scene.objects.boxes, scene.origin, poses, origins):
        array.flags.writeable = False
    return replace(scene, points=points, sweeps=sweeps, source_rows=np.arange(2 * count), heading=0.0)


def applied(scene, text, seed=0):
    return perturb(scene, parse_attack(text).perturbation, seed, text).scene


@every_condition
def test_it_describes_itself(name, swept):
    condition = CONDITIONS[name]
    amounts = [condition.clean, *condition.severities]
    assert amounts == sorted(set(amounts), reverse=condition.worse_when_lower())
    for amount in condition.amounts_for(swept):
        made = condition_of(f"{name}:{amount:g}")
        assert made == pickle.loads(pickle.dumps(made)) == condition(amount)
    assert len({condition(amount).words for amount in condition.severities}) == 3
    for amount in ("", "nan", "1,2", "much", condition.limits[0] - 1):
        with pytest.raises(InputError, match=name):
            parse_attack(f"{name}:{amount}")


@every_condition
def test_it_passes_the_checks_on_users_perturbations_and_changes_no_input(name, swept):
    after = applied(swept, MIDDLE[name])
    assert (after.points.dtype, after.points.flags.c_contiguous) == (np.float32, True)
    assert np.array_equal(_checked(swept, after).points, after.points)
    assert after.sweeps.starts[-1] == len(after.points)
    assert not np.array_equal(after.points, swept.points)
    assert np.array_equal(after.points, applied(swept, MIDDLE[name]).points)


@every_condition
def test_it_takes_an_empty_scan(name, swept):
    assert len(applied(swept.keeping(np.zeros(len(swept.points), bool)), MIDDLE[name]).objects) == 2


@pytest.mark.parametrize(
    "name", [name for name, each in CONDITIONS.items() if each.limits[0] <= each.clean < 9]
)
def test_the_clean_amount_changes_nothing(name, swept):
    assert np.array_equal(applied(swept, f"{name}:{CONDITIONS[name].clean}").points, swept.points)


def assert_offline_equals_audit(dataset, attacks, folder):
    """The user's detector sees only the written copy, and crops it by that copy's own calibration."""
    detector, options = ClusterDetector(), {"seed": 3, "check": False}
    lidar.detect(dataset, detector, folder / "clean")
    predictions = {"clean": folder / "clean"}
    for index, attack in enumerate(attacks):
        copy, answers = folder / f"copy{index}", folder / f"answers{index}"
        lidar.attack(dataset, attack, copy, **options)
        lidar.detect(dataset.open_copy(copy), detector, answers)
        predictions[copy] = answers
    online = lidar.audit(dataset, detector, attacks, **options)
    offline = lidar.audit_predictions(dataset, predictions, **options)
    assert online.rows[0].recall > 0
    for ours, theirs in zip(online.rows, offline.rows, strict=True):
        assert ours.attack == theirs.attack
        for figure in FIGURES:
            assert getattr(theirs, figure) == pytest.approx(getattr(ours, figure)), (ours.attack, figure)
    # The score counts a cluster's points, so it shows any difference between the two clouds.
    for column in ("iou", "score"):
        ours, theirs = (audit.objects()[column].to_numpy() for audit in (online, offline))
        np.testing.assert_allclose(theirs, ours, atol=2e-3)


def test_the_offline_route_gives_the_audits_figures(opened, tmp_path):
    assert_offline_equals_audit(opened("kitti"), list(MIDDLE.values()), tmp_path)


@pytest.mark.parametrize(
    ("form", "transform"),
    [(form, None) for form in LABELLED_WRITERS if "ascii" not in form]
    + [(form, TRANSFORM) for form in ("kitti", "kitti-raw", "nuscenes", "pcd")],
)
def test_so_it_does_in_every_format_and_under_a_transform(opened, tmp_path, form, transform):
    # These test files have every beam's points at one level, or claim a sensor that did not scan them.
    chain = CHAIN.removeprefix("beams:24+") if "waymo" in form else CHAIN
    assert_offline_equals_audit(opened(form, transform=transform), [chain], tmp_path)


def test_so_it_does_with_several_sweeps(tmp_path):
    tables, [[frame]] = NuScenesTables(tmp_path / "data"), spinning_drives(drives=1)
    points = frame.points * [1, 1, 1, 255]
    sweep = 0.0, rigid((0, 0, 2), (600, 1600, 1.8)), points, None
    tables.add_scene(
        "scene-0103", [sweep, (0.05, rigid((0, 0, 2.01), (600.1, 1600, 1.8)), points, frame.boxes)]
    )
    tables.save()
    dataset = lidar.open_dataset(tmp_path / "data", sweeps=2)
    assert dataset.scene(dataset.frame_ids[0]).sweeps.turns == pytest.approx([0, -0.01])
    assert_offline_equals_audit(dataset, ["+".join(MIDDLE.values()), CHAIN], tmp_path)


def test_workers_and_the_choice_of_frames_change_nothing(opened):
    searching = "height:0.1+python:tests.lidar.attacks.test_chains_and_sets:halve+model:0.1"
    attacks, options = [*MIDDLE.values(), CHAIN, searching], {"seed": 5, "check": False}
    one = lidar.audit(opened("kitti"), ClusterDetector(), attacks, **options).objects().to_pandas()
    some = lidar.audit(opened("kitti", every=2), ClusterDetector(), attacks[::-1], workers=2, **options)
    pairs = some.objects().to_pandas().merge(one, on=["attack", "frame_id", "range_m"])
    assert len(pairs) == len(one) / 2
    np.testing.assert_array_equal(pairs.score_x, pairs.score_y)


def test_a_robot_log_without_labels(opened, tmp_path):
    audit = lidar.audit(opened("mcap"), ClusterDetector(), [*MIDDLE.values(), CHAIN], check=False)
    assert [row.attack for row in audit.rows] == ["clean", *MIDDLE.values(), CHAIN]
    lidar.attack(opened("mcap"), CHAIN, tmp_path / "copy", ClusterDetector(), check=False)
    copy, frame_id = lidar.open_dataset(tmp_path / "copy"), opened("mcap").frame_ids[0]
    scene = lidar.attack_scene(opened("mcap"), frame_id, CHAIN, ClusterDetector(), check=False)
    np.testing.assert_allclose(copy.scene(frame_id).points[:, :4], scene.points[:, :4], atol=1e-5)
    # A look at a condition needs no model to stand in for labels.
    assert len(lidar.attack_scene(opened("mcap"), frame_id, "dropout:1").points) == 0
