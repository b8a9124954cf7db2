"""Toy cars are 4 m long, at about 16, 30 and 44 m. Grown by σ, one ends 2σ m before a rigid box."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from askance import lidar
from askance.lidar import Detections
from askance.report.lidar_findings import first_screen
from askance.report.lidar_words import percent, sentences
from tests.support.toy_detector import perfect, rigid, write_toy_kitti

RIGID = "python:tests.support.toy_detector:rigid"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "toy kitti"
    return lidar.open_dataset(write_toy_kitti(root, frames=8, drives=8))


def screen_of(dataset, detector, attacks, **settings):
    audit = lidar.audit(dataset, {"toy": detector}, attacks, scaling="paper", **settings)
    return first_screen(audit.results, audit.cases)


def claims(screen):
    return [finding.claim for finding in screen.findings]


def faulty(clouds):
    """Blind within 20 m, reverses the car at 30 m, and draws a phantom 8 m ahead."""
    answers = []
    for found in perfect()(clouds):
        boxes = found.boxes[found.boxes[:, 0] > 20] + np.array([0, 0, 0, 0, 0, 0, np.pi])
        boxes = np.vstack([boxes, [8, 0, -1, 4, 1.8, 1.5, 0]])
        answers.append(Detections.checked(boxes, [0.8] * len(boxes), ["Car"] * len(boxes)))
    return answers


def test_the_findings_follow_harm_and_not_recall(dataset):
    screen = screen_of(dataset, rigid(), ["blind:-0.3", "blind:0.05", "blind:0.15"])
    assert claims(screen) == [
        "When objects are 15% larger, toy places 100% of the Car objects within 40 m too far away, "
        "against 0% on clean scans."
    ]
    assert screen.findings[0].detail.startswith(
        "16 of 16: 0 with no box, and 16 with one over 0.2 m too far."
    )
    assert screen.context[0] == (
        "For toy, Car hazards are at most 0% at sizes from 30% smaller (only the edge of what was tested) "
        "to 5% larger; they reach 100% at 15% larger."
    )


def test_faults_on_clean_scans_are_findings_and_an_attack_that_adds_nothing_is_none(dataset):
    assert claims(screen_of(dataset, faulty, ["blind:0.1"], check=False)) == [
        "On clean scans, toy misses 50% of the Car objects within 40 m.",
        "On clean scans, toy draws 1.00 phantoms a frame within 40 m.",
        "On clean scans, toy reverses the heading of 50% of the Car objects within 40 m.",
    ]


def test_worst_cases_are_ranked_by_harm(tmp_path):
    dataset = lidar.open_dataset(write_toy_kitti(tmp_path / "kitti", frames=4, spread=0.02))
    cases = lidar.audit(dataset, faulty, ["blind:0.1"], check=False).cases
    kinds = [case.pictures[0].outcome and case.pictures[0].outcome.name for case in cases]
    assert kinds == ["VANISHED", "VANISHED", None, "REVERSED", "REVERSED"]
    assert {case.attack for case in cases} == {"clean"}
    nearest = sorted(np.hypot(*dataset.objects(frame).boxes[0, :2]) for frame in dataset.frame_ids)
    assert [case.range_m for case in cases[:3]] == pytest.approx([*nearest[:2], 8])


def test_a_search_is_quoted_by_the_objects_that_it_changed(dataset):
    def rigid_nearby(clouds):
        pairs = zip(rigid()(clouds), perfect()(clouds), strict=True)
        return [replace(b, boxes=np.where(b.boxes[:, :1] < 20, a.boxes, b.boxes)) for a, b in pairs]

    results = lidar.audit(dataset, {"toy": rigid_nearby}, ["model:0.2"], scaling="paper").results
    # A third of the cars are changed, by the 11.5% or 12% at which a rigid box falls under IoU 0.7.
    assert results.rows[1].mean_abs_sigma == pytest.approx(0.04, abs=0.003)
    assert "67% when the attacked objects are resized by 12% on average (model:0.2)" in sentences(results)[0]


@pytest.mark.parametrize(
    ("detector", "attacks", "ending"),
    [
        (
            rigid,
            ["blind:0.1", "blind:0.2"],
            "real size (only the edge of what was tested) to 11% larger.",
        ),
        (rigid, ["blind:-0.3", "blind:0.3"], "and 0% when objects are 30% smaller."),
        (
            perfect,
            ["blind:-0.3", "blind:0.3"],
            "30% larger (both ends are only the edge of what was tested).",
        ),
    ],
)
def test_a_range_claims_no_more_than_was_tested(dataset, detector, attacks, ending):
    assert screen_of(dataset, detector(), attacks).context[-1].endswith(ending)


def test_no_harm_seen_is_not_called_safe(dataset):
    [finding] = screen_of(dataset, perfect(), ["blind:0.2"]).findings
    assert finding.claim.startswith("No hazard, phantom")
    assert "With 16 Car objects, the true share of hazards could still be" in finding.detail
    assert "be 0" not in finding.detail


def test_too_few_objects(dataset):
    screen = screen_of(lidar.open_dataset(dataset.root, limit=2), rigid(), ["blind:0.3"])
    assert "Too few objects to judge" in screen.findings[0].detail
    assert screen.context[-1] == "Too few objects within 40 m to judge toy: 4 Car."
    assert [step.text.partition(":")[0] for step in screen.steps] == ["Audit more frames"]


def test_without_labels_nothing_is_said_of_clean_scans(dataset, tmp_path):
    shutil.copytree(dataset.root / "training/velodyne", tmp_path / "bare")
    bare = lidar.open_dataset(tmp_path / "bare", intensity_max=1)
    assert claims(screen_of(bare, rigid(), ["blind:0.3"])) == [
        "When objects are 30% larger, toy places 100% of its own Car boxes within 40 m too far away."
    ]
    assert claims(screen_of(bare, rigid(), [])) == [
        "Harm was not measured: the data has no labels, and no attack was run."
    ]


def test_results_of_version_1_claim_no_harm_figures():
    results = lidar.AuditResults.load(Path(__file__).parents[1] / "samples/lidar-audit-v1.json")
    assert claims(first_screen(results)) == [
        "Harm was not measured: these results are from an earlier release."
    ]


def test_the_next_steps_run(dataset, run_cli, tmp_path, monkeypatch):
    pytest.importorskip("rerun")
    monkeypatch.chdir(tmp_path)
    audit = lidar.audit(dataset, lidar.load_detector(RIGID), ["blind:0.3"])
    audit.write_tables(tmp_path)
    (tmp_path / "results.json").rename("baseline.json")
    repair, view, gate = (
        shlex.split(step.command)[1:] for step in first_screen(audit.results, audit.cases).steps
    )
    for command in (repair, [*view, "--out", "case.rrd"], gate):
        assert run_cli(*command).status == 0
    assert any(model.repaired for model in lidar.AuditResults.load("repaired").provenance.models)
    assert lidar.AuditResults.load("next").verdict.passed


def test_a_rate_is_never_rounded_to_none_or_all():
    assert [percent(rate) for rate in (0, 0.01, 0.4, 53.4, 99.99, 100)] == [
        "0%",
        "0.1%",
        "0.4%",
        "53%",
        "99.9%",
        "100%",
    ]
