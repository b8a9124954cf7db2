import json
import shlex
from dataclasses import replace
from types import SimpleNamespace

import pytest

from askance import camera
from askance.camera.auditing.gates import Gates
from askance.camera.auditing.results import BurstRow
from tests.support import camera as toy

ATTACK = "python:tests.support.camera_attacks:Checkerboard"
CHECK = "python:tests.support.camera_attacks:CheckerboardCheck"


@pytest.fixture
def audit(run_cli, tmp_path):
    images = toy.write_images(tmp_path / "images", [toy.scene(seed) for seed in range(12)])

    def run(*requirements, options=("--check", CHECK, "--false-alarms", "10")):
        gates = [word for text in requirements for word in ("--require", text)]
        arguments = "--model", toy.MODEL, "--attack", ATTACK, "--out", tmp_path / "out", "--json"
        return run_cli("camera", "audit", images, *arguments, *options, *gates)

    return run


def test_without_gates_there_is_no_verdict(audit):
    result = audit()
    assert (result.status, json.loads(result.out)["verdict"]) == (0, {"passed": None, "gates": []})


def test_gates_that_hold_pass_and_run_their_own_attacks(audit):
    # The brightness baseline has no threshold, and must not fail a gate on the monitors.
    result = audit(f"{ATTACK} tpr>=100", f"Car/{ATTACK} attack_success>=100", "brightness fpr<=20")
    assert result.status == 0, result.err
    assert result.err.count("Gate passed") == 3
    assert [own["attack"] for own in json.loads(result.out)["attacks"]] == [ATTACK, "brightness"]


def test_a_broken_gate_exits_1_and_the_audit_is_kept(audit, tmp_path):
    monitors = "--recipe", "default", "--recipe", "bit8+wap"
    gates = f"{ATTACK} attack_success<=20", f"{ATTACK} auc>=90", f"default/{ATTACK} auc>=90"
    assert audit(*gates, options=monitors).status == 1
    verdict = json.loads((tmp_path / "out/results.json").read_text())["verdict"]
    assert verdict["passed"] is False
    assert [gate["failures"] for gate in verdict["gates"]] == [
        [f"{ATTACK}: attack_success 100.0 is over 20"],
        [f"{ATTACK}, bit8+wap: auc 50.0 is under 90"],
        [],
    ]
    assert "Did not pass" in (tmp_path / "out/report.html").read_text()


def test_the_share_caught_at_a_looser_budget_than_was_asked_for_passes_no_gate(audit):
    result = audit(f"{ATTACK} tpr>=90", options=("--check", CHECK))
    assert (result.status, json.loads(result.out)["rows"][0]["tpr"]) == (1, 100)
    assert "too few clean frames to judge tpr at 1% false alarms (they support 8.3%)" in result.err


@pytest.mark.parametrize("options", [("--limit", "9"), ("--goal", "hide:person")])
def test_a_gate_over_too_few_frames_fails(audit, options):
    result = audit(f"{ATTACK} attack_success<=100", options=("--recipe", "paper", *options))
    assert result.status == 1
    assert "too few attacked frames" in result.err


@pytest.mark.parametrize(
    "gate", ["noise recall>=5", "fgsm tpr>=5", "paper/noise tpr>=5", "cw tpr>=5", "noise"]
)
def test_a_gate_that_cannot_apply_is_refused_before_the_work(audit, tmp_path, monkeypatch, gate):
    monkeypatch.setattr(toy.ToyDetector, "__call__", lambda *_: pytest.fail("the detector ran"))
    assert audit(gate).status == 2
    assert not (tmp_path / "out").exists()


def test_gates_from_a_file_reach_ci_and_the_rerun_command(audit, run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"check": [CHECK], "false-alarms": 10, "fps": 0, "require": [f"{ATTACK} tpr_ci>=99"]}
    (tmp_path / "gate.json").write_text(json.dumps(settings, indent=1))
    first = audit(options=("--config", "gate.json"))
    assert first.status == 1
    assert "tpr_ci 73.5 is under 99" in (tmp_path / "out/junit.xml").read_text()
    assert "tpr_ci 73.5 is under 99" in (tmp_path / "out/summary.md").read_text()
    again = run_cli(*shlex.split(json.loads(first.out)["provenance"]["command"])[1:], "--json")
    assert (again.status, json.loads(again.out)) == (1, json.loads(first.out))


@pytest.mark.parametrize(("seconds", "passed"), [(1.2, False), (400, True)])
def test_a_rate_an_hour_needs_enough_video(seconds, passed):
    bursts = [BurstRow(attack="pgd", monitor="default", rule="3of3", bursts=5, false_alarms_per_hour=0)]
    provenance = SimpleNamespace(recipes={"default": ""}, frames=30, seconds_of_video=seconds)
    gates = Gates.parse(["yolo/pgd false_alarms_per_hour<=10"], "/models/yolo.weights")
    assert gates.judge(SimpleNamespace(rows=[], bursts=bursts, provenance=provenance), 1).passed == passed


def test_the_address_of_a_stream_is_not_recorded(audit, tmp_path, monkeypatch):
    opened = camera.open_source
    monkeypatch.setattr(
        camera, "open_source", lambda *given, **more: replace(opened(*given, **more), live=True)
    )
    run = audit(options=("--check", CHECK, "--limit", "3"))
    assert json.loads(run.out)["provenance"]["command"] is None
