"""Models, checks and helpers for tests that run a monitor through the command line."""

import json
import os

import numpy as np

from askance.camera import CameraCheck, Finding
from askance.camera.squeezers import Stage, View
from tests.support import camera as toy

HERE = "python:tests.support.monitors"


class Glare(CameraCheck):
    """Doubts the bottom right quarter if it is bright."""

    def __call__(self, frame):
        height, width = frame.image.shape[:2]
        return Finding(frame.image[height // 2 :, width // 2 :].min(), [[0.5, 0.5, 1, 1]])


class Scaled(CameraCheck):
    """The image's mean, times $GAIN."""

    def __call__(self, frame):
        return Finding(float(os.environ["GAIN"]) * frame.image.mean())


def gamma():
    return Stage(lambda image, power: View((255 * (image / 255) ** power).astype(np.uint8)), 0.8, 0.1, 4)


def count():
    return lambda sight, _: max(abs(len(view) - len(sight.original)) for view in sight.views.values())


def lazy_model(images):
    """Reads its weights, a gain, from the file that $WEIGHTS names, at each call."""
    gain = float(np.loadtxt(os.environ["WEIGHTS"]))
    return [(boxes, scores**gain) for boxes, scores in toy.ToyDetector()(images)]


lazy_model.class_names = toy.NAMES


def lazy():
    return lazy_model


def picky():
    """Finds nothing in a picture that lacks the toy road's white corner."""

    def model(images):
        answers = zip(images, lazy_model(images), strict=True)
        return [(boxes, scores * (240 < image[0, :4].mean() < 250)) for image, (boxes, scores) in answers]

    model.class_names, model.fingerprint = toy.NAMES, os.environ.get("VERSION")
    return model


def calibrate(run_cli, folder, *options, model=toy.MODEL):
    """Write `folder`/monitor.json from 39 stills."""
    stills = toy.write_images(folder / "stills", map(toy.scene, range(39)))
    budget = "--fps", 0, "--false-alarms", 5
    return run_cli(
        "camera", "calibrate", stills, *budget, "--model", model, "--out", folder / "monitor.json", *options
    )


def watch(run_cli, source, monitor, *options, model=toy.MODEL):
    result = run_cli("camera", "watch", source, "--monitor", monitor, "--model", model, "--seed", 0, *options)
    result.lines = [json.loads(line) for line in result.out.splitlines()]
    return result
