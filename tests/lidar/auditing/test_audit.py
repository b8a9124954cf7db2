import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.lidar.attacks import Plan, QueryAttack, parsing
from askance.lidar.auditing.resampling import ResamplingUnits
from askance.lidar.datasets.label_table import LabelTable
from tests.support.toy_detector import ToyDetector, perfect, rigid, write_toy_kitti


@pytest.fixture(scope="module")
def audit(dataset):
    return lidar.audit(dataset, {"rigid": rigid(), "perfect": perfect()}, scaling="paper")


def test_a_detector_that_ignores_size_holds_from_0_888_to_1_126(audit):
    recalls = {
        row.attack: row.recall for row in audit.results.select("rigid") if row.attack.startswith("blind")
    }
    assert [attack for attack, recall in recalls.items() if recall] == [
        f"blind:{s}" for s in (-0.1, -0.05, 0.05, 0.1)
    ]
    ignoring, following = audit.results.findings
    assert (ignoring.holds_down_to.sigma, ignoring.holds_up_to.sigma) == pytest.approx((-0.105, 0.105))
    assert (ignoring.holds_down_to.fails_at, following.holds_down_to.fails_at) == (-0.15, None)
    assert (ignoring.size_following, following.size_following) == pytest.approx((0, 100), abs=0.1)


def test_the_figures_of_a_row(audit):
    [row] = audit.results.select("rigid", "Car", "blind:0.2")
    assert (row.objects, row.recall, row.asr, row.mis_sized, row.vanished) == (24, 0, 100, 100, 0)
    assert (row.mean_abs_sigma, row.asr_per_sigma, row.recall_change) == pytest.approx((0.2, 500, -100))
    assert row.recall_ci == pytest.approx((0, 100 * (1 - 0.025 ** (1 / (8 * 24) ** 0.5))))
    assert [(band.from_m, band.objects) for band in row.by_range] == [(0, 8), (20, 8), (40, 8)]
    assert audit.results.resampled.unit == "drive"


def test_the_table_of_objects_agrees_with_the_rows(audit):
    table = audit.objects().to_pandas()
    for row in audit.rows:
        own = table[(table.model == row.model) & (table.attack == row.attack)]
        assert (len(own), 100 * own.found.mean(), own.abs_sigma.mean()) == pytest.approx(
            (row.objects, row.recall, row.mean_abs_sigma)
        )
    grown = table[(table.model == "rigid") & (table.attack == "blind:0.2")]
    np.testing.assert_allclose(
        grown[["length_m", "predicted_length_m", "iou", "points"]], [[4.8, 4, 1.2**-3, 64]] * 24, atol=1e-4
    )


def test_objects_with_no_box_have_vanished(dataset):
    def blind_to_large_cars(clouds):
        return [found[found.boxes[:, 3] < 4.5] for found in perfect()(clouds)]

    audit = lidar.audit(dataset, blind_to_large_cars, ["blind:0.2"])
    assert (audit.rows[1].mis_sized, audit.rows[1].vanished) == (0, 100)
    assert [picture.covered for picture in audit.cases[0].pictures] == [True, False]


def test_an_unsteady_detectors_own_loss_is_measured(dataset):
    rng = np.random.default_rng(0)
    audit = lidar.audit(
        dataset, lambda clouds: [found[rng.random(3) < 0.7] for found in perfect()(clouds)], []
    )
    assert 5 < audit.rows[0].asr < 60
    assert "answers differently" in audit.results.notes[0]


def test_results_do_not_depend_on_batching(dataset):
    batched = ToyDetector(0.3)
    batched.batch_size = 5
    one, other = (
        lidar.audit(dataset, detector, ["model:0.3", "blind:0.2"]) for detector in (ToyDetector(0.3), batched)
    )
    assert one.rows == other.rows


@pytest.mark.parametrize("label", ["car", "Vehicle"])
def test_plain_class_names_are_mapped(dataset, label):
    detector = ToyDetector(label=label)
    detector.classes = [label]
    assert lidar.audit(dataset, detector, []).rows[0].recall == 100


def test_other_class_names_are_listed(dataset):
    detector = ToyDetector(label="Auto")
    detector.classes = ["Auto", "Rad"]
    with pytest.raises(InputError, match=r"Auto, Rad.*Car"):
        lidar.audit(dataset, detector)
    with pytest.raises(InputError, match=r"'Bus'.*they have Car"):
        lidar.audit(dataset, rigid(), classes=["Bus"])


def test_without_labels_confident_boxes_stand_in(dataset, tmp_path):
    root = shutil.copytree(dataset.root, tmp_path / "bare", ignore=shutil.ignore_patterns("label_2"))

    def unsure_of_the_last(clouds):
        return [replace(found, scores=np.array([0.9, 0.9, 0.3])) for found in rigid()(clouds)]

    results = lidar.audit(lidar.open_dataset(root), unsure_of_the_last, ["blind:0.2"]).results
    assert [(row.objects, row.recall, row.ap) for row in results.rows] == [(16, None, None), (16, 0, None)]
    assert "no labels" in results.notes[0]
    lidar.attack(lidar.open_dataset(root), "blind:0.25", tmp_path / "out", unsure_of_the_last)
    assert lidar.open_dataset(tmp_path / "out").objects("000003").boxes[:, 3].tolist() == [5, 5]


def test_without_labels_or_confident_boxes_the_likely_cause_is_named(dataset, tmp_path):
    root = shutil.copytree(dataset.root, tmp_path / "bare", ignore=shutil.ignore_patterns("label_2"))

    def wants_bright_points(clouds):
        return [rigid().detect(cloud[cloud[:, 3] > 1]) for cloud in clouds]

    with pytest.raises(InputError, match="Likely cause: intensity range"):
        lidar.audit(lidar.open_dataset(root), wants_bright_points)


def test_prediction_files_give_the_same_audit(dataset, tmp_path):
    attacks, sets = ["blind:0.15", "model:0.3"], {"clean": tmp_path / "found"}
    lidar.detect(dataset, ToyDetector(0.3), sets["clean"])
    for index, attack in enumerate(attacks):
        folder = tmp_path / f"set{index}"
        lidar.attack(dataset, attack, folder, ToyDetector(0.3))
        sets[folder] = tmp_path / f"found{index}"
        lidar.detect(lidar.open_dataset(folder), ToyDetector(0.3), sets[folder])
    live, offline = lidar.audit(dataset, ToyDetector(0.3), attacks), lidar.audit_predictions(dataset, sets)
    for one, other in zip(live.rows[1:], offline.rows[1:], strict=True):
        apart = {"model", "queries_per_frame", "margins"}
        assert one.model_dump(exclude=apart) == other.model_dump(exclude=apart)
    (tmp_path / "found0/.askance-output.json").unlink()  # As another program's files, which may skip frames.
    (tmp_path / "found0/000002.txt").unlink()
    assert "1 of 8 frames have no" in lidar.audit_predictions(dataset, sets).results.notes[0]
    with pytest.raises(InputError, match="not made from these frames"):
        lidar.audit_predictions(
            lidar.open_dataset(write_toy_kitti(tmp_path / "other", frames=8, cars=2)), sets
        )


@pytest.mark.parametrize(
    ("drives", "tracked", "unit", "count"),
    [
        (None, False, "frame", 20),
        (1, False, "stretch", 10),
        (2, False, "drive", 2),
        (2, True, "track", 3),
        (10, True, "drive", 10),
    ],
)
def test_the_unit_of_resampling(tmp_path, drives, tracked, unit, count):
    dataset = lidar.open_dataset(write_toy_kitti(tmp_path / "kitti", frames=20, drives=drives))
    tracks = np.array(["a", "b", "c"]) if tracked else None
    labels = LabelTable.of(
        {frame: replace(dataset.objects(frame), track_ids=tracks) for frame in dataset.frame_ids}
    )
    units = ResamplingUnits.of(dataset, labels, seed=0)
    assert (units.resampled.unit, units.resampled.count, len(set(units.of_objects))) == (unit, count, count)


def test_stored_results_of_version_1_open_and_newer_ones_are_refused(tmp_path):
    sample = Path(__file__).parents[2] / "samples/lidar-audit-v1.json"
    assert [(row.attack, row.recall) for row in lidar.AuditResults.load(sample).rows] == [
        ("clean", 100),
        ("model:0.2", 0),
    ]
    (tmp_path / "results.json").write_text(
        sample.read_text().replace('"format_version":1', '"format_version":3')
    )
    with pytest.raises(InputError, match="upgrade Askance"):
        lidar.AuditResults.load(tmp_path)


def test_a_stored_manifest_of_version_1_opens():
    manifest = lidar.Manifest.load(Path(__file__).parents[2] / "samples/attacked-v1")
    assert manifest.frames[0].scales == [(1.2, 1.2, 1.2)]


def test_pointpillars_under_the_papers_protocol(real_data):
    dataset, weights = lidar.open_dataset(real_data / "kitti"), real_data / "openpcdet/pointpillar.pth"
    audit = lidar.audit(dataset, weights, ["blind:-0.1", "blind:0.2"], protocol="paper", classes=["Car"])
    # OpenPCDet's own recall with these weights and frames.
    assert [row.recall for row in audit.rows] == pytest.approx([59.2, 33.1, 24.7], abs=1)
    assert audit.rows[0].ap == pytest.approx(74.64, abs=0.05)
    assert audit.rows[0].asr == 0
    # By an independent computation, 2.0% of the 203 cars within 40 m have no box, and 7.9% are too far.
    clean = audit.rows[0]
    assert clean.objects - clean.objects_outside_zone == 203
    assert (clean.outcome_vanished, clean.outcome_too_far) == pytest.approx((2.0, 7.9), abs=0.6)


def test_labels_that_say_vehicle_get_the_benchmarks_figure_for_cars(tmp_path):
    def clean_ap(name):
        dataset = lidar.open_dataset(write_toy_kitti(tmp_path / name, name=name))
        return lidar.audit(dataset, perfect(), []).rows[0].ap

    assert clean_ap("Vehicle") == clean_ap("Car") > 0


def test_the_margins_of_a_users_own_search_are_reported(dataset, monkeypatch):
    @dataclass(frozen=True)
    class Own(QueryAttack):
        name: str

        def plan(self, scenes, probe, rules):
            counts = [len(scene.objects) for scene in scenes]
            return [Plan(np.full((count, 3), 1.2), np.tile([np.inf, 0.2], (count, 1))) for count in counts]

    monkeypatch.setitem(parsing.KINDS, "own", lambda name, values, protocol: Own(name))
    [row] = lidar.audit(dataset, rigid(), ["own:0.2"]).results.select(attack="own:0.2")
    assert (row.margins.sigmas, row.margins.growth) == ([0, 0.2], [0, 100])
