"""Names that stand for more than one attack: chains, and sets such as `weather`."""

import json
import shlex

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.lidar.attacks import attack_name, default_attacks, parse_attack
from askance.lidar.attacks.parsing import links_of
from askance.lidar.attacks.sets import with_sets_expanded
from askance.lidar.datasets import remove_written_labels
from askance.lidar.perturbations import CONDITIONS
from tests.support.formats import WRITERS, toy_drives, write_custom, write_kitti
from tests.support.spinning import spinning_drives
from tests.support.toy_detector import perfect, rigid, write_toy_kitti

HALVE = f"python:{__name__}:halve"


def halve():
    return lambda scene, rng: scene.keeping(rng.random(len(scene.points)) < 0.5)


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return lidar.open_dataset(write_toy_kitti(tmp_path_factory.mktemp("data") / "a+b", frames=4))


@pytest.mark.parametrize(
    "links",
    [
        ["blind:+0.2"],
        ["fog:1e+3", "blind:+0.2,+0.1,0"],
        ["python:/c++/sun+rain/mine.py:make", "pitch:+1"],
        ["fog:100", "python:mine:make", "python:mine:other", "model:0.2"],
        ["weather", "blind:0.1"],
        ["path:/data/sun+rain", "roll:1"],
    ],
)
def test_a_plus_in_a_number_or_a_path_starts_no_link(links, monkeypatch):
    monkeypatch.setitem(lidar.ATTACKS, "path", type("Path", (), {"takes_text": True}))
    assert links_of("+".join(links)) == links


def test_a_chain_has_one_spelling():
    assert (
        attack_name("Fog:1e+2 + blind:+0.10")
        == parse_attack("fog:100.0+Blind:.1").name
        == "fog:100+blind:0.1"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:0.2+pitch:1", "must be the last link"),
        ("pitch:1+", "is no attack"),
        ("+pitch:1", "is no attack"),
        ("pitch:1+smog:3", "is no attack"),
        ("pitch:1+dropout:30", "from 0 to 1"),
        ("beams:1.5", "whole number"),
        ("weather", "is a set of attacks"),
    ],
)
def test_bad_names_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_attack(text)


def test_each_link_keeps_its_own_random_numbers(toy):
    def rows(text):
        return set(lidar.attack_scene(toy, "000001", text).source_rows)

    assert rows("jitter:0.1+dropout:0.5") == rows("dropout:0.5") != rows(HALVE) == rows(f"pitch:1+{HALVE}")
    # With one stream for both, the second link would take the first points of those that are left.
    twice = lidar.attack_scene(toy, "000001", "jitter:0.05+jitter:0.05").points
    doubled = lidar.attack_scene(toy, "000001", "jitter:0.1").points
    assert np.abs(twice - doubled).max() > 0.05


def test_links_apply_from_left_to_right(toy):
    clean, scene = (
        toy.objects("000000").boxes,
        lidar.attack_scene(toy, "000000", "blind:0.1+height:1+blind:0.2"),
    )
    np.testing.assert_allclose(scene.objects.boxes[:, 3:6], 1.32 * clean[:, 3:6])
    np.testing.assert_allclose(scene.objects.boxes[:, 2] - scene.objects.boxes[:, 5] / 2, -2.7, atol=1e-5)


def test_a_search_sees_what_the_earlier_links_did(toy):
    attacks = ["model:0.2", "blind:0.05+model:0.2", f"height:1+{HALVE}+model:0.2"]
    _, alone, grown, mixed = lidar.audit(toy, rigid(), attacks).rows
    assert (alone.recall, grown.recall, mixed.recall) == (0, 0, 0)
    # Cars that are 5% larger already need less growth to be lost.
    assert grown.margins.sigmas[1] < alone.margins.sigmas[1] - 0.02
    with pytest.raises(InputError, match="queries a detector"):
        lidar.attack_scene(toy, "000000", attacks[1])


def test_sets_fit_the_sensor(toy, tmp_path):
    spinning = lidar.open_dataset(write_kitti(tmp_path, spinning_drives()))
    names, notes = with_sets_expanded(["Sensor", "pitch:1"], spinning)
    assert (names[:3], len(names), notes) == (["beams:24", "beams:16", "beams:8"], 5 * 3 + 3 * 6, [])
    everything, _ = with_sets_expanded("all", spinning)
    assert everything == with_sets_expanded(["sizes", "weather", "sensor", "lasers"], spinning)[0]
    assert {name.split(":")[0] for name in everything} >= set(CONDITIONS)
    assert with_sets_expanded(["sizes"], toy, "paper")[0] == default_attacks("paper")
    assert with_sets_expanded(["weather+pitch:1"], toy)[0] == [
        f"{name}+pitch:1" for name in with_sets_expanded(["weather"], toy)[0]
    ]


def test_a_set_is_chosen_by_more_than_the_first_scan(tmp_path):
    root = write_kitti(tmp_path, spinning_drives())
    first, last = sorted(root.rglob("*.bin"))
    first.write_bytes(b"")
    assert "beams:16" in with_sets_expanded("sensor", lidar.open_dataset(root))[0]
    first.write_bytes(last.read_bytes())
    np.random.default_rng(0).uniform([5, -5, -2, 0], [40, 5, 0, 1], (3000, 4)).astype("f4").tofile(last)
    assert "beams:16" not in with_sets_expanded("sensor", lidar.open_dataset(root))[0]


def test_a_set_says_what_it_could_not_test(toy):
    results = lidar.audit(lidar.open_dataset(toy.root, limit=1), perfect(), ["sensor"], check=False).results
    assert not any(row.attack.startswith("beams") for row in results.rows)
    assert any(note.startswith("beams is left out of sensor: the scan has no ring") for note in results.notes)


def test_gates_and_the_rerun_command(toy, tmp_path, run_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gates = ["--require", "Car/dropout:1+pitch:+1 hazard<=10", "--require", "Car/height:-0.5 hazard<=10"]
    model = ["--model", "python:tests.support.toy_detector:perfect", "--attack", "roll:1"]
    assert run_cli("lidar", "audit", toy.root, *model, *gates, "--out", "first").status == 1
    first = json.loads((tmp_path / "first/results.json").read_text())
    assert [(row["attack"], row["hazard"]) for row in first["rows"][2:]] == [
        ("dropout:1+pitch:1", 100),
        ("height:-0.5", 0),
    ]
    assert run_cli(*shlex.split(first["provenance"]["command"])[1:]).status == 1
    again = json.loads((tmp_path / "out/results.json").read_text())
    assert (again["rows"], again["verdict"]) == (first["rows"], first["verdict"])


def test_no_file_can_hide_code_in_a_chain(toy, tmp_path):
    lidar.audit(toy, perfect(), [f"blind:0.1+{HALVE}"]).write_tables(tmp_path)
    with pytest.raises(InputError, match="is Python code"):
        lidar.audit(toy, perfect(), baseline=tmp_path / "results.json")

    lidar.attack(toy, "blind:0.1", tmp_path / "copy")
    manifest, name = tmp_path / "copy/manifest.json", "blind:0.1+python:no_such_module:make"
    manifest.write_text(manifest.read_text().replace("blind:0.1", name))
    for folder in ("a", "b"):
        lidar.detect(toy, perfect(), tmp_path / folder)
    offline = lidar.audit_predictions(toy, {"clean": tmp_path / "a", tmp_path / "copy": tmp_path / "b"})
    assert offline.rows[1].attack == name


def test_a_gate_on_a_set_is_a_gate_on_each_member(toy):
    results = lidar.audit(toy, perfect(), [], require=["Car/Weather recall>=0", "clean recall>=0"]).results
    members = with_sets_expanded("weather", toy)[0]
    assert [row.attack for row in results.rows] == ["clean", *members]
    assert len(results.verdict.gates) == len(members) + 1 == 10


def test_frames_that_a_condition_leaves_unchanged_show_no_robustness(tmp_path):
    # Nothing returns from the road here, so a spoofed car has nowhere to stand.
    drives = toy_drives(frames=6)
    dataset = lidar.open_dataset(write_custom(tmp_path / "data", drives))
    attack, gate = "dropout:0+spoof:200", ["spoof:200 phantoms_per_frame<=1"]
    results = lidar.audit(dataset, perfect(), [attack, "dropout:0"], require=gate, check=False).results
    assert [row.unchanged_share for row in results.rows] == [0, 1, 0, 1]
    assert any("12 for spoof:200" in note for note in results.notes)
    assert not results.verdict.passed
    assert not results.resilience

    manifest = lidar.attack(dataset, "spoof:200", tmp_path / "copy", check=False)
    assert manifest.settings["unchanged_frames"] == list(dataset.frame_ids)
    for folder in ("a", "b"):
        lidar.detect(dataset, perfect(), tmp_path / folder)
    predictions = {"clean": tmp_path / "a", tmp_path / "copy": tmp_path / "b"}
    assert not lidar.audit_predictions(dataset, predictions, require=gate, check=False).results.verdict.passed


@pytest.mark.parametrize("form", ["kitti", "kitti-tracking", "kitti-raw", "npy", "mcap"])
def test_a_condition_needs_no_labels_and_writes_none(form, tmp_path):
    root = WRITERS[form](tmp_path / "data", toy_drives(drives=1))
    remove_written_labels(tmp_path / "data")
    dataset = lidar.open_dataset(root)
    lidar.attack(dataset, "height:1", tmp_path / "copy")
    copy = lidar.open_dataset(tmp_path / "copy")
    assert (dataset.labelled, copy.labelled) == (False, False)
    before, after = (each.scene(each.frame_ids[0]).points[:, 2] for each in (dataset, copy))
    assert after.min() == pytest.approx(before.min() - 1, abs=1e-4)
    with pytest.raises(InputError, match="name one with --model"):
        lidar.attack(dataset, "blind:0.1", tmp_path / "copy")


@pytest.mark.parametrize("name", ["ASKANCE.json.txt", "askance.json.txt", "askance.json.json"])
def test_a_misnamed_settings_file_is_refused(name, tmp_path):
    root = write_custom(tmp_path, toy_drives(drives=1))
    (root / "askance.json").unlink(missing_ok=True)
    (root / name).write_text("{}")
    with pytest.raises(InputError, match="rename it"):
        lidar.open_dataset(root)


@pytest.mark.parametrize(("attack", "warned"), [("pitch:1+fog:100", True), ("pitch:1", False)])
def test_an_audit_says_that_its_weather_is_mild(toy, attack, warned):
    results = lidar.audit(lidar.open_dataset(toy.root, limit=1), perfect(), [attack], check=False).results
    assert any("real weather" in note for note in results.notes) == warned
