import json

import pytest

from askance.lidar import AuditResults


def test_the_demo_audits_both_detectors_and_says_that_it_is_simulated(run_cli, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    run = run_cli("demo", "--frames", 3, "--json")
    assert run.status == 0
    results = AuditResults.load("askance-demo")
    assert json.loads(run.out)["rows"] == results.model_dump(mode="json")["rows"]
    assert results.provenance.command == "askance demo --frames 3"
    assert "These scenes are simulated" in (tmp_path / "askance-demo/report.html").read_text("utf-8")

    assert len(results.verdict.gates) == 1
    assert "within 40 m" in (tmp_path / "askance-demo/summary.md").read_text("utf-8")

    recall = {(row.model, row.attack): row.recall for row in results.rows}
    assert min(recall["plain", "clean"], recall["hardened", "clean"]) > 50
    assert recall["plain", "blind:-0.3"] < recall["plain", "clean"] / 2
    assert recall["hardened", "blind:-0.3"] > recall["plain", "blind:-0.3"] + 15


def test_the_demo_leaves_a_users_folder_alone(run_cli, tmp_path):
    (tmp_path / "mine.txt").write_text("keep")
    run = run_cli("demo", "--out", tmp_path)
    assert run.status == 2
    assert "not empty" in run.err
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
