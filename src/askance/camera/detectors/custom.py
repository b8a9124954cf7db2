"""A user's `python:` or `cmd:` model as a camera detector."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from askance.arrays import Array
from askance.camera.detections import Detections
from askance.camera.detectors.protocol import NMS_IOU, SCORE_FLOOR, Detector, select_boxes
from askance.errors import InputError
from askance.execution.hashing import fingerprint
from askance.models.class_names import label_names
from askance.models.contract import Metadata, UserModel
from askance.models.python import PythonModel, calling, held_modules, read_metadata


def tensor_hashes(module: Any) -> dict[str, str]:
    """A hash of each tensor of a PyTorch module, by its name."""
    return {
        name: fingerprint((entry.dequantize() if entry.is_quantized else entry).cpu().float().numpy())
        for name, entry in module.state_dict().items()
        if hasattr(entry, "is_quantized")
    }


def combined_sha256(hashes: dict[str, str], classes: Sequence[str] | None) -> str:
    """One hash of `tensor_hashes` and the class names, which monitors store."""
    # Without the tensors' names and order, since releases of a library change both.
    return fingerprint(sorted(hashes.values()), list(classes or ()))


def refuse_bad_scores(scores: Any, name: str) -> None:
    """`scores` is an array or a tensor. NaN is refused too."""
    if not ((scores >= 0) & (scores <= 1)).all():
        raise InputError(f"{name} gave a score that is not from 0 to 1")


class CustomDetector(Detector):
    """The base of detectors that run a user's own object."""

    @property
    def metadata(self) -> Metadata:
        return self._metadata

    def _adopt(self, model: Any, name: str, size: int | None, stated: Metadata | None = None) -> None:
        """Take over what `model` states about itself. `name` is used if it states none."""
        stated = stated or read_metadata(model, "camera", name)
        self.user_model = model
        self.name, self.input_size, self._metadata = stated.name or name, size, stated
        self.spec, self.classes = name, self.classes or stated.classes
        self.on_gpu, self.batch_size = stated.on_gpu or self.on_gpu, stated.batch_size or self.batch_size
        self.weights_sha256 = stated.weights_sha256
        if self.weights_sha256 is None and (modules := held_modules(model)):
            with calling(model, name):
                self.weights_sha256 = fingerprint(
                    sorted(combined_sha256(tensor_hashes(own), self.classes) for own in modules)
                )


class CallableDetector(CustomDetector):
    """A callable or a command, which gives boxes, scores and labels but no gradients."""

    def __init__(self, adapter: UserModel, name: str, size: int | None) -> None:
        self.adapter, self.origin = adapter, adapter.origin
        self.runtime = adapter.metadata.runtime or "the model's own"
        model = adapter.function if isinstance(adapter, PythonModel) else adapter
        self._adopt(model, name, size, adapter.metadata)

    def _propose(self, images: Sequence[Array]) -> list[Detections]:
        step = -1 if self.metadata.channel_order == "bgr" else 1
        return [
            self._detections(*answer) for answer in self.adapter([image[..., ::step] for image in images])
        ]

    def _detections(self, boxes: Array, scores: Array, labels: Array | None) -> Detections:
        refuse_bad_scores(scores, self.name)
        if boxes.size and boxes.max() <= 1 and (boxes % 1).any():
            raise InputError(f"{self.name} gave boxes that run from 0 to 1; give them in pixels")
        if labels is None:
            if scores.ndim != 2 or self.classes is None:
                raise InputError(
                    f"{self.name} must give labels, or state its classes and give a score for each"
                )
            return select_boxes(boxes, scores, self.classes, NMS_IOU, self.name)
        if labels.dtype.kind in "iuf" and labels.shape == scores.shape:
            # Exported models pad their answers with rows of score 0 and label -1.
            labels = np.where(scores < SCORE_FLOOR, 0, labels)
        found = Detections.checked(boxes, scores, label_names(labels, self.classes, self.name), self.name)
        if found.boxes.shape[1] != 4:
            raise InputError(f"{self.name} gave boxes of shape {boxes.shape}, not (K, 4)")
        return found[found.scores >= SCORE_FLOOR]
