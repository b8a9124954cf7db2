"""Users' own detectors: any callable, or any PyTorch module that gives its candidates."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from askance.arrays import Array
from askance.camera.detections import Detections
from askance.camera.detectors.protocol import NMS_IOU, SCORE_FLOOR, Detector, select_boxes
from askance.errors import InputError
from askance.runs.hashing import fingerprint
from askance.runs.user_code import user_code_fingerprint

_COLUMNS = ("boxes", "scores", "labels")


@contextmanager
def calling(model: Any, name: str) -> Iterator[None]:
    """Run a user's model in evaluation mode, and hand it back as it came. Its faults are bad input."""
    modules = list(model.modules()) if hasattr(model, "training") and hasattr(model, "modules") else []
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed: {type(error).__name__}: {error}") from error
    finally:
        for module in training:
            module.training = True


def wants_bgr(model: Any) -> bool:
    order = getattr(model, "channel_order", "rgb")
    if order not in ("rgb", "bgr"):
        raise InputError(f"a detector's channel_order is 'rgb' or 'bgr', not {order!r}")
    return bool(order == "bgr")


def tensors_sha256(module: Any, class_names: Sequence[str] | None) -> str:
    # Sorted, since releases of a library rename and reorder a model's tensors.
    tensors = sorted(fingerprint(tensor.cpu().float().numpy()) for tensor in module.state_dict().values())
    return fingerprint(tensors, list(class_names or ()))


class UsersDetector(Detector):
    """A model that is the user's own object. It may name its weights with a `sha256` attribute."""

    def _adopt(self, model: Any, name: str, size: int | None) -> None:
        self._model, self.name, self.input_size = model, name, size
        self.sha256 = getattr(model, "sha256", None)
        if self.sha256 is None and hasattr(model, "state_dict"):
            self.sha256 = tensors_sha256(model, self.class_names)

    def _model_fingerprint(self) -> str | None:
        return user_code_fingerprint(self._model)


class CallableDetector(UsersDetector):
    """`model(images)` gives, for each image, its boxes, scores and labels: as attributes, keys or a tuple."""

    def __init__(self, model: Any, name: str, size: int | None) -> None:
        if not callable(model):
            raise InputError(f"{name} gave a {type(model).__name__}, which cannot be called on images")
        self.class_names, self.runtime = getattr(model, "class_names", None), "the model's own"
        self._channel_step = -1 if wants_bgr(model) else 1
        self._adopt(model, name, size)

    def _propose(self, images: Sequence[Array]) -> list[Detections]:
        with calling(self._model, self.name):
            # Copies, so that a model which draws on its input cannot change what is measured.
            results = list(self._model([image[..., :: self._channel_step].copy() for image in images]))
            if len(results) != len(images):
                raise InputError(f"{self.name} gave {len(results)} results for {len(images)} images")
            return [self._detections(*map(_as_array, _columns(result))) for result in results]

    def _detections(self, boxes: Array, scores: Array, labels: Array | None = None) -> Detections:
        if scores.size and not (scores.min() >= 0 and scores.max() <= 1):
            raise InputError(f"{self.name} gave a score that is not from 0 to 1")
        if labels is None:
            if scores.ndim != 2 or self.class_names is None:
                raise InputError(f"{self.name} must give labels, or have class_names and a score for each")
            return select_boxes(boxes, scores, self.class_names, NMS_IOU, self.name)
        if labels.size and labels.dtype.kind in "iuf":
            numbers = labels.astype(int).tolist()
            labels = np.array(numbers if self.class_names is None else [self.class_names[n] for n in numbers])
        found = Detections.from_arrays(boxes, scores, labels, self.name)
        if found.boxes.shape[1] != 4:
            raise InputError(f"{self.name} gave boxes of shape {boxes.shape}, not (K, 4)")
        return found[found.scores >= SCORE_FLOOR]


def _columns(result: Any) -> list[Any]:
    if isinstance(result, Mapping):
        return [result[name] for name in _COLUMNS if name in result]
    if hasattr(result, "boxes"):
        return [getattr(result, name) for name in _COLUMNS if hasattr(result, name)]
    return list(result)


def _as_array(column: Any) -> Array:
    return np.asarray(column.detach().cpu() if hasattr(column, "detach") else column)
