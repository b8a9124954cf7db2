import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from askance import camera
from askance.errors import InputError
from askance.report.camera import save_audit
from tests.support import camera as toy

STILLS = [toy.scene(seed, cars=seed % 3) for seed in range(30)]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def on_stills():
    frames = [camera.Frame(f"{MARKUP}{n}", image) for n, image in enumerate(STILLS)]
    return camera.audit(frames, toy.NETWORK, steps=8, false_alarms=5)


@pytest.fixture(scope="module")
def on_video():
    frames = [
        camera.Frame(n, image, "drive", n > 0, n / 25) for n, image in enumerate(toy.drive(32, seed=200))
    ]
    monitors = ["default", "bit8+wap"]
    return camera.audit(frames, toy.NETWORK, ["cw"], monitors=monitors, calibrate_on=STILLS, false_alarms=5)


def test_the_table_has_every_attack_and_monitor_and_counts_only_successes(on_stills):
    results = on_stills.results
    assert len(results.rows) == 4 * 12 + 2
    row = results.row("cw", "default")
    assert (row.attack_success, row.positives, row.negatives, row.auc, row.tpr) == (100, 20, 30, 100, 100)
    assert row.accuracy > 95 > row.accuracy_ci[0]
    assert results.row("brightness", "default").negatives == 50
    assert [s.successes for s in results.attacks] == [
        results.row(s.attack, "paper").positives for s in results.attacks
    ]


def test_the_saved_tables_give_the_same_figures(on_stills, tmp_path):
    save_audit(on_stills, tmp_path)
    assert camera.AuditResults.load(tmp_path / "results.json") == on_stills.results
    rows = pq.read_table(tmp_path / "frames.parquet").to_pylist()
    clean = [row["bit5+wap"] for row in rows if row["image"] == "clean"]
    won = [row["bit5+wap"] for row in rows if row["attack"] == "pgd" and row["succeeded"]]
    pairs = [(positive > negative) + (positive == negative) / 2 for positive in won for negative in clean]
    assert on_stills.results.row("pgd", "bit5+wap").auc == pytest.approx(100 * sum(pairs) / len(pairs))


def test_bursts_are_timed_under_both_rules(on_video):
    rows = {(row.monitor, row.rule): row for row in on_video.results.bursts}
    for rule, delay in (("2of3", 2), ("3of3", 3)):
        row = rows["default", rule]
        assert (row.bursts, row.caught_by_third_frame, row.mean_delay_frames, row.false_alarms) == (
            5,
            100,
            delay,
            0,
        )
        assert row.false_alarms_per_hour_bound == pytest.approx(2.996 * 3600 / 1.24, rel=1e-3)
    # Eight bits change nothing, so that monitor is blind.
    assert (rows["bit8+wap", "2of3"].caught, rows["bit8+wap", "2of3"].accuracy) == (0, 50)


def test_three_frames_drop_a_track_unless_the_monitor_guards_it(on_video):
    figures = [
        (row.monitor, row.tracks, row.lost_in_burst, row.median_frames_to_lose)
        for row in on_video.results.tracks
    ]
    assert figures == [(None, 5, 100, 3), ("default", 5, 0, None)]


def test_a_burst_gives_a_real_monitor_the_alarm_and_tracks_that_the_audit_reports():
    clean, check = toy.drive(10, seed=200), "python:tests.support.camera_attacks:CheckerboardCheck"
    frames = [camera.Frame(n, image, "drive", n > 0, n / 25) for n, image in enumerate(clean)]
    options = {"false_alarms": 5, "rule": "2of4"}
    attack = "python:tests.support.camera_attacks:Checkerboard"
    results = camera.audit(
        frames, toy.MODEL, [attack], monitors=[check], calibrate_on=STILLS, **options
    ).results
    monitor = camera.calibrate(STILLS, toy.MODEL, recipe=check, **options)
    verdicts = [monitor.update(image) for image in [*clean[:5], *map(toy.hidden, clean[5:])]]
    assert verdicts[0].checks[0].threshold == results.rows[0].threshold
    assert [own.alarm for own in verdicts[5:]].index(True) + 1 == results.bursts[0].mean_delay_frames == 2
    assert verdicts[-1].tracks.ids.tolist() == verdicts[4].tracks.ids.tolist() == [1, 2]
    assert [row.lost_in_burst for row in results.tracks] == [100, 0]


def test_the_pages_draw_offline_and_keep_users_text_as_text(on_stills, on_video, tmp_path, open_page):
    page = open_page(save_audit(on_stills, tmp_path / "stills"))
    assert "default monitor catches" in page.inner_text("h1")
    assert MARKUP in page.inner_text("main")
    assert page.locator(".chart").count() == 1 + 2 * len({curve.attack for curve in on_stills.results.curves})
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)")[:4] == [560] * 4
    assert "most outlast the attack" in open_page(save_audit(on_video, tmp_path / "video")).inner_text(
        "#tracks"
    )


def test_too_little_data_is_said_and_nothing_to_attack_is_no_crash(tmp_path):
    result = camera.audit(STILLS[:9:3], toy.ToyDetector())
    assert {(row.positives, row.accuracy, row.attack_success) for row in result.results.rows} == {
        (0, None, None)
    }
    for words in ("no gradients", "budget of 33.3%", "nothing to attack"):
        assert words in " ".join(result.results.notes)
    save_audit(result, tmp_path / "empty")
    save_audit(camera.audit(STILLS[1:2], toy.ToyDetector()), tmp_path / "one")


def test_workers_give_the_same_results():
    def results(**options):
        audit = camera.audit(STILLS[:10], toy.MODEL, ["noise"], monitors=["default"], cache=False, **options)
        return audit.results, audit.outcomes.table()

    assert results(workers=2) == results()


def test_the_samples_open_and_a_newer_one_is_refused(tmp_path):
    from askance.camera.attacks.export import Manifest
    from askance.io.documents import read_versioned

    samples = Path(__file__).parents[2] / "samples"
    for version in (1, 2):
        path = samples / f"camera-attack-v{version}.json"
        manifest = read_versioned(path, Manifest)
        assert manifest.summary.model_dump(mode="json") == json.loads(path.read_text())["summary"]
        assert (manifest.summary.successes, manifest.model.min_score, manifest.seed) == (1, 0.5, 0)
        path = samples / f"camera-audit-v{version}.json"
        results, stored = camera.AuditResults.load(path), json.loads(path.read_text())
        assert (results.row("cw", "default").tpr, results.format_version) == (100, 2)
        loaded = results.model_dump(mode="json")
        for key in ("attacks", "bursts", "tracks", "curves", "notes"):
            assert loaded[key] == stored[key]
        assert results.provenance.model.name == toy.NETWORK
    newer = json.loads((samples / "camera-audit-v1.json").read_text()) | {"format_version": 3}
    (tmp_path / "results.json").write_text(json.dumps(newer))
    with pytest.raises(InputError, match="upgrade Askance"):
        camera.AuditResults.load(tmp_path / "results.json")


def test_what_a_fickle_detector_loses_by_itself_stands_beside_the_attack(on_stills):
    rng = np.random.default_rng(0)

    def fickle(images):
        return [([[0, 0, 9, 9]], [rng.random()], ["car"]) for _ in images]

    results = camera.audit(STILLS, fickle, ["brightness"], monitors=["paper"], cache=False).results
    row = results.rows[0]
    assert 10 < row.unattacked_success_ci[0] < 50 < row.unattacked_success_ci[1]
    assert "answers vary" in " ".join(results.notes)
    assert {row.unattacked_success for row in on_stills.results.rows} == {0}


def test_copies_and_blank_frames_do_not_pass_for_clean_driving():
    frames = [*STILLS[:5] * 20, np.zeros_like(STILLS[0])]
    results = camera.audit(frames, toy.ToyDetector(), ["noise"], monitors=["paper"]).results
    assert (results.provenance.units, results.thresholds.false_alarms) == (5, 20)
    assert "96 blank, frozen or repeated" in results.notes[0]


def test_audited_frames_have_no_say_in_their_threshold():
    def threshold(clean):
        options = {"monitors": ["jpeg60+soft"], "calibrate_on": clean, "false_alarms": 50}
        return camera.audit(STILLS[:20], toy.ToyDetector(), ["noise"], **options).results.rows[0].threshold

    assert threshold(STILLS) == threshold(STILLS[20:])
    with pytest.raises(InputError, match="or audited frames were left out"):
        threshold(STILLS[:20])


def test_an_attack_on_a_class_that_is_not_watched_is_pointed_out():
    result = camera.audit(STILLS[1:2], toy.ToyDetector(), ["noise"], monitors=["paper"], classes=["person"])
    assert "do not watch the class 'car'" in result.results.notes[0]


def test_a_file_name_that_is_not_utf8_is_saved(tmp_path):
    folder = toy.write_images(tmp_path / "stra\udcdfe", STILLS[1:2])
    (folder / "frame0.png").rename(folder / "\udcfc.png")
    save_audit(camera.audit(folder, toy.ToyDetector(), ["noise"], monitors=["paper"]), tmp_path / "out")
    assert pq.read_table(tmp_path / "out/frames.parquet")["frame"][0].as_py() == "\\udcfc.png"
