"""An attack and a check of the kind that a user writes, for the toy detector."""

import threading

from askance.camera.attacks import Attack, Perturbed
from askance.camera.monitor.checks import CameraCheck
from askance.monitoring.checks import Finding
from tests.support import camera as toy


class Checkerboard(Attack):
    bound = 3

    def perturb(self, targets, detector):
        for target in targets:
            target.image[:] = toy.hidden(target.image)
        return [Perturbed(target.image) for target in targets]


class Unpicklable(Checkerboard):
    """As an attack that holds an inference session is."""

    def __init__(self):
        self.lock = threading.Lock()


class CheckerboardCheck(CameraCheck):
    def __call__(self, frame):
        return Finding(abs(float((frame.image[..., 1] * toy.CHECKS).mean())))
