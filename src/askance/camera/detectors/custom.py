"""Users' own detectors: any callable, or any PyTorch module that gives its candidates."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from askance.arrays import Array
from askance.camera.detections import Detections
from askance.camera.detectors.protocol import NMS_IOU, SCORE_FLOOR, Detector, select_boxes
from askance.errors import InputError
from askance.execution.hashing import fingerprint
from askance.execution.loading import Loading
from askance.execution.surroundings import Surroundings
from askance.execution.user_code import inspect_user_code
from askance.models.torch_modules import evaluating, held_modules

_COLUMNS = ("boxes", "scores", "labels")


@contextmanager
def calling(model: Any, name: str) -> Iterator[None]:
    """Run a user's model in evaluation mode, and hand it back as it came. Its faults are bad input."""
    try:
        with evaluating(model):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} failed: {type(error).__name__}: {error}") from error


def wants_bgr(model: Any) -> bool:
    order = getattr(model, "channel_order", "rgb")
    if order not in ("rgb", "bgr"):
        raise InputError(f"a detector's channel_order is 'rgb' or 'bgr', not {order!r}")
    return bool(order == "bgr")


def tensors_sha256(entries: Iterable[Any], class_names: Sequence[str] | None) -> str:
    # Sorted, since releases of a library rename and reorder a model's tensors.
    tensors = sorted(
        fingerprint((entry.dequantize() if entry.is_quantized else entry).cpu().float().numpy())
        for entry in entries
        if hasattr(entry, "is_quantized")
    )
    return fingerprint(tensors, list(class_names or ()))


def listed_names(model: Any) -> list[str] | None:
    """A model's class names, from a sequence or from a mapping of numbers to names."""
    names = getattr(model, "class_names", None)
    if isinstance(names, Mapping):
        # Some models leave gaps among their numbers.
        by_number = {int(number): name for number, name in names.items()}
        names = [by_number.get(number, number) for number in range(max(by_number, default=-1) + 1)]
    return None if names is None else list(map(str, names))


class UsersDetector(Detector):
    """A model that is the user's own object. It may name its weights with a `sha256` attribute."""

    surroundings: Surroundings
    loading: Loading | None = None

    def _adopt(self, model: Any, name: str, size: int | None) -> None:
        self._model, self.name, self.input_size = model, name, size
        self.user_model = model
        self.surroundings = Surroundings({})
        if (own := getattr(model, "sha256", None)) is not None:
            self.sha256 = str(own)
        elif modules := held_modules(model):
            with calling(model, name):
                self.sha256 = fingerprint(
                    sorted(tensors_sha256(own.state_dict().values(), self.class_names) for own in modules)
                )

    def _model_fingerprint(self) -> str | None:
        if (code := inspect_user_code(self._model, self.loading)) is None:
            return None
        self.surroundings.add(code.surroundings)
        return code.fingerprint


class CallableDetector(UsersDetector):
    """`model(images)` gives, for each image, its boxes, scores and labels: as attributes, keys or a tuple."""

    def __init__(self, model: Any, name: str, size: int | None) -> None:
        if not callable(model):
            raise InputError(f"{name} gave a {type(model).__name__}, which cannot be called on images")
        with calling(model, name):
            self.class_names, self.runtime = listed_names(model), "the model's own"
        self._channel_step = -1 if wants_bgr(model) else 1
        self._adopt(model, name, size)

    def _propose(self, images: Sequence[Array]) -> list[Detections]:
        with calling(self._model, self.name):
            # Copies, so that a model which draws on its input cannot change what is measured.
            results = list(self._model([image[..., :: self._channel_step].copy() for image in images]))
            if len(results) != len(images):
                raise InputError(f"{self.name} gave {len(results)} results for {len(images)} images")
            return [self._detections(*map(_as_array, self._columns(result))) for result in results]

    def _columns(self, result: Any) -> list[Any]:
        if isinstance(result, Mapping):
            columns = [result[name] for name in _COLUMNS if name in result]
        elif hasattr(result, "boxes"):
            columns = [getattr(result, name) for name in _COLUMNS if hasattr(result, name)]
        else:
            columns = list(result) if isinstance(result, Sequence) else []
        if len(columns) not in (2, 3):
            raise InputError(
                f"{self.name} gave a {type(result).__name__} for an image; give its boxes, scores and labels "
                "as a tuple, or under those names"
            )
        return columns

    def _detections(self, boxes: Array, scores: Array, labels: Array | None = None) -> Detections:
        if scores.size and not (scores.min() >= 0 and scores.max() <= 1):
            raise InputError(f"{self.name} gave a score that is not from 0 to 1")
        if boxes.size and boxes.max() <= 1 and (boxes % 1).any():
            raise InputError(f"{self.name} gave boxes that run from 0 to 1; give them in pixels")
        if labels is None:
            if scores.ndim != 2 or self.class_names is None:
                raise InputError(f"{self.name} must give labels, or have class_names and a score for each")
            return select_boxes(boxes, scores, self.class_names, NMS_IOU, self.name)
        labels = labels.ravel()
        if labels.dtype.kind in "iuf" and labels.shape == scores.shape:
            # Exported models pad their answers with rows of score 0 and label -1.
            labels = np.where(scores < SCORE_FLOOR, 0, labels)
        found = Detections.from_arrays(boxes, scores, self._names(labels), self.name)
        if found.boxes.shape[1] != 4:
            raise InputError(f"{self.name} gave boxes of shape {boxes.shape}, not (K, 4)")
        return found[found.scores >= SCORE_FLOOR]

    def _names(self, labels: Array) -> list[Any]:
        if labels.dtype.kind not in "iuf":
            return list(labels.astype(np.str_))
        names = self.class_names
        count = len(names) if names else np.inf
        if (wrong := labels[(labels % 1 != 0) | (labels < 0) | (labels >= count)]).size:
            raise InputError(
                f"{self.name} gave the label {wrong[0]}, which is the number of none of its classes"
            )
        return [names[number] if names else number for number in labels.astype(int).tolist()]


def _as_array(column: Any) -> Array:
    return np.asarray(column.detach().cpu() if hasattr(column, "detach") else column)
