from functools import partial

import pytest

from askance import camera
from askance.camera.detectors.custom import CallableDetector
from askance.camera.recipes import DISTANCES
from askance.camera.squeezers import STAGES, Stage, View
from tests.support import camera as toy
from tests.support.camera_attacks import CheckerboardCheck

STILLS = [toy.scene(seed) for seed in range(12)]


class StatedDetector(toy.ToyDetector):
    fingerprint = "v1"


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
    model = StatedDetector()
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
    model.fingerprint = "v2"
    assert ran(model)


def test_calibration_is_kept_too(ran, tmp_path):
    options = {
        "images": toy.write_images(tmp_path, toy.drive(40)),
        "calibrate_on": STILLS[9:],
        "false_alarms": 50,
    }
    assert ran(StatedDetector(), **options)
    for path in tmp_path.iterdir():
        path.touch()
    assert not ran(StatedDetector(), **options)


def test_a_detector_without_a_fingerprint_is_reused_only_on_resume(ran):
    assert [ran(toy.MODEL), ran(toy.MODEL), ran(toy.MODEL, resume=True)] == [True, True, False]


@pytest.mark.parametrize(
    "monitor", ["mine+wap", "bit5+own", "python:tests.support.camera_attacks:CheckerboardCheck"]
)
def test_a_users_squeezer_distance_or_check_is_reused_only_with_a_fingerprint_or_resume(
    ran, monkeypatch, monitor
):
    def squeeze(image, _):
        return View(image >> 1)

    def distance(found, _):
        return len(found.original)

    monkeypatch.setitem(STAGES, "mine", Stage(squeeze))
    monkeypatch.setitem(DISTANCES, "own", distance)
    again = partial(ran, StatedDetector(), monitors=[monitor])
    assert [again(), again(), again(resume=True)] == [True, True, False]
    for version in ("v1", "v2"):
        for code in (squeeze, distance, CheckerboardCheck):
            monkeypatch.setattr(code, "fingerprint", version, raising=False)
        assert [again(), again()] == [True, False]


def test_a_darknet_models_key_follows_all_that_it_is_made_of(real_data, tmp_path):
    for suffix in (".weights", ".cfg"):
        content = (real_data / "darknet/yolo-fastest-1.1-xl.cfg").with_suffix(suffix).read_bytes()
        (tmp_path / f"net{suffix}").write_bytes(content)

    def key(**options):
        return camera.load_detector(tmp_path / "net.weights", **options).cache_fingerprint()

    keys = [key(), key(size=160), key(min_score=0.4)]
    for name, edit in (
        ("net.weights", lambda old: old[:-1] + b"\0"),
        ("net.cfg", lambda old: old.replace(b"leaky", b"relu")),
    ):
        (tmp_path / name).write_bytes(edit((tmp_path / name).read_bytes()))
        keys.append(key())
    (tmp_path / "net.names").write_text("\n".join(map(str, range(80))))
    assert len({*keys, key(), key()}) == 6
