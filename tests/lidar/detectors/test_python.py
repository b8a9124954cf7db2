import functools
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.lidar.detectors.loading import as_detector

BOX = [[1, 2, 3, 4, 2, 1, 0]]
CLOUD = np.ones((5, 4), np.float32)


@pytest.mark.parametrize(
    "answer",
    [
        (BOX, [0.5], ["Car"]),
        {"boxes": np.array(BOX, np.float32), "scores": [0.5], "labels": ["Car"]},
        SimpleNamespace(boxes=[[*BOX[0], 3, 0]], scores=[0.5], labels=["Car"]),
    ],
)
def test_the_usual_shapes_of_an_answer(answer):
    [found] = as_detector(lambda clouds: [answer])([CLOUD])
    assert (found.boxes.tolist(), found.scores.tolist(), found.labels.tolist()) == (BOX, [0.5], ["Car"])


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([], "0 answers for a batch of 1"),
        ([None], "boxes, scores and labels"),
        ([([[1, 2, 3]], [1], ["Car"])], r"\(N, 7\)"),
        ([(BOX, [1, 1], ["Car"])], "1 boxes came with scores"),
        ([([[np.nan] * 7], [1], ["Car"])], "not finite"),
        ([(BOX, ["high"], ["Car"])], "not arrays of numbers"),
    ],
)
def test_a_wrong_answer_is_explained(answers, message):
    with pytest.raises(InputError, match=message):
        as_detector(lambda clouds: answers)([CLOUD])


class Stating:
    classes, intensity_max, batch_size, runtime, fingerprint = {0: "Car"}, 1, None, object(), 3

    def predict(self, clouds):
        sys.exit(0)


def test_attributes_are_read_through_methods_and_partials():
    detector = as_detector(functools.partial(Stating().predict))
    assert (detector.card.classes, detector.card.intensity_max, detector.card.batch_size) == (("Car",), 1, 1)
    other = type("Other", (Stating,), {})()
    assert detector.card.fingerprint not in (None, as_detector(other.predict).card.fingerprint)
    with pytest.raises(InputError, match="SystemExit"):
        detector([CLOUD])


def test_a_detector_cannot_change_the_scene():
    def normalising(clouds):
        clouds[0] *= 0
        return [([], [], [])]

    as_detector(normalising)([CLOUD])
    assert CLOUD.all()


def test_a_model_in_training_mode_is_left_as_it_came():
    import torch

    class Wrapped:
        def __init__(self):
            self.network = torch.nn.BatchNorm1d(4)

        def __call__(self, clouds):
            score = self.network(torch.from_numpy(clouds[0])).mean()
            return [(torch.tensor(BOX), score[None], ["Car"])]

    model = Wrapped()
    as_detector(model)([CLOUD])
    assert model.network.training
    assert not model.network.running_mean.any()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("python:no_such_module:make", "No module named"),
        ("python:math:nothing", "no attribute"),
        ("python:math", "python:module:factory"),
        ("python:builtins:dict", "cannot be called"),
        ("hf:facebook/detr-resnet-50", "camera model"),
        ("absent.pth", "no model file"),
    ],
)
def test_a_model_that_cannot_load_says_why(model, message):
    with pytest.raises(InputError, match=message):
        lidar.load_detector(model)
