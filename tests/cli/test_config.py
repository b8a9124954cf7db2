"""`--config`, and the command that repeats an audit."""

import json
import shlex
from xml.etree import ElementTree

import pytest

from tests.support.toy_detector import write_toy_kitti

RIGID, PERFECT = (f"python:tests.support.toy_detector:{name}" for name in ("rigid", "perfect"))
CONFIG = f"""\
data: kitti
model: {RIGID}
attack: [blind:0.2]
split: 0010   # YAML's own reading of this is 8
classes: [Car]
iou: {{Car: 0.6}}
zone: [-5, 60, -9, 9]
tolerance: 0.3
phantom_score: 0.4
min-score: 0.2
limit: 5
no-check: true
fail-under: {{clean: 50}}
require:
  - Car/blind:0.2 hazard<=10
out: first
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    root = write_toy_kitti(tmp_path / "kitti")
    (root / "ImageSets/val.txt").rename(root / "ImageSets/0010.txt")
    monkeypatch.chdir(tmp_path)


def test_a_file_holds_the_options_and_the_rerun_command_keeps_them(run_cli, tmp_path):
    config = tmp_path / "gate.yaml"
    config.write_text(CONFIG, "utf-8-sig", newline="\r\n")
    assert run_cli("lidar", "audit", "--config", config, "--model", PERFECT, "--out", "good").status == 0
    first = run_cli("lidar", "audit", "--config", config, "--baseline", "good", "--json")
    results = json.loads(first.out)
    assert (first.status, [gate["passed"] for gate in results["verdict"]["gates"]]) == (
        1,
        [True, False, False],
    )
    assert (results["thresholds"]["iou"], results["thresholds"]["zone_m"]) == ({"Car": 0.6}, [-5, 60, -9, 9])
    assert len(ElementTree.parse("first/junit.xml").findall(".//failure")) == 2
    assert "Did not pass" in (tmp_path / "first/summary.md").read_text("utf-8")

    config.unlink()
    again = run_cli(*shlex.split(results["provenance"]["command"])[1:], "--json")
    assert (again.status, json.loads(again.out)) == (1, results)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("requier: clean recall>=5", "did you mean require?"),
        ("require: clean recall>=5", "'require' twice"),
        ("min_score: 0.3", "given twice"),
        ("baseline:", "needs a value"),
        ("config: other.yaml", "no option 'config'"),
        ("seed: [[1]]", "needs a value"),
        ("seed: many", "--seed"),
        ("seed: !!int 1", "tag"),
        ("[a]: 1", "not valid YAML"),
    ],
)
def test_a_faulty_file_is_refused(run_cli, tmp_path, line, message):
    (tmp_path / "gate.yaml").write_text(CONFIG + line)
    run = run_cli("lidar", "audit", "--config", "gate.yaml")
    assert (run.status, message in run.err) == (2, True), run.err
    assert not (tmp_path / "first").exists()
