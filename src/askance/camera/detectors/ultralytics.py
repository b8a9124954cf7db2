"""Ultralytics models, for users who have that package."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from askance.arrays import Array
from askance.camera.detections import Detections
from askance.camera.detectors.custom import CustomDetector
from askance.camera.detectors.protocol import NMS_IOU, SCORE_FLOOR
from askance.models.python import calling

_DEFAULT_SIZE = 640


class UltralyticsDetector(CustomDetector):
    """`model` is an `ultralytics.YOLO`, which does its own letterboxing and suppression."""

    def __init__(self, model: Any, name: str, size: int | None, device: str | None) -> None:
        self.classes = [model.names[index] for index in range(len(model.names))]
        self._device, self.runtime = device, device or "the model's own"
        self._adopt(model, name, size or _DEFAULT_SIZE)

    def _propose(self, images: Sequence[Array]) -> list[Detections]:
        with calling(self.user_model, self.name):
            results = self.user_model.predict(
                [np.ascontiguousarray(image[..., ::-1]) for image in images],  # It expects BGR.
                imgsz=self.input_size,
                conf=SCORE_FLOOR,
                iou=NMS_IOU,
                device=self._device,
                verbose=False,
            )
        names = np.array(self.classes)
        found = (result.boxes.cpu().numpy() for result in results)
        return [Detections.checked(b.xyxy, b.conf, names[b.cls.astype(int)], self.name) for b in found]
