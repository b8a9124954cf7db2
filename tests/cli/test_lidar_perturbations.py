"""Perturbations that are not scales, through every LiDAR command."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from askance import lidar
from askance.errors import InputError
from askance.lidar.attacks import Plan, QueryAttack, SizeAttack, parse_attack
from askance.lidar.harm.criteria import Criteria
from askance.lidar.perturbations.scaling import Scaling
from askance.report.lidar import audit_page
from askance.report.lidar_findings import first_screen
from tests.support import perturbations
from tests.support.toy_detector import perfect, rigid, write_toy_kitti

PERFECT = "python:tests.support.toy_detector:perfect"
# A path, so that the attack's name holds slashes as well as colons.
MIXED, SEARCH = (f"python:{perturbations.__file__}:{name}" for name in ("mixed", "LeastFog"))


def main_text(page):
    return page.partition("<main>")[2].partition("</main>")[0]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_toy_kitti(tmp_path_factory.mktemp("data") / "kitti", frames=8, drives=8)


@pytest.fixture
def register(monkeypatch):
    def add(registry, name, entry):
        monkeypatch.setitem(registry, name, None)
        del registry[name]
        registry.register(name, entry)

    return add


@pytest.fixture
def audit(run_cli, data, tmp_path):
    return lambda out, *options, data=data: run_cli("lidar", "audit", data, *options, "--out", tmp_path / out)


def test_an_audit_with_a_perturbation_and_a_search(audit, tmp_path, open_page):
    run = audit(
        "out",
        "--model",
        PERFECT,
        "--attack",
        MIXED,
        "--attack",
        SEARCH,
        "--attack",
        "blind:0.2",
        "--zone",
        60,
    )
    assert f"finds 100% of the Car objects, and 67% under {MIXED}." in run.out
    results = lidar.AuditResults.load(tmp_path / "out")
    for row, queries in zip(results.rows[1:3], (0, 3), strict=True):
        assert (row.recall, row.vanished, row.mis_sized) == pytest.approx((200 / 3, 100 / 3, 0))
        assert [band.recall for band in row.by_range] == [100, 100, 0]
        assert (row.sigma, row.mean_abs_sigma, row.asr_per_sigma, row.realised_phi) == (None,) * 4
        assert (row.size_counts, row.queries_per_frame) == (None, queries)
    table = pq.read_table(tmp_path / "out/objects.parquet").to_pandas()
    clean, moved = (table[table.attack == name] for name in ("clean", MIXED))
    np.testing.assert_allclose(moved.x_m.to_numpy() - clean.x_m.to_numpy(), 1, atol=1e-5)
    assert moved[["scale_length", "abs_sigma"]].isna().all(axis=None)
    page = open_page(tmp_path / "out/report.html")
    assert page.locator(".case h3").count() == page.locator(".case .lost").count() == 1
    assert "×" not in page.inner_text(".case h3")
    assert "nan" not in page.inner_text("main").lower().split()


def test_the_recorded_command_gives_the_same_on_workers(audit, run_cli, tmp_path, monkeypatch):
    first = json.loads(audit("a", "--model", PERFECT, "--attack", MIXED, "--attack", SEARCH, "--json").out)
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    monkeypatch.chdir(tmp_path)
    _, *arguments = shlex.split(first["provenance"]["command"])
    assert json.loads(run_cli(*arguments, "--json", "--workers", 2).out) == first


def test_the_offline_route_gives_the_same_audit(audit, run_cli, data, tmp_path):
    attacked = tmp_path / "attacked"
    run = run_cli("lidar", "attack", data, "--attack", MIXED, "--out", attacked, "--json")
    assert json.loads(run.out)["classes"]["Car"] == {
        "objects": 24,
        "mean_abs_sigma": None,
        "realised_phi": None,
    }
    assert "sigma" not in run_cli("lidar", "attack", data, "--attack", MIXED, "--out", attacked).out
    dataset = lidar.open_dataset(data)
    written, expected = (
        lidar.open_dataset(attacked).scene("000003"),
        lidar.attack_scene(dataset, "000003", MIXED),
    )
    np.testing.assert_array_equal(written.points, expected.points)
    np.testing.assert_allclose(
        written.objects.boxes, dataset.objects("000003").boxes + perturbations.SHIFT, atol=1e-3
    )
    sets = {"clean": tmp_path / "clean", attacked: tmp_path / "found"}
    for root, out in zip((data, attacked), sets.values(), strict=True):
        run_cli("lidar", "detect", root, "--model", PERFECT, "--out", out)
    criteria = Criteria(zone_m=60)
    live = lidar.audit(dataset, perfect(), [MIXED], criteria=criteria)
    offline = lidar.audit_predictions(dataset, sets, criteria=criteria)
    assert live.rows[1].model_dump(exclude={"model"}) == offline.rows[1].model_dump(exclude={"model"})
    assert [case.pictures[1].covered for case in offline.cases] == [False]

    # The manifest is all that has to come back, and the code that it names is not run.
    shutil.rmtree(attacked / "training")
    manifest = attacked / "manifest.json"
    manifest.write_text(manifest.read_text().replace(MIXED, "python:absent.py:make"))
    run = audit("out", *(f"--predictions={name}={path}" for name, path in sets.items()), "--json")
    assert json.loads(run.out)["rows"][1]["recall"] == live.rows[1].recall


def test_a_baseline_does_not_choose_code_to_run(audit, tmp_path):
    audit("first", "--model", PERFECT, "--attack", MIXED)
    again = ["--model", PERFECT, "--baseline", tmp_path / "first"]
    refused = audit("second", *again)
    assert (refused.status, "only if you name it" in refused.err) == (2, True)
    gated = audit("second", *again, "--attack", MIXED, "--require", f"Car/{MIXED} vanished<=10", "--json")
    verdict = json.loads(gated.out)["verdict"]
    assert (gated.status, verdict["passed"], [gate["passed"] for gate in verdict["gates"]]) == (
        1,
        False,
        [False, True],
    )


def test_a_view_of_a_perturbation(run_cli, data, tmp_path):
    pytest.importorskip("rerun")
    run = run_cli("lidar", "view", data, "--attack", MIXED, "--model", PERFECT, "--out", tmp_path / "a.rrd")
    assert (run.status, (tmp_path / "a.rrd").is_file()) == (0, True)
    sides = lidar.view(lidar.open_dataset(data), None, MIXED, perfect(), out=tmp_path / "a.rrd")
    assert [side.missed.tolist() for side in sides] == [[False] * 3, [False, False, True]]


def test_registered_names_and_their_amounts(data, register):
    register(lidar.PERTURBATIONS, "hide", perturbations.hide_beyond)
    audit = lidar.audit(lidar.open_dataset(data), perfect(), ["Hide:23.0", "hide:37", "hide:23"])
    assert [(row.attack, round(row.recall)) for row in audit.rows[1:]] == [("hide:23", 33), ("hide:37", 67)]
    page = main_text(audit_page(audit))
    assert "finds 100% of the Car objects, and 33% under hide:23." in page
    assert not any(word in page for word in ("σ", "Object sizes", "Holds", "true size"))
    for text in ("hide", "hide:1,2", "hide:far", "hide:nan"):
        with pytest.raises(InputError, match="hide"):
            parse_attack(text)


def test_a_perturbation_that_resizes_gets_size_figures(data, register):
    register(
        lidar.PERTURBATIONS, "grow", lambda: lambda scene, rng: Scaling(np.full((3, 3), 1.2))(scene, rng)
    )
    _, grown, blind = lidar.audit(lidar.open_dataset(data), rigid(), ["grow", "blind:0.2"]).rows
    assert (grown.recall, grown.mean_abs_sigma) == pytest.approx((0, 0.2))
    assert grown.size_counts == blind.size_counts


def test_an_attack_may_take_a_path(data, register):
    class Like(SizeAttack):
        takes_text = True

        def __init__(self, name, values, protocol):
            self.name, self.size_m = name, lidar.open_dataset(values[0]).objects("000000").boxes[0, 3:6]

        def scales(self, objects, rules):
            return 1.5 * self.size_m / objects.boxes[:, 3:6]

    register(lidar.ATTACKS, "like", Like)
    scene = lidar.attack_scene(lidar.open_dataset(data), "000001", f"like:{data}")
    np.testing.assert_allclose(scene.objects.boxes[:, 3], 6)


def not_a_perturbation():
    return Plan(np.ones((1, 3)))


def broken():
    return lambda scene, rng: scene.points[10**6]


@pytest.mark.parametrize(
    ("factory", "message"),
    [("not_a_perturbation", "must return a function"), ("broken", "on frame 000000: it raised IndexError")],
)
def test_a_users_mistake_is_named_and_nothing_is_written(run_cli, data, tmp_path, factory, message):
    run = run_cli(
        "lidar", "attack", data, "--attack", f"python:{__name__}:{factory}", "--out", tmp_path / "out"
    )
    assert (run.status, message in run.err, (tmp_path / "out").exists()) == (2, True, False)


def test_without_labels_clean_recall_is_not_reported_or_gated(audit, data, tmp_path):
    bare = tmp_path / "bare"
    shutil.copytree(data / "training/velodyne", bare / "training/velodyne")
    shutil.copytree(data / "training/calib", bare / "training/calib")
    options = ["--model", PERFECT, "--attack", MIXED, "--attack", "blind:0.2"]
    run = audit("out", *options, data=bare)
    clean, mixed, _ = json.loads((tmp_path / "out/results.json").read_text())["rows"]
    assert (clean["recall"], clean["recall_ci"], clean["by_range"], round(mixed["recall"])) == (
        None,
        None,
        [],
        67,
    )
    assert "keeps 67% of its own 24 Car boxes" in run.out
    assert "recall" not in run.out.lower()
    page = main_text((tmp_path / "out/report.html").read_text("utf-8"))
    assert "<td>not measured</td>" in page
    assert "recall" not in page.partition('class="notice"')[0].lower()
    for gate in (["--fail-under", "clean=40"], ["--require", "clean recall>=40"]):
        refused = audit("gated", *options, *gate, data=bare)
        assert (refused.status, "needs labels" in refused.err) == (2, True)


def three_cars():
    """Finds the cars of one frame, and nothing in the others."""
    first = []

    def detect(clouds):
        first[:] = first or [clouds[0][0, 1]]
        return [
            perfect().detect(cloud if abs(cloud[0, 1] - first[0]) < 1e-6 else cloud[:0]) for cloud in clouds
        ]

    return detect


def test_a_detector_that_finds_a_few_cars_in_unlabelled_data_passes_no_gate(audit, data, tmp_path):
    bare = shutil.copytree(data, tmp_path / "bare", ignore=shutil.ignore_patterns("label_2"))
    options = ["--model", f"python:{__name__}:three_cars", "--attack", "blind:0.2,0,0"]
    run = audit("out", *options, "--fail-under", "blind:0.2,0,0=50", data=bare)
    assert (run.status, "too few objects to judge" in run.err) == (1, True)
    results = lidar.AuditResults.load(tmp_path / "out")
    assert results.verdict.gates[0].gate.endswith("against the detector's own boxes (there are no labels)")
    assert "against its own boxes: too few" in run.err
    assert (results.rows[1].objects, results.rows[1].recall, results.verdict.passed) == (3, 100, False)
    assert "Did not pass its gates" in (tmp_path / "out/report.html").read_text("utf-8")


def test_no_command_is_recorded_for_what_only_python_can_ask(data, register):
    dataset, model = lidar.open_dataset(data, limit=2), lidar.load_detector(PERFECT)
    register(lidar.PERTURBATIONS, "hide", perturbations.hide_beyond)

    def command(detectors, attacks):
        return lidar.audit(dataset, detectors, attacks).results.provenance.command

    assert f"--attack blind:0.2 --attack {MIXED}" in command(model, ["blind:0.2", MIXED])
    assert command(model, ["blind:0.2", "hide:23"]) is None
    assert command(model, []) is None
    assert command([model, replace(model, precision="bfloat16")], ["blind:0.2"]) is None


def test_a_command_that_found_a_registered_attack_is_recorded(audit, register):
    register(lidar.PERTURBATIONS, "hide", perturbations.hide_beyond)
    run = audit("out", "--model", PERFECT, "--attack", "hide:23", "--limit", 2, "--json")
    results = lidar.AuditResults.model_validate_json(run.out)
    for words in (f"--model {PERFECT}", "--attack hide:23", "--limit 2"):
        assert words in results.provenance.command
    more = first_screen(results).steps[0].command
    assert (more.count(results.provenance.data.root), "--limit" in more) == (1, False)


class Careless(QueryAttack):
    margins = None

    def plan(self, scenes, probe, rules):
        for scene in scenes:
            scene.points[:] = 0
        return [Plan(np.ones((3, 3)), self.margins)] * len(scenes)


class BadMargins(Careless):
    margins = np.ones(5)


def test_a_search_that_edits_its_scenes_does_not_harm_later_attacks(audit):
    attacks = ["--attack", f"python:{__name__}:Careless", "--attack", "blind:0.2"]
    run = audit("out", "--model", PERFECT, *attacks, "--limit", 2, "--json")
    assert [row["recall"] for row in json.loads(run.out)["rows"]] == [100, 100, 100]


def test_margins_of_the_wrong_shape_are_the_users_mistake(audit):
    run = audit("out", "--model", PERFECT, "--attack", f"python:{__name__}:BadMargins")
    assert (run.status, "on frame 000000: a Plan's margins" in run.err) == (2, True)
