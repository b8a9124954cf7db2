import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from askance import lidar
from tests.support.toy_detector import rigid, write_toy_kitti

RIGID, PERFECT = (f"python:tests.support.toy_detector:{name}" for name in ("rigid", "perfect"))


def chatty():
    print("loading weights")
    subprocess.run([sys.executable, "-c", "print('from a native library')"], check=True)
    return rigid()


@pytest.fixture
def data(tmp_path):
    return write_toy_kitti(tmp_path / "my data", frames=8, drives=8)


def test_an_audit_prints_json_alone_and_writes_four_files(run_cli, data, tmp_path):
    model = "python:tests.cli.test_lidar:chatty"
    run = run_cli(
        "lidar", "audit", data, "--model", model, "--attack", "blind:0.2", "--out", tmp_path / "out", "--json"
    )
    document = json.loads(run.out)
    assert document == json.loads((tmp_path / "out/results.json").read_text())
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == [
        "objects.parquet",
        "report.html",
        "results.json",
        "summary.md",
    ]
    row = document["rows"][1]
    assert {"model", "objects", "mean_abs_sigma", "queries_per_frame", "recall_ci", "asr_ci"} <= row.keys()
    assert (run.status, row["class"], row["attack"], row["recall"], row["asr"]) == (
        0,
        "Car",
        "blind:0.2",
        0,
        100,
    )


def test_the_recorded_command_repeats_the_audit(run_cli, data, tmp_path, monkeypatch):
    options = [
        "--attack",
        "distribution:0.3",
        "--classes",
        "car",
        "--limit",
        5,
        "--seed",
        4,
        "--protocol",
        "paper",
    ]
    first = run_cli(
        "lidar",
        "audit",
        data,
        "--model",
        RIGID,
        "--model",
        PERFECT,
        *options,
        "--out",
        tmp_path / "a",
        "--json",
    )
    monkeypatch.chdir(tmp_path)
    _, *arguments = shlex.split(json.loads(first.out)["provenance"]["command"])
    assert json.loads(run_cli(*arguments, "--json", "--no-cache").out) == json.loads(first.out)


def test_gates_set_the_exit_status(run_cli, data, tmp_path):
    def audit(model, out, *options):
        return run_cli("lidar", "audit", data, "--model", model, "--out", tmp_path / out, *options)

    passed = audit(PERFECT, "good", "--attack", "blind:0.1", "--fail-under", "blind:0.2=50%")
    assert (passed.status, "Gate passed: blind:0.2: recall is at least 50" in passed.err) == (
        0,
        True,
    )
    floor = audit(RIGID, "bad", "--attack", "blind:0.1", "--fail-under", "blind:0.2=50")
    assert (floor.status, "blind:0.2: recall 0.0 is under 50" in floor.err) == (1, True)
    baseline = ["--baseline", tmp_path / "good/results.json"]
    assert [audit(model, "bad", *baseline).status for model in (PERFECT, RIGID)] == [0, 1]
    assert "would overwrite the input" in audit(RIGID, "good", *baseline).err
    assert "the baseline scored 8 frames" in audit(RIGID, "fewer", *baseline, "--limit", 4).err
    assert not (tmp_path / "fewer").exists()


def test_the_recorded_command_finds_weights_from_another_folder(run_cli, data, tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    options = ["--attack", "blind:0.2", "--limit", 1, "--no-check", "--json", "--out", tmp_path / "first"]
    first = json.loads(
        run_cli("lidar", "audit", data, "--model", "samples/network-v1.safetensors", *options).out
    )
    monkeypatch.chdir(tmp_path)
    _, *arguments = shlex.split(first["provenance"]["command"])
    assert json.loads(run_cli(*arguments, "--json").out) == first


def test_the_offline_route(run_cli, data, tmp_path):
    attacked, clean, found = (tmp_path / name for name in ("attacked", "clean", "found"))
    assert "0.2000" in run_cli("lidar", "attack", data, "--attack", "blind:0.2", "--out", attacked).out
    for root, out in ((data, clean), (attacked, found)):
        assert "24 boxes in 8 frames" in run_cli("lidar", "detect", root, "--model", RIGID, "--out", out).out
    assert "100.00" in run_cli("lidar", "evaluate", data, clean, "--classes", "Car", "--intervals").out
    sets = ["--predictions", f"clean={clean}", "--predictions", f"{attacked}={found}"]
    twice = run_cli("lidar", "audit", data, *sets[:3], f"{attacked}={clean}", "--out", tmp_path / "out")
    assert (twice.status, "the same predictions" in twice.err) == (2, True)
    assert run_cli("lidar", "audit", data, *sets, "--name", "mine", "--out", tmp_path / "out").status == 0
    assert [(row.model, row.recall) for row in lidar.AuditResults.load(tmp_path / "out").rows] == [
        ("mine", 100),
        ("mine", 0),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sizes", "nowhere"], "no dataset at nowhere"),
        (["sizes", "{tmp}/my data/ImageSets"], "layout"),
        (["sizes", "{data}", "--split", "dev"], "no split 'dev'"),
        (["audit", "{data}", "--out", "{tmp}/out"], "--model"),
        (["audit", "{data}", "--model", RIGID, "--out", "{data}"], "would overwrite the input"),
        (["audit", "{data}", "--model", RIGID, "--attack", "blind", "--out", "{tmp}/out"], "no attack"),
        (["audit", "{data}", "--model", RIGID, "--scaling", "big", "--out", "{tmp}/out"], "no scaling style"),
        (["attack", "{data}", "--attack", "blind:0.2", "--out", "{data}/training"], "did not make it"),
        (["evaluate", "{data}", "nowhere"], "not a folder"),
        (["evaluate", "{data}", "--limit", "0"], "--limit"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(run_cli, data, tmp_path, arguments, message):
    run = run_cli("lidar", *(argument.format(data=data, tmp=tmp_path) for argument in arguments))
    assert (run.status, run.out) == (2, "")
    assert message in run.err
    assert [path.name for path in tmp_path.iterdir()] == ["my data"]


def test_our_own_fault_exits_with_3(run_cli, data, monkeypatch):
    monkeypatch.setattr(lidar, "sizes", lambda *arguments, **options: 1 / 0)
    assert run_cli("lidar", "sizes", data).status == 3


@pytest.mark.parametrize("arguments", [[], ["--classes", "Tram"]])
def test_a_class_name_cannot_steer_the_terminal(run_cli, tmp_path, arguments):
    run = run_cli("lidar", "sizes", write_toy_kitti(tmp_path / "kitti", name="Car\x07\x9b2J"), *arguments)
    assert r"Car\x07\x9b2J" in run.out + run.err
    assert not {"\x07", "\x9b"} & set(run.out + run.err)


def test_an_interruption_while_the_report_is_written_says_how_to_resume(run_cli, data, tmp_path, monkeypatch):
    def interrupt(audit):
        raise KeyboardInterrupt

    arguments = ["lidar", "audit", data, "--model", RIGID, "--attack", "blind:0.2", "--out", tmp_path / "out"]
    with monkeypatch.context() as patch:
        patch.setattr("askance.report.lidar.audit_page", interrupt)
        stopped = run_cli(*arguments)
    assert (stopped.status, stopped.err.count("--resume to continue")) == (130, 1)
    assert re.findall(r"Reused (\d+) of (\d+)", run_cli(*arguments, "--resume").err) == [("25", "25")]


def cars_only():
    detector = rigid()
    detector.classes = ["Car"]
    return detector


def test_a_model_that_lacks_a_class_does_not_pass_its_gate_on_anothers_row(run_cli, data, tmp_path):
    for label in (data / "training/label_2").iterdir():
        label.write_text(label.read_text().replace("Car", "Cyclist", 2))
    options = ["--attack", "blind:0.2", "--no-check", "--fail-under", "Cyclist/clean=0"]
    audit = ["lidar", "audit", data, *options, "--out", tmp_path / "out", "--model", PERFECT]
    assert run_cli(*audit).status == 0
    both = run_cli(*audit, "--model", f"python:{__name__}:cars_only")
    assert (both.status, "is not scored on Cyclist" in both.err) == (1, True)
