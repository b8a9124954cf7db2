import json
from dataclasses import replace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.lidar.auditing.gates import Gates
from askance.lidar.auditing.results import Resampled
from askance.lidar.harm.criteria import Criteria
from tests.support.toy_detector import perfect, rigid, write_toy_kitti

ATTACKS = ["blind:0.1", "blind:0.2"]


@pytest.fixture(scope="module")
def good(dataset):
    return lidar.audit(dataset, perfect(), ATTACKS, scaling="paper")


@pytest.fixture(scope="module")
def bad(dataset):
    return lidar.audit(dataset, rigid(), ATTACKS, scaling="paper")


@pytest.mark.parametrize(
    ("gate", "fails"), [("blind:+0.20=50", True), ("car/blind:0.1=100", False), ("clean=99", False)]
)
def test_a_floor_on_recall(bad, gate, fails):
    assert bool(lidar.RecallFloor.parse(gate).failures(bad.results)) == fails


@pytest.mark.parametrize("gate", ["blind:0.2", "blind:0.2=150", "=5", "Bus/blind:0.2=5", "blind:0.3=5"])
def test_a_floor_that_could_never_fail_is_refused(bad, gate):
    with pytest.raises(InputError):
        lidar.RecallFloor.parse(gate).failures(bad.results)


def test_only_a_drop_fails_the_baseline(good, bad):
    # At 10% a rigid box still finds each car, but its near face can be over 0.2 m too far.
    slight, failure = lidar.regressions(bad, good)
    assert "blind:0.1: hazard rose from 0.0" in slight
    assert "blind:0.2: recall fell from 100.0 to 0.0" in failure
    assert lidar.regressions(good, bad) == lidar.regressions(good, good) == []


def test_a_loss_in_one_drive_is_not_significant(dataset, good):
    unlucky = dataset.scene("000000").points[0, 1]

    def loses_one_frame(clouds):
        return [
            lidar.Detections.empty() if np.isclose(c[0, 1], unlucky) else perfect().detect(c) for c in clouds
        ]

    audit = lidar.audit(dataset, loses_one_frame, ATTACKS, scaling="paper")
    assert audit.rows[0].recall == 87.5
    assert lidar.regressions(audit, good) == []


def test_a_collapse_is_significant_even_in_four_drives(tmp_path):
    dataset = lidar.open_dataset(write_toy_kitti(tmp_path / "kitti", frames=8, drives=4))
    good, bad = (
        lidar.audit(dataset, detector, ATTACKS, scaling="paper") for detector in (perfect(), rigid())
    )
    assert "recall fell" in lidar.regressions(bad, good)[-1]


def test_nothing_drops_out_of_the_comparison_unseen(tmp_path):
    root = write_toy_kitti(tmp_path / "kitti")
    label = root / "training/label_2/000000.txt"
    label.write_text(label.read_text().replace("Car", "Cyclist", 1))
    dataset, cars_only = lidar.open_dataset(root), perfect()
    cars_only.classes = ["Car"]
    baseline = lidar.audit(dataset, {"a": perfect(), "b": perfect()}, ATTACKS)
    narrower = lidar.audit(dataset, {"a": cars_only}, ATTACKS)
    assert lidar.regressions(narrower, baseline) == ["a is no longer scored on Cyclist, as the baseline was"]
    assert lidar.regressions(narrower, baseline, classes=["car"]) == []
    with pytest.raises(InputError, match="no model called c"):
        lidar.regressions(lidar.audit(dataset, {"a": perfect(), "c": rigid()}, ATTACKS), baseline)
    with pytest.raises(InputError, match="none of the baseline's attacks"):
        lidar.regressions(lidar.audit(dataset, {"a": perfect()}, ["blind:0.3"]), baseline)


def test_a_baseline_of_other_frames_or_settings_is_refused(dataset, good):
    with pytest.raises(InputError, match="other Car objects"):
        lidar.regressions(
            lidar.audit(lidar.open_dataset(dataset.root, limit=4), perfect(), ATTACKS, scaling="paper"), good
        )
    with pytest.raises(InputError, match="--scaling paper"):
        lidar.regressions(lidar.audit(dataset, perfect(), []), good)
    with pytest.raises(InputError, match=r"--zone 40.0, not 30.0; --iou Car=0.7, not Car=0.5"):
        lidar.regressions(
            lidar.audit(dataset, perfect(), [], scaling="paper", criteria=Criteria(0.5, 30)), good
        )


def changed(fault):
    """The perfect detector, with `fault` applied to each frame's boxes and scores."""

    def detect(clouds):
        answers = (fault(found.boxes.copy(), found.scores.copy()) for found in perfect()(clouds))
        return [lidar.Detections.checked(boxes, scores, ["Car"] * len(boxes)) for boxes, scores in answers]

    return detect


def with_box(x_m, y_m, score):
    return lambda boxes, scores: ([*boxes, [x_m, y_m, -0.95, 4, 1.8, 1.5, 0]], [*scores, score])


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        (with_box(8, 0, 0.8), "clean: phantoms_per_frame rose from 0.00 to 1.00 (p = 0.004)"),
        (with_box(8, 0, 0.3), "clean: faint_phantoms_per_frame rose from 0.00 to 1.00 (p = 0.004)"),
        (lambda b, s: (b + np.pi * np.eye(7)[6], s), "clean: reversed rose from 0.0 to 100.0 (p = 0.004)"),
        (lambda b, s: (b + 0.3 * np.eye(7)[0], s), "clean: hazard rose from 0.0 to 100.0 (p = 0.004)"),
        # Beyond the zone it is no phantom, but it outranks the three cars: precision is 3/4.
        (with_box(41, 10, 1.0), "clean: ap fell from 57.5 to 43.1 (p = 0.004)"),
    ],
)
def test_harm_that_leaves_recall_alone_fails_the_baseline(dataset, good, fault, failure):
    """Each of the eight frames is worse, so p is 1/256."""
    clean_only = good.results.model_copy(update={"rows": good.results.select(attack="clean")})
    [found] = lidar.regressions(lidar.audit(dataset, changed(fault), [], scaling="paper"), clean_only)
    assert found.endswith(failure)


def test_gains_further_away_do_not_hide_new_hazards_close_by(tmp_path):
    # Seen from 3 m further on, each frame's first car is within 15 m, and its second is not.
    dataset = lidar.open_dataset(write_toy_kitti(tmp_path / "kitti", frames=8), origin=(3, 0, 0))
    near_sighted, far_sighted = (
        lidar.audit(dataset, changed(lambda b, s, kept=kept: (b[kept], s[kept])), []) for kept in ([0], [1])
    )
    assert near_sighted.rows[0].hazard == far_sighted.rows[0].hazard
    [failure] = lidar.regressions(far_sighted, near_sighted)
    assert "clean: hazard within 15 m rose from 0.0 to 100.0" in failure


def test_three_objects_cannot_pass_a_baseline(dataset):
    audit = lidar.audit(lidar.open_dataset(dataset.root, limit=1), perfect(), [])
    [failure] = lidar.regressions(audit, audit)
    assert "too few objects" in failure


def test_one_tracked_car_in_many_frames_passes_no_gate(dataset, good, tmp_path):
    good.write_tables(tmp_path)
    gates = Gates.parse(["clean hazard<=50", "clean recall>=50"], tmp_path, dataset, [])
    assert gates.judged(good, None).results.verdict.passed
    results = good.results.model_copy(update={"resampled": Resampled(unit="track", count=1)})
    tracked = replace(good, results=results, units={key: 0 * units for key, units in good.units.items()})
    judged = gates.judged(tracked, None).results.verdict.gates
    assert ["too few" in gate.failures[0] for gate in judged] == [True] * 3


def test_one_drive_with_a_few_tracks_can_pass(dataset, good, tmp_path):
    good.write_tables(tmp_path)
    results = good.results.model_copy(update={"resampled": Resampled(unit="track", count=8)})
    gates = Gates.parse(["clean hazard<=50"], tmp_path, dataset, [])
    assert gates.judged(replace(good, results=results), None).results.verdict.passed


def test_a_jump_in_the_drive_that_holds_most_objects_fails_the_baseline(tmp_path):
    dataset = lidar.open_dataset(write_toy_kitti(tmp_path / "kitti", frames=20))
    drives, blind = (
        np.maximum(np.arange(20) - 12, 0),
        {dataset.scene(i).points[0, 1] for i in dataset.frame_ids[:10]},
    )

    def by_drive(detector):
        audit = lidar.audit(dataset, detector, [], check=False)
        results = audit.results.model_copy(update={"resampled": Resampled(unit="drive", count=8)})
        units = {key: drives[frames] for key, frames in audit.frames.items()}
        return replace(audit, results=results, units=units, frame_units=drives)

    def flickering(clouds):
        return [lidar.Detections.empty() if c[0, 1] in blind else perfect().detect(c) for c in clouds]

    [failure] = lidar.regressions(by_drive(flickering), by_drive(perfect()))
    assert "hazard rose from 0.0 to 50.0 (a jump; by frame" in failure


def test_blindness_to_a_rare_class_fails_the_baseline(tmp_path):
    root = write_toy_kitti(tmp_path / "kitti")
    for label in sorted((root / "training/label_2").iterdir())[:4]:
        label.write_text(label.read_text().replace("Car", "Cyclist", 1))

    def also_as_cyclists(clouds):
        return [
            lidar.Detections.joined([found, replace(found, labels=np.full(len(found), "Cyclist"))])
            for found in perfect()(clouds)
        ]

    dataset = lidar.open_dataset(root)
    before, now = (lidar.audit(dataset, each, []) for each in (also_as_cyclists, changed(lambda *same: same)))
    [failure] = lidar.regressions(now, before)
    assert failure.endswith("Cyclist, clean: recall fell from 100.0 to 0.0 (blind to the class)")


def test_a_short_stated_range_or_faint_phantoms_do_not_pass_unseen(dataset):
    detector = changed(with_box(8, 0, 0.3))
    # Of each frame's two cars in the zone, one is further than this.
    detector.bounds_m = (0, -40, -3, 18, 40, 1)
    require = ["clean hazard<=40", "clean phantoms_per_frame<=0"]
    audit = lidar.audit(dataset, detector, [], require=require)
    hazards, phantoms = audit.results.verdict.gates
    assert audit.rows[0].hazard == 0
    assert hazards.failures[0].endswith("beyond its range as vanished: hazard 50.0 is over 40")
    assert "1.00 more a frame score under 0.5" in phantoms.notes[0]


def test_a_version_1_baseline_gates_recall_and_says_what_it_lacks(dataset, good, tmp_path):
    stored = good.results.model_dump(mode="json")
    stored["format_version"] = 1
    stored["thresholds"] = {key: stored["thresholds"][key] for key in ("iou", "min_score", "holding_percent")}
    later = {name for name, field in type(good.rows[0]).model_fields.items() if not field.is_required()}
    stored["rows"] = [{key: row[key] for key in row.keys() - later} for row in stored["rows"]]
    (tmp_path / "results.json").write_text(json.dumps(stored))
    detectors = {"phantoms": changed(with_box(8, 0, 0.8)), "rigid": rigid()}
    [gate] = lidar.audit(dataset, detectors, scaling="paper", baseline=tmp_path).results.verdict.gates
    [failure] = gate.failures
    assert failure.startswith("rigid, Car, blind:0.2: recall fell from 100.0 to 0.0")
    assert "ap fell from 57.5 to 0.0" in failure
    assert "not hazards, phantoms or headings" in gate.notes[1]


@pytest.fixture(scope="module")
def two_models(dataset):
    gates = ["good/blind:0.2 hazard<=5", "bad/car/blind:0.2 hazard<=5", "clean phantoms_per_frame<=1"]
    gates += ["clean hazard_ci<=5", "clean longest_miss_frames<=3", "nobody/clean recall>=1"]
    return lidar.audit(
        dataset, {"good": perfect(), "bad": rigid()}, [], scaling="paper", require=gates
    ).results


def test_a_requirement_judges_the_model_that_it_names_and_never_passes_unjudged(two_models):
    good, bad, few_frames, wide, no_tracks, nobody = two_models.verdict.gates
    assert good.passed
    assert good.notes[0].startswith("good, Car, blind:0.2: hazard is 0.0 (95% interval 0.0 to ")
    assert bad.failures == ["bad, Car, blind:0.2: hazard 100.0 is over 5"]
    assert "too few frames" in few_frames.failures[0]
    assert "hazard_ci" in wide.failures[0]
    assert not no_tracks.passed
    assert "it scored Car with good, bad" in nobody.error


def test_two_models_are_compared_object_by_object(two_models):
    clean, grown = two_models.comparisons
    assert (grown.model, grown.other, grown.attack) == ("bad", "good", "blind:0.2")
    recall, hazard = grown.figures["recall"], grown.figures["hazard"]
    # Each of the eight frames has three cars, two of them within 40 m.
    assert (recall.difference, recall.won, recall.lost) == (-100, 0, 24)
    assert (hazard.other, hazard.value, hazard.won, hazard.lost) == (0, 100, 0, 16)
    assert recall.difference_ci[1] < 0 < hazard.difference_ci[0]
    low, high = clean.figures["recall"].difference_ci
    assert low < clean.figures["recall"].difference == 0 < high
    # Each model's AP varies with the frames drawn, but in pairs the same boxes differ by nothing.
    assert clean.figures["ap"].difference_ci == (0, 0)
    assert grown.figures["ap"].difference == pytest.approx(-57.5)
    assert grown.figures["ap"].difference_ci[1] < 0


def test_repair_shows_the_plain_model_and_gates_the_repaired_one(dataset, good, tmp_path):
    good.write_tables(tmp_path)
    gates = {"require": "blind:0.2 recall>=101", "baseline": tmp_path}
    results = lidar.audit(
        dataset, {"m": rigid()}, ["blind:0.2"], scaling="paper", repair=True, **gates
    ).results
    assert [row.model for row in results.rows] == ["m + repair"] * 2 + ["m"] * 2
    assert {text.partition(",")[0] for gate in results.verdict.gates for text in gate.failures} == {
        "m + repair"
    }
    repaired, plain = results.select(attack="blind:0.2")
    assert results.comparisons[1].figures["recall"].difference == pytest.approx(
        repaired.recall - plain.recall
    )
    assert lidar.regressions(good, results) == []


@pytest.mark.parametrize("attack", ["python:absent:load", "blind:0.2+python:absent:load"])
def test_a_baseline_never_chooses_code_to_run(dataset, good, tmp_path, attack):
    (tmp_path / "results.json").write_text(good.results.model_dump_json().replace("blind:0.2", attack))
    with pytest.raises(InputError, match="run only if you name it"):
        lidar.audit(dataset, perfect(), scaling="paper", baseline=tmp_path)
