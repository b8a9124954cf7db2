import json
import sys

import numpy as np
import pytest

from askance import camera
from askance.camera.detectors import as_detector
from askance.camera.detectors.class_names import COCO_NAMES
from askance.camera.monitor.checks import ROAD_CLASSES, CheckSet
from askance.camera.squeezers.restoring import noise_level
from askance.errors import InputError
from askance.models.contract import is_user_code
from tests.support import camera as toy
from tests.support.monitors import HERE, Glare, calibrate, watch

STILLS = [toy.scene(seed) for seed in range(39)]


def dazzled(image):
    image = image.copy()
    image[32:, 48:] = 250
    return image


def test_checks_that_fire_in_turn_raise_one_alarm_and_name_their_regions(run_cli, tmp_path):
    glare = f"{HERE}:Glare"
    assert calibrate(run_cli, tmp_path, "--check", "default", "--check", glare).status == 0
    clean = toy.drive(4, seed=200)
    images = [clean[0], toy.hidden(clean[1]), dazzled(clean[2]), toy.hidden(clean[3])]
    clip = toy.write_video(tmp_path / "clip.mp4", images)
    lines = watch(run_cli, clip, tmp_path / "monitor.json", "--check", glare).lines
    fired = [[check["score"] > check["threshold"] for check in line["checks"]] for line in lines]
    assert fired == [[False, False], [True, False], [False, True], [True, False]]
    assert [line["alarm"] for line in lines] == [False, False, False, True]
    assert lines[2]["checks"][1]["name"] == glare
    assert lines[2]["checks"][1]["regions"] == [[48, 32, 96, 64]]
    assert [check["regions"] for check in lines[0]["checks"]] == [[], []]
    hidden_cars = [track["box"] for track in lines[0]["tracks"]]
    assert len(hidden_cars) == 2
    assert sorted(lines[1]["checks"][0]["regions"]) == sorted(hidden_cars)


def test_more_checks_need_more_data(run_cli, tmp_path):
    result = calibrate(run_cli, tmp_path, "--recipe", "default", "--check", "noise", "--check", "brightness")
    assert result.status == 2
    assert "over 3 checks needs 59 independent observations" in " ".join(result.err.split())


@pytest.mark.parametrize(
    "name",
    ["python:trap:load", "python:trap:load+map", "jpeg75, python:trap:load+map", "jpeg75+python:trap:load"],
)
def test_a_check_in_a_file_never_runs_unasked(run_cli, tmp_path, monkeypatch, name):
    calibrate(run_cli, tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trap.py").write_text("open('ran', 'w').close()")
    document = json.loads((tmp_path / "monitor.json").read_text())
    document["checks"].append({"name": name, "threshold": 1})
    (tmp_path / "monitor.json").write_text(json.dumps(document))
    for options in ((), ("--check", "default")):
        result = watch(run_cli, tmp_path / "stills", "monitor.json", *options)
        assert (result.status, "never runs code" in " ".join(result.err.split())) == (2, True)
    assert not (tmp_path / "ran").exists()
    assert "trap" not in sys.modules


def test_a_squeezer_and_a_distance_can_be_named_as_code_and_reach_workers(run_cli, tmp_path):
    recipe, monitor = f"{HERE}:gamma+mirror+{HERE}:count", tmp_path / "monitor.json"
    assert (
        calibrate(run_cli, tmp_path, "--recipe", recipe, "--check", f"{HERE}:Glare", "--workers", 2).status
        == 0
    )
    named = "--check", recipe, "--check", f"{HERE}:Glare"
    lines = watch(run_cli, tmp_path / "stills", monitor, *named, "--limit", 2).lines
    assert [(line["checks"][0]["name"], line["distance"] % 1) for line in lines] == [(recipe, 0)] * 2
    assert watch(run_cli, tmp_path / "stills", monitor, *named, "--check", "noise").status == 2


def test_registered_entries_work_by_name(monkeypatch, tmp_path):
    for registry, name, entry in [
        (camera.CHECKS, "glare", Glare),
        (camera.STAGES, "Flip_2", camera.STAGES["mirror"]),
        (camera.DISTANCES, "boxes", lambda sight, _: len(sight.original)),
    ]:
        registry.register(name, entry)
        monkeypatch.setitem(registry, name, registry.pop(name))
    names = ["glare", "Flip_2+boxes"]
    camera.calibrate(STILLS, toy.MODEL, checks=names, false_alarms=5).save(tmp_path / "monitor.json")
    verdict = camera.Monitor.load(tmp_path / "monitor.json", toy.MODEL).update(dazzled(STILLS[0]))
    assert [(result.name, result.fired) for result in verdict.checks] == [("glare", True), (names[1], False)]
    for name, users in [("default", False), ("noise", False), ("glare", True), ("mirror+boxes", True)]:
        code = CheckSet.of(as_detector(toy.ToyDetector()), [name], None, 0).code()
        assert any(map(is_user_code, code)) == users


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (camera.Finding(float("nan")), "gave nan"),
        (camera.Finding("high"), "one number"),
        (camera.Finding(1, [1, 2, 3]), r"shape \(K, 4\)"),
        (camera.Finding(1, [[0, 0, 1, np.inf]]), "not finite"),
        (0.5, "must return a Finding"),
        (None, "broken failed: IndexError"),
    ],
)
def test_a_bad_answer_does_not_pass_for_a_clean_frame(monkeypatch, answer, words):
    broken = type("Broken", (camera.CameraCheck,), {"__call__": lambda *_: answer or ()[0]})
    monkeypatch.setitem(camera.CHECKS, "broken", broken)
    with pytest.raises(InputError, match=words):
        camera.calibrate(STILLS[:1], toy.ToyDetector(), checks=["broken"], false_alarms=50).update(STILLS[1])


def test_the_default_adds_a_hundredth_of_the_noise_check_to_recovery():
    # This detector finds nothing, so no view recovers anything.
    blind = as_detector(lambda images: [([], [], [])] * len(images))
    checks = CheckSet.of(blind, ["default", "noise"], None, 0)
    [frame] = checks.run_detector(STILLS[:1], ["still"])
    assert checks.scores(frame) == {"default": 0.01 * noise_level(STILLS[0]), "noise": noise_level(STILLS[0])}
    assert checks.scores(frame)["noise"] == pytest.approx(1.5, rel=0.1)


def test_only_a_coco_model_is_limited_to_road_classes():
    darknet = {"motorcycle": "motorbike", "airplane": "aeroplane", "couch": "sofa", "tv": "tvmonitor"}
    for names, watched in [
        (COCO_NAMES, list(ROAD_CLASSES)),
        ([darknet.get(name, name) for name in COCO_NAMES], list(ROAD_CLASSES)),
        ([*ROAD_CLASSES, "cone", "toaster"], None),
    ]:
        model = toy.ToyDetector()
        model.class_names = names
        assert CheckSet.of(as_detector(model), ["noise"], None, 0).classes == watched
