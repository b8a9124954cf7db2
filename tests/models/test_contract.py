"""One contract: both sensors, in this process and behind a command."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from askance import camera, lidar
from askance.errors import InputError
from askance.models.class_names import canonical_class
from askance.models.command import worker_source
from tests.support import camera as toy
from tests.support.toy_detector import write_toy_kitti

MODEL = """
import numpy as np

def load():
    def detect(inputs):
        box = [1, 2, 3, 4, 5, 6, 0][: 7 if inputs[0].ndim == 2 else 4]
        return [{answer} for given in inputs]

    vars(detect).update({attributes})
    return detect
"""
INPUTS = {lidar: np.ones((5, 4), np.float32), camera: np.full((8, 8, 3), (255, 51, 0), np.uint8)}


@pytest.fixture(
    params=["python:model.py:load", f"cmd:{sys.executable} askance_worker.py model:load"],
    ids=["python", "cmd"],
)
def model(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("askance_worker.py").write_text(worker_source())

    def write(answer="([box], [0.9], [1])", **attributes):
        Path("model.py").write_text(MODEL.format(answer=answer, attributes=attributes))
        return request.param

    return write


@pytest.mark.parametrize(
    "spelling",
    [
        {"classes": ["bus", "car"], "weights_sha256": "ab"},
        {"class_names": {0: "bus", 1: "car"}, "sha256": "ab"},
    ],
)
def test_either_spelling_serves_on_either_sensor(model, spelling):
    spec = model(name="mine", batch_size=3, on_gpu=True, **spelling)
    in_3d, in_2d = lidar.load_detector(spec), camera.load_detector(spec)
    card, expected = in_3d.card, ("mine", ("bus", "car"), "ab", 3, True)
    assert (card.name, card.classes, card.weights_sha256, card.batch_size, card.on_gpu) == expected
    assert (in_2d.name, in_2d.classes, in_2d.weights_sha256, in_2d.batch_size, in_2d.on_gpu) == expected
    assert in_2d.record().spec == spec
    for detector, sensor, width in ((in_3d, lidar, 7), (in_2d, camera, 4)):
        [found] = detector([INPUTS[sensor]])
        assert (found.boxes.tolist(), found.labels.tolist()) == ([[1, 2, 3, 4, 5, 6, 0][:width]], ["car"])


def test_a_camera_model_keeps_attributes_that_it_uses_for_its_own_ends(model):
    detector = camera.load_detector(model(classes=[0, 2], batch_size="auto", fields=7))
    assert (detector.classes, detector([INPUTS[camera]])[0].labels.tolist()) == (None, ["1"])


def test_a_camera_model_gets_bgr_and_may_give_a_score_for_each_class(model):
    spec = model(
        "dict(boxes=[box, box], scores=[given[0, 0] / 255] * 2)", classes=list("bgr"), channel_order="bgr"
    )
    [found] = camera.load_detector(spec)([INPUTS[camera]])
    assert found.to_json() == {"boxes": [[1, 2, 3, 4]], "scores": [1], "labels": ["r"]}


def test_a_bad_box_names_its_frame(model, run_cli):
    spec = model("([np.multiply(box, np.nan)], [0.9], ['car'])", batch_size=1)
    write_toy_kitti(Path("kitti"), frames=1)
    toy.write_images(Path("stills"), [toy.scene(0)])
    in_3d = run_cli("lidar", "detect", "kitti", "--model", spec, "--out", "out")
    in_2d = run_cli("camera", "detect", "stills", "--model", spec)
    assert (in_3d.status, "frame 000000: " in in_3d.err, "not finite" in in_3d.err) == (2, True, True)
    assert (in_2d.status, "frame0.png: " in in_2d.err, "not a finite" in in_2d.err) == (2, True, True)


def test_a_worker_that_knows_only_clouds_serves_lidar_and_is_refused_for_a_camera(tmp_path):
    """Written from the first protocol's description, as a worker in another language would be."""
    reply = json.dumps({"detections": [{"columns": 8, "labels": ["Car"]}]})
    (tmp_path / "old.py").write_text(
        "import struct, sys\n"
        """print('askance {"protocol": 1, "shared_file": false, "name": "old"}', flush=True)\n"""
        """assert sys.stdin.buffer.readline() == b'askance {"clouds": [[5, 4]]}\\n'\n"""
        "total = sum(struct.unpack('<20f', sys.stdin.buffer.read(80)))\n"
        f"sys.stdout.buffer.write(b'askance {reply}\\n' + struct.pack('<8d', total, *[1] * 7))\n"
        "sys.stdout.flush(); sys.stdin.read()"
    )
    spec = f"cmd:{sys.executable} {tmp_path / 'old.py'}"
    assert lidar.load_detector(spec)([INPUTS[lidar]])[0].boxes.tolist() == [[20, 1, 1, 1, 1, 1, 1]]
    with pytest.raises(InputError, match="askance camera worker"):
        camera.load_detector(spec)


def test_spellings_of_a_class():
    groups = [
        ["Car", "Vehicle", "TYPE_VEHICLE", "vehicle.car"],
        ["Pedestrian", "person"],
        ["Cyclist", "bicyclist"],
        ["bike", "bicycle"],
        ["traffic light", "Traffic_Light", "traffic-light"],
        ["rider"],
    ]
    names = [set(map(canonical_class, group)) for group in groups]
    assert [len(own) for own in names] == [1] * len(groups) == [1] * len(set.union(*names))
