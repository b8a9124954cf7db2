import base64
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from askance import camera
from askance.camera.detectors import as_detector
from askance.camera.images import decode_image
from askance.camera.monitor.probes import drawn_probes, make_probes
from askance.errors import InputError
from tests.support import camera as toy
from tests.support.monitors import HERE, calibrate, watch

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.fixture
def weights(tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHTS", str(path := tmp_path / "weights.txt"))
    path.write_text("1")
    return path


def refusal(result):
    assert (result.status, result.out) == (2, "")
    return " ".join(result.err.split())


def stored_images(folder):
    probes = json.loads((folder / "monitor.json").read_text())["probes"]
    return [decode_image(base64.b64decode(probe["image"]), "probe") for probe in probes]


def test_weights_that_cannot_be_seen_are_refused_once_they_change(run_cli, tmp_path, weights):
    arguments, model = (run_cli, tmp_path / "stills", tmp_path / "monitor.json", "--limit", 1), f"{HERE}:lazy"
    calibrate(run_cli, tmp_path, model=model)
    # As another device would round.
    weights.write_text("1.001")
    assert watch(*arguments, model=model).lines[0]["model_verified"] is True
    weights.write_text("1.1")
    assert "probe images differently" in refusal(watch(*arguments, model=model))


def test_the_stored_probes_do_not_depend_on_the_users_images(run_cli, tmp_path):
    calibrate(run_cli, tmp_path)
    other = camera.calibrate([toy.scene(500)], toy.MODEL, false_alarms=50)
    other.save(tmp_path / "other/monitor.json")
    assert len(stored_images(tmp_path)) == 4
    assert np.array_equal(stored_images(tmp_path), stored_images(tmp_path / "other"))


def test_a_model_that_finds_nothing_in_the_drawings_needs_an_image(run_cli, tmp_path, weights):
    arguments, model = (
        (run_cli, tmp_path / "stills", tmp_path / "monitor.json", "--limit", 1),
        f"{HERE}:picky",
    )
    calibrated = calibrate(run_cli, tmp_path, model=model)
    assert "--probe" in refusal(calibrated)
    assert not (tmp_path / "monitor.json").exists()
    assert calibrate(run_cli, tmp_path, "--probe", tmp_path / "stills/frame3.png", model=model).status == 0
    assert np.array_equal(stored_images(tmp_path), [toy.scene(3)])
    assert watch(*arguments, model=model).status == 0
    weights.write_text("2")
    assert "probe images differently" in refusal(watch(*arguments, model=model))


def test_or_else_a_stated_fingerprint(run_cli, tmp_path, weights, monkeypatch):
    arguments, model = (
        (run_cli, tmp_path / "stills", tmp_path / "monitor.json", "--limit", 1),
        f"{HERE}:picky",
    )
    monkeypatch.setenv("VERSION", "one")
    assert calibrate(run_cli, tmp_path, model=model).status == 0
    assert watch(*arguments, model=model).lines[0]["model_verified"] is True
    for version in ("two", ""):
        monkeypatch.setenv("VERSION", version)
        assert "version 'one'" in refusal(watch(*arguments, model=model))


def test_a_model_whose_answers_vary_is_saved_only_with_a_fingerprint(tmp_path):
    rng = np.random.default_rng(0)

    def model(images):
        return [([[0, 0, *rng.uniform(20, 60, 2)]], [0.9], ["car"]) for _ in images]

    monitor = camera.calibrate([toy.scene(0)], model, false_alarms=50)
    assert monitor.update(toy.scene(1)).model_verified
    with pytest.raises(InputError, match="fingerprint"):
        monitor.save(tmp_path / "monitor.json")
    model.fingerprint = "one"
    camera.calibrate([toy.scene(0)], model, false_alarms=50).save(tmp_path / "monitor.json")
    assert camera.Monitor.load(tmp_path / "monitor.json", model).model_verified


def colour_finder(colour, score):
    """A model that boxes all the pixels of exactly this colour."""

    def find(image):
        rows, columns = np.nonzero((image == colour).all(axis=2))
        if not 50 < len(rows) < image[..., 0].size:
            return [], [], []
        return [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], [score], ["car"]

    return lambda images: list(map(find, images))


@pytest.mark.parametrize("colour", [(0, 255, 0), (201, 37, 93)])
def test_a_model_that_wants_plain_shapes_or_its_own_colour_is_recognised(tmp_path, colour):
    frame = toy.scene(0)
    frame[20:40, 30:60] = colour
    path = tmp_path / "monitor.json"
    camera.calibrate([frame], colour_finder(colour, 0.9), false_alarms=50).save(path)
    assert max(np.mean(image == frame, where=frame != colour) for image in stored_images(tmp_path)) < 0.05
    assert camera.Monitor.load(path, colour_finder(colour, 0.9)).model_verified
    with pytest.raises(InputError, match="probe images differently"):
        camera.Monitor.load(path, colour_finder(colour, 0.8))


def test_a_model_that_fails_on_drawings_is_recognised_by_its_tensors(tmp_path):
    torch = pytest.importorskip("torch")

    class OwnFramesOnly(torch.nn.Linear):
        def forward(self, images):
            assert all(abs(image[0, :4].mean() - 245) < 5 for image in images)
            return [([[0, 0, 20, 20]], [0.9], ["car"])] * len(images)

    model, path = OwnFramesOnly(2, 2), tmp_path / "monitor.json"
    camera.calibrate([toy.scene(0)], model, false_alarms=50, checks=["noise"]).save(path)
    assert (camera.Monitor.load(path, model).model_verified, stored_images(tmp_path)) == (True, [])
    with pytest.raises(InputError, match="another hash"):
        camera.Monitor.load(path, OwnFramesOnly(2, 2))


@pytest.mark.parametrize("seed", range(5))
def test_a_model_whose_scores_vary_a_little_is_never_taken_for_a_changed_one(seed):
    rng = np.random.default_rng(seed)

    def model(images):
        return [([[0, 0, 20, 20]], [rng.normal(0.8, 0.01)], ["car"]) for _ in images]

    with pytest.raises(InputError, match="answers vary"):
        camera.calibrate([toy.scene(0)], model, false_alarms=50, will_save=True)


def test_a_check_of_ones_own_is_refused_once_it_changes(run_cli, tmp_path, monkeypatch):
    check = "--check", f"{HERE}:Scaled"
    arguments = run_cli, tmp_path / "stills", tmp_path / "monitor.json", "--limit", 1, *check
    monkeypatch.setenv("GAIN", "1")
    assert (calibrate(run_cli, tmp_path, *check).status, watch(*arguments).status) == (0, 0)
    monkeypatch.setenv("GAIN", "0.9")
    assert "so it has changed" in refusal(watch(*arguments))


def test_new_boxes_count_as_a_change():
    def finding(*scores):
        answer = [[n, 0, n + 9, 9] for n in range(len(scores))], scores, ["car"] * len(scores)
        return as_detector(lambda images: [answer] * len(images))

    [probe] = make_probes(finding(0.9), [toy.scene(0)])
    assert [probe.matches(finding(*scores)) for scores in ([0.9], [0.9, 0.6], [])] == [True, False, False]


def test_a_real_network_is_recognised_through_rounding_but_not_after_a_small_change(real_data, tmp_path):
    weights = real_data / "darknet/yolo-fastest-1.1-xl.weights"
    probes = drawn_probes(camera.load_detector(weights), [toy.scene(0)])
    assert {"car", "person"} <= {label for probe in probes for label in probe.labels}
    content, rng = np.fromfile(weights, np.float32), np.random.default_rng(0)
    for change, same in ((1e-6, True), (1e-2, False)):
        changed = content.copy()
        changed[5:] *= 1 + change * rng.standard_normal(len(content) - 5)
        changed.tofile(tmp_path / "changed.weights")
        detector = camera.load_detector(f"{tmp_path}/changed.weights@{weights.with_suffix('.cfg')}")
        assert [probe.matches(detector) for probe in probes] == [same] * 4


@pytest.mark.parametrize(
    ("sample", "checks", "verified"), [("monitor-v1.json", 1, False), ("monitor-v2.json", 2, True)]
)
def test_the_samples_open_and_say_whether_they_know_their_model(run_cli, tmp_path, sample, checks, verified):
    clip = toy.write_video(tmp_path / "clip.mp4", toy.drive(2, seed=200))
    # The toy model's source file has been edited since the first sample recorded its hash.
    text = re.sub(r'"source_sha256": "\w+"', '"source_sha256": null', (SAMPLES / sample).read_text())
    (tmp_path / sample).write_text(text)
    result = watch(run_cli, clip, tmp_path / sample)
    assert [(len(line["checks"]), line["model_verified"]) for line in result.lines] == [
        (checks, verified)
    ] * 2
    assert ("no probe images" in " ".join(result.err.split())) != verified


def test_a_command_is_refused_once_its_weights_change(run_cli, tmp_path, weights):
    (tmp_path / "askance_worker.py").write_text(run_cli("camera", "worker").out)
    (tmp_path / "serve.py").write_text(
        "import os, askance_worker\n"
        "gain = float(open(os.environ['WEIGHTS']).read())\n"
        "def detect(images):\n"
        "    return [([[0, 0, 20, 20]], [0.6 + gain * image.mean() / 2000], ['car']) for image in images]\n"
        "askance_worker.serve(detect)\n"
    )
    arguments = run_cli, tmp_path / "stills", tmp_path / "monitor.json", "--limit", 1
    model = f"cmd:{sys.executable} {tmp_path}/serve.py"
    assert calibrate(run_cli, tmp_path, model=model).status == 0
    assert watch(*arguments, model=model).lines[0]["model_verified"] is True
    weights.write_text("2")
    assert "probe images differently" in refusal(watch(*arguments, model=model))
