"""Limits are worked out by hand, on rows whose changes from clean are stated."""

import shlex

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from askance import lidar
from askance.lidar import Detections
from askance.lidar.auditing.condition_findings import resilience
from askance.report.lidar import save_audit
from askance.report.lidar_findings import first_screen
from askance.report.lidar_limits import ap_sentence, limit_words
from askance.report.lidar_ranking import ranked_rows
from tests.support.toy_detector import perfect, rigid, write_toy_kitti


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return lidar.open_dataset(write_toy_kitti(tmp_path_factory.mktemp("data") / "kitti", frames=8, drives=8))


@pytest.fixture(scope="module")
def clean(dataset):
    """24 of 24 cars are found, so recall may fall by 10 points."""
    return lidar.audit(dataset, perfect(), []).rows[0].model_copy(update={"ap": 80, "ap_ci": (80, 80)})


def under(clean, attack, hazard=0, recall=0, phantoms=0, spread=0, ap=80):
    """`spread` is half the width of the interval of hazards."""
    changes = {"attack": attack, "ap": ap, "ap_ci": (ap, ap)}
    for name, change, half in (("hazard", hazard, spread), ("recall", recall, 0), ("phantoms", phantoms, 0)):
        changes |= {f"{name}_change": change, f"{name}_change_ci": (change - half, change + half)}
    return clean.model_copy(update=changes)


def said(clean, rows):
    [each] = resilience([clean, *(under(clean, name, **row) for name, row in rows.items())]).conditions
    return [" ".join(limit_words(each.condition, limit)[:2]) for limit in each.limits]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        # A third of the way from 1/300 to 1/100 is 1/180.
        (
            {"fog:100": {"hazard": 11}, "fog:300": {"hazard": 2}},
            ["holds down to about 180 m of visibility"],
        ),
        # Recall crosses at 0.75°, before hazards do at 0.9°.
        (
            {
                "pitch:0.5": {"recall": -5, "hazard": 1},
                "pitch:1": {"recall": -15, "hazard": 6},
                "pitch:-0.5": {},
                "pitch:-2": {"hazard": 5},
            },
            [
                "holds to about 0.75° of pitch",
                "holds to −2° of pitch (only the edge of what was tested)",
            ],
        ),
        # Halfway from 1/32 to 1/16 is 1/21.3.
        ({"beams:32": {}, "beams:16": {"recall": -20}}, ["holds down to about 22 beams"]),
        (
            {"intensity:0.75": {}, "intensity:0.25": {"hazard": 10}, "intensity:2": {"hazard": 6}},
            [
                "holds down to about 0.5 times the intensity",
                "fails already at 2 times the intensity",
            ],
        ),
        ({"spoof:50": {"phantoms": 0.8}, "spoof:200": {}}, ["fails already at 50 spoofed points"]),
        ({"rain:1": {}, "rain:100": {"hazard": 6}}, ["holds to 1 mm/h of rain"]),
        ({"rain:10": {"hazard": 6, "spread": 3}}, ["seems to fail already at 10 mm/h of rain"]),
        (
            {"rain:10": {"spread": 6}},
            ["seems to hold to 10 mm/h of rain (only the edge of what was tested)"],
        ),
        (
            {"rain:10": {"spread": 3}, "rain:20": {"hazard": 4, "spread": 3}},
            ["holds to about 15 mm/h of rain (probably to 20 mm/h of rain)"],
        ),
    ],
)
def test_limits_by_hand(clean, rows, expected):
    assert said(clean, rows) == expected


def test_few_objects_show_no_limit_but_may_show_a_failure(clean):
    few = clean.model_copy(update={"objects_judged": 9})
    assert said(few, {"fog:100": {}}) == ["cannot be judged at 100 m of visibility"]
    assert said(few, {"spoof:50": {"phantoms": 1}}) == ["fails already at 50 spoofed points"]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(-4, 12), st.integers(0, 6)), min_size=3, max_size=3))
def test_no_limit_passes_a_severity_that_failed(clean, hazards):
    tested = dict(zip((301, 107, 53), hazards, strict=True))
    rows = [under(clean, f"fog:{metres}", hazard, spread=half) for metres, (hazard, half) in tested.items()]
    [limit] = resilience([clean, *rows]).conditions[0].limits
    for amount, reach in ((limit.holds_to, 0), (limit.surely_holds_to, 1)):
        failed = [metres for metres, (hazard, half) in tested.items() if hazard + reach * half > 5]
        held = [metres for metres in tested if metres > max(failed, default=0)]
        assert max(failed, default=0) < amount <= min(held) if held else amount is None


def test_each_condition_counts_alike_in_the_ap_kept(clean):
    aps = {"fog:300": 70, "fog:100": 60, "fog:50": 20, "beams:16": 70, "blind:0.2": 0, "fog:50+beams:16": 0}
    found = resilience([clean, *(under(clean, name, ap=ap) for name, ap in aps.items())])
    assert [(each.condition, each.ap_kept) for each in found.conditions] == [("fog", 62.5), ("beams", 87.5)]
    assert ap_sentence(found).endswith(
        "keeps 75% of its clean Car AP: 60.0 of 80.0. It keeps least under fog: 62%, or 50.0."
    )
    assert resilience([clean.model_copy(update={"ap": 0}), under(clean, "fog:50")]).ap_kept is None


def ground_bound(clouds):
    """Misses cars that float 0.3 m over the usual ground, and draws a phantom if the road has sunk."""
    answers = []
    for cloud, found in zip(clouds, perfect()(clouds), strict=True):
        boxes = found.boxes[found.boxes[:, 2] < -0.65]
        boxes = np.vstack([boxes, *[[8, 0, -1, 4, 1.8, 1.5, 0]] * int(cloud[:, 2].min() < -2)])
        answers.append(Detections.checked(boxes, [0.8] * len(boxes), ["Car"] * len(boxes)))
    return answers


def test_a_page_of_conditions_alone(dataset, tmp_path, open_page):
    audit = lidar.audit(dataset, {"toy": ground_bound}, ["height:0.1", "height:0.5", "height:-0.5"])
    page = open_page(save_audit(audit, tmp_path / "out"))
    assert page.locator("#findings b").all_inner_texts() == [
        "With −0.5 m of height, toy misses 100% of the Car objects within 40 m, against 0% on clean scans.",
        "With +0.5 m of height, toy draws 1.00 phantoms a frame within 40 m, against 0.00 on clean scans.",
    ]
    assert page.locator(".chart").first.locator(".ytick").all_text_contents()[:2] == [
        "height:-0.5",
        "height:0.5",
    ]
    lines = page.locator("h3:text-is('Car, height') + .chart").evaluate(
        "chart => chart.data.filter(trace => trace.name == 'toy').map(trace => trace.y)"
    )
    assert lines == [[100, 0, 0, 0], [0, 0, 0, 1], [0, 100, 100, 100]]
    for text in (page.inner_text(".context"), (tmp_path / "out/summary.md").read_text("utf-8")):
        assert "toy fails already at −0.5 m of height. It seems to hold to +0.1 m of height." in text
        assert "too little data to be sure" in text
    assert not [heading for heading in page.locator("h2").all_inner_texts() if "size" in heading]
    assert page.locator(".case").first.locator("[aria-label$=side]").count() == 2
    assert lidar.AuditResults.load(tmp_path / "out").resilience == audit.results.resilience
    # Plotly alone would be 4.7 MB.
    assert (tmp_path / "out/report.html").stat().st_size < 2.5e6


def test_a_long_ranking_keeps_the_worst_of_each_attack(dataset):
    chains = ["blind:0.3+roll:0.1", "roll:0.1+blind:0.3"]
    attacks = [*(f"blind:{sigma / 100}" for sigma in (*range(-8, 0), *range(1, 10), 30)), "roll:0.1", *chains]
    results = lidar.audit(lidar.open_dataset(dataset.root, limit=2), {"toy": rigid()}, attacks).results
    ranked = [row.attack for row in ranked_rows(results, "toy", "Car")]
    assert (set(ranked[:3]), len(ranked)) == ({"blind:0.3", *chains}, 6)
    assert f"Under {chains[0]}, toy" in " ".join(each.claim for each in first_screen(results).findings)


@pytest.mark.parametrize("attack", ["dropout:1", "dropout:1+blind:0.1", "removal:45"])
def test_a_condition_is_never_sent_to_repair(dataset, attack, run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    audit = lidar.audit(dataset, lidar.load_detector("python:tests.support.toy_detector:rigid"), [attack])
    remedy, view, _ = first_screen(audit.results, audit.cases).steps
    assert attack in shlex.split(view.command)
    before, after = audit.cases[0].pictures
    assert (before.points_inside, after.points_inside) == (64, 0)
    if attack.startswith("removal"):
        assert (remedy.command, "second sensor" in remedy.text) == (None, True)
    else:
        assert shlex.split(remedy.command)[2:6] == ["harden", str(dataset.root), "--attack", attack]
        assert run_cli(*shlex.split(remedy.command)[1:], "--copies", 1, "--workers", 1).status == 0
