from pathlib import Path

import pytest

from askance import camera
from askance.camera.detectors.custom import CallableDetector
from askance.camera.recipes import DISTANCES
from askance.camera.squeezers import STAGES, Stage, View
from tests.support import camera as toy

STILLS = [toy.scene(seed) for seed in range(12)]


@pytest.fixture
def ran(monkeypatch):
    """Runs a small audit, and says whether the detector was called."""
    calls, propose = [], CallableDetector._propose
    monkeypatch.setattr(CallableDetector, "_propose", lambda *given: calls.append(1) or propose(*given))

    def run(model, images=STILLS[:3], **options):
        calls.clear()
        run.results = camera.audit(images, model, ["noise"], **{"monitors": ["default"]} | options).results
        return bool(calls)

    return run


def test_a_repeated_audit_never_asks_the_detector_and_a_changed_one_does(ran):
    model = toy.ToyDetector()
    assert ran(model)
    first = ran.results
    assert (ran(model), ran.results) == (False, first)
    labelled = [camera.Frame(n, image, "images", labels=toy.boxes([])) for n, image in enumerate(STILLS[:3])]
    for other in (
        {"seed": 1},
        {"images": STILLS[1:4]},
        {"images": labelled},
        {"monitors": ["paper"]},
        {"classes": ["car"]},
        {"goal": "hide:person"},
        {"cache": False},
    ):
        assert ran(model, **other), other
    model.version = 2
    assert ran(model)


def test_calibration_is_kept_too_and_frames_on_disk_are_not_the_models_files(ran, tmp_path):
    options = {
        "images": toy.write_images(tmp_path, toy.drive(40)),
        "calibrate_on": STILLS[9:],
        "false_alarms": 50,
    }
    assert ran(toy.ToyDetector(), **options)
    for path in tmp_path.iterdir():
        path.touch()
    assert not ran(toy.ToyDetector(), **options)


def test_a_researchers_edited_squeezer_or_distance_is_measured_again(ran, monkeypatch):
    def use(shift, weight):
        monkeypatch.setitem(STAGES, "mine", Stage(lambda image, _: View(image >> shift)))
        monkeypatch.setitem(DISTANCES, "own", lambda sight, _: weight * len(sight.original))
        return ran(toy.ToyDetector(), monitors=["mine+own"])

    assert [use(1, 1), use(1, 1), use(2, 1), use(2, 2)] == [True, False, True, True]


def test_weights_that_are_read_during_a_call_are_part_of_the_model(ran, tmp_path):
    pieces = list(str(tmp_path / "score"))

    def model(images):
        return [([[0, 0, 9, 9]], [float(Path("".join(pieces)).read_text())], ["car"])] * len(images)

    (tmp_path / "score").write_text("0.9")
    assert [ran(model), ran(model)] == [True, False]
    (tmp_path / "score").write_text("0.25")
    assert ran(model)
    assert ran.results.attacks[0].attempted == 0


def test_a_darknet_models_key_follows_all_that_it_is_made_of(real_data, tmp_path):
    for suffix in (".weights", ".cfg"):
        content = (real_data / "darknet/yolo-fastest-1.1-xl.cfg").with_suffix(suffix).read_bytes()
        (tmp_path / f"net{suffix}").write_bytes(content)

    def key(**options):
        return camera.load_detector(tmp_path / "net.weights", **options).fingerprint()

    keys = [key(), key(size=160), key(min_score=0.4)]
    for name, edit in (
        ("net.weights", lambda old: old[:-1] + b"\0"),
        ("net.cfg", lambda old: old.replace(b"leaky", b"relu")),
    ):
        (tmp_path / name).write_bytes(edit((tmp_path / name).read_bytes()))
        keys.append(key())
    (tmp_path / "net.names").write_text("\n".join(map(str, range(80))))
    assert len({*keys, key(), key()}) == 6
