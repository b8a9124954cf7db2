import json
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from askance import camera
from askance.camera.detectors import as_detector
from askance.errors import InputError
from tests.support import camera as toy

SAMPLES = Path(__file__).parents[2] / "samples"
STILLS = [toy.scene(seed) for seed in range(120)]


@pytest.fixture(scope="module")
def settings():
    return camera.calibrate(STILLS, toy.MODEL).settings


@pytest.fixture
def monitor(settings):
    return camera.Monitor(settings, as_detector(toy.ToyDetector()), seed=0)


def burst(frames=12, attacked=range(5, 10)):
    return [
        toy.hidden(image) if n in attacked else image for n, image in enumerate(toy.drive(frames, seed=200))
    ]


def test_a_burst_raises_the_alarm_on_its_third_frame_and_tracks_coast_through_it(monitor):
    verdicts = list(map(monitor.update, burst()))
    assert [n for n, verdict in enumerate(verdicts) if verdict.suspicious] == [5, 6, 7, 8, 9]
    assert [n for n, verdict in enumerate(verdicts) if verdict.alarm] == [7, 8, 9]
    assert (len(verdicts[9].detections), verdicts[9].coasting, verdicts[11].coasting) == (0, True, False)
    assert {tuple(verdict.tracks.ids) for verdict in verdicts} == {(1, 2)}
    assert np.allclose(verdicts[9].tracks.boxes, verdicts[4].tracks.boxes)


def test_the_papers_protocol_is_its_recipe_and_three_in_a_row():
    settings = camera.calibrate(STILLS, toy.ToyDetector(), protocol="paper").settings
    assert ([check.name for check in settings.checks], settings.rule) == (["bit7+wap"], "3of3")


def test_the_default_takes_three_passes_with_views_that_cannot_be_foreseen(settings):
    seen = []

    class Spy(toy.ToyDetector):
        def __call__(self, images):
            seen.append(np.array(images))
            return super().__call__(images)

    monitors = [camera.Monitor(settings, as_detector(Spy()), seed) for seed in (None, None, 7, 7)]
    seen.clear()
    for monitor in monitors:
        monitor.update(toy.scene(0))
    assert [len(batch) for batch in seen] == [3] * 4
    assert not np.array_equal(seen[0], seen[1])
    assert np.array_equal(seen[2], seen[3])


@pytest.mark.parametrize("light", [1, 0.15])
def test_an_empty_road_by_day_or_night_gives_no_nan_and_no_alarm(monitor, light):
    for number in range(8):
        verdict = monitor.update((toy.scene(number, cars=0) * light).astype(np.uint8))
        assert (verdict.suspicious, verdict.sensor_fault, len(verdict.tracks)) == (False, False, 0)
        assert verdict.distance < 0.2


def test_a_black_stream_is_a_sensor_fault_and_no_alarm(monitor):
    rng = np.random.default_rng(0)
    black = [np.zeros_like(toy.scene(0)), *(rng.integers(15, 18, (64, 96, 3), np.uint8) for _ in range(3))]
    verdicts = list(map(monitor.update, [*burst(8), *black, toy.scene(200)]))
    assert [(verdict.fault, verdict.alarm) for verdict in verdicts[7:]] == [
        (None, True),
        *[("blank", False)] * 4,
        (None, False),
    ]


def test_a_frozen_stream_is_a_fault_even_in_a_buffer_that_is_refilled(monitor):
    buffer, faults = toy.scene(0), []
    for image in [*toy.drive(6), *[toy.scene(1)] * 6, toy.scene(2)]:
        buffer[:] = image
        faults.append(monitor.update(buffer).fault)
    assert faults == [None] * 10 + ["frozen"] * 2 + [None]


def test_a_stream_that_freezes_on_a_suspicious_frame_is_no_alarm(monitor):
    verdicts = [monitor.update(toy.hidden(toy.scene(0))) for _ in range(6)]
    assert [(verdict.suspicious, verdict.alarm, verdict.fault) for verdict in verdicts] == [
        *[(True, False, None)] * 4,
        *[(False, False, "frozen")] * 2,
    ]


def test_frames_of_unknown_range_are_refused(monitor):
    for frame in (toy.scene(0) / 255, toy.scene(0).transpose(2, 0, 1), np.zeros((0, 0, 3), np.uint8)):
        with pytest.raises(InputError, match="the frame"):
            monitor.update(frame)


def test_a_saved_monitor_gives_the_same_verdicts(monitor, tmp_path):
    monitor.save(tmp_path / "monitor.json")
    for detector in (toy.MODEL, toy.ToyDetector()):
        loaded = camera.Monitor.load(tmp_path / "monitor.json", detector, seed=3)
        again = camera.Monitor(monitor.settings, monitor.detector, seed=3)
        assert [loaded.update(image).to_json() for image in burst()] == [
            again.update(image).to_json() for image in burst()
        ]


@pytest.mark.parametrize("model", ["python:trap:load", "python:{folder}/trap.py:load", "cmd:touch ran"])
def test_opening_a_monitor_never_runs_code_that_it_names(settings, tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trap.py").write_text("open('ran', 'w').close()")
    document = settings.model_dump(mode="json")
    document["models"][0] |= {"name": "hf:harmless", "spec": model.format(folder=tmp_path)}
    (tmp_path / "monitor.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="never runs code"):
        camera.Monitor.load("monitor.json")
    # As `--model "$MODEL"` gives when the variable is not set.
    with pytest.raises(InputError, match="no model file"):
        camera.Monitor.load("monitor.json", "")
    assert not (tmp_path / "ran").exists()
    assert "trap" not in sys.modules


def test_a_monitor_is_tied_to_its_models_hash_and_input_size(real_data, tmp_path):
    weights, path = real_data / "darknet/yolo-fastest-1.1-xl.weights", tmp_path / "monitor.json"
    detector = camera.load_detector(weights, size=160)
    camera.calibrate(real_data / "darknet/dog.jpg", detector, false_alarms=50).save(path)
    assert camera.Monitor.load(path).detector.input_size == 160
    with pytest.raises(InputError, match="input size 160"):
        camera.Monitor.load(path, camera.load_detector(weights))
    (tmp_path / "tuned.weights").write_bytes(weights.read_bytes()[:-4] + bytes(4))
    for other in (f"{tmp_path}/tuned.weights@{weights.with_suffix('.cfg')}", toy.MODEL):
        with pytest.raises(InputError, match="another hash"):
            camera.Monitor.load(path, other)


def test_a_module_with_other_weights_is_refused():
    model = toy.network()
    settings = camera.calibrate(STILLS[:4], model, false_alarms=20).settings
    model.norm.bias.data += 1
    with pytest.raises(InputError, match="another hash"):
        camera.Monitor(settings, as_detector(model))


def test_the_sample_opens_and_a_newer_or_damaged_one_is_refused(tmp_path):
    sample = SAMPLES / "monitor-v1.json"
    monitor = camera.Monitor.load(sample, toy.ToyDetector())
    assert [monitor.update(image).alarm for image in burst(8)][-2:] == [False, True]
    faults = {
        "format_version": 3,
        "threshold": float("nan"),
        "recipe": "bit99+wap",
        "rule": "9of1",
        "treshold": 1,
        "classes": ["no such classes"],
    }
    for key, value in faults.items():
        (tmp_path / "monitor.json").write_text(json.dumps(json.loads(sample.read_text()) | {key: value}))
        with pytest.raises(InputError, match={"format_version": "upgrade", "recipe": "bit99"}.get(key, key)):
            camera.Monitor.load(tmp_path / "monitor.json", toy.ToyDetector())


def test_a_monitor_replaces_only_a_monitor(monitor, tmp_path):
    for text in ("[]", '{"about": "askance-monitor"}', "Notes on askance-monitor files"):
        (tmp_path / "mine.json").write_text(text)
        with pytest.raises(InputError, match="has no receipt"):
            monitor.save(tmp_path / "mine.json")
    for _ in range(2):
        monitor.save(tmp_path / "monitor.json")


def test_a_wrapper_around_a_module_with_other_weights_is_refused():
    net = toy.network()

    def model(images):
        return toy.ToyDetector()(images) if net else []

    model.class_names = toy.NAMES
    settings = camera.calibrate(STILLS[:4], model, false_alarms=20).settings
    net.norm.bias.data += 1
    with pytest.raises(InputError, match="another hash"):
        camera.Monitor(settings, as_detector(model))


def test_a_monitor_is_tied_to_its_factory_even_in_a_file_with_a_taken_name(tmp_path):
    code = "from tests.support.camera import ToyDetector as small, ToyDetector as large\n"
    for folder, text in (("old", code), ("new", f"{code}VERSION = 2")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "json.py").write_text(text)
    path = tmp_path / "monitor.json"
    camera.calibrate(STILLS[:4], f"python:{tmp_path}/old/json.py:small", false_alarms=20).save(path)
    camera.Monitor.load(path, f"python:{tmp_path}/old/json.py:small")
    for other in ("old/json.py:large", "new/json.py:small"):
        with pytest.raises(InputError, match="another hash"):
            camera.Monitor.load(path, f"python:{tmp_path}/{other}")


def test_a_monitor_runs_in_the_precision_that_it_was_calibrated_in(settings, tmp_path):
    document = settings.model_dump(mode="json")
    document["models"][0] |= {"spec": str(tmp_path / "net.weights"), "runtime": "NVIDIA H200, float16"}
    (tmp_path / "monitor.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=r"no longer at .* --model"):
        camera.Monitor.load(tmp_path / "monitor.json")
    (tmp_path / "net.weights").touch()
    with pytest.raises(InputError, match="float16 is for GPUs"):
        camera.Monitor.load(tmp_path / "monitor.json", device="cpu")


def test_a_detector_with_a_flood_of_boxes_stays_in_little_memory(settings):
    import tracemalloc

    corners = np.random.default_rng(0).uniform(0, 60, (8000, 2))
    answer = np.hstack([corners, corners + 2]), np.linspace(0.6, 1, 8000), ["car"] * 8000
    unprobed = settings.model_copy(update={"probes": []})
    monitor = camera.Monitor(unprobed, as_detector(lambda images: [answer] * len(images)))
    tracemalloc.start()
    try:
        assert len(monitor.update(toy.scene(0)).tracks) == 1000
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("sample", ["monitor-v1.json", "monitor-v2.json"])
def test_fuzzed_monitor_files_work_or_are_refused(tmp_path, sample):
    rng, lines, ran = np.random.default_rng(0), (SAMPLES / sample).read_text().splitlines(), 0
    values = ["0", "-1", "0.5", "1e999", "9" * 30, "9" * 5000, "null", "true", '""', '"3"', "[]", "[" * 9999]
    values += ['"' + "bit5+" * 9999 + 'map"', '"\\ud800"', '["\\u001b[2J"]']
    for _ in range(250):
        changed, at = lines.copy(), rng.integers(len(lines))
        changed[at] = f"{lines[at].partition(':')[0]}: {rng.choice(values)}{',' * lines[at].endswith(',')}"
        (tmp_path / "monitor.json").write_text("\n".join(changed))
        with suppress(InputError):
            monitor = camera.Monitor.load(tmp_path / "monitor.json", toy.ToyDetector())
            json.dumps(monitor.update(toy.scene(0)).to_json(), allow_nan=False)
            ran += 1
    assert 10 < ran < 200
    (tmp_path / "monitor.json").write_text(" " * 33_000_000)
    with pytest.raises(InputError, match="past the limit"):
        camera.Monitor.load(tmp_path / "monitor.json")
