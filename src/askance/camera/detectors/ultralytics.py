"""Ultralytics models, for users who have that package."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from askance.arrays import Array
from askance.camera.detections import Detections, uncrossed
from askance.camera.detectors.custom import CustomDetector
from askance.camera.detectors.protocol import NMS_IOU, SCORE_FLOOR, fitted
from askance.errors import InputError
from askance.models.python import calling

_DEFAULT_SIZE = 640


def require_upright_boxes(task: str, model: object) -> None:
    if task not in ("detect", "segment", "pose"):
        raise InputError(
            f"{model} is a model for the task {task!r:.40}, which gives no upright boxes. "
            "Detection, segmentation and pose models are read"
        )


class UltralyticsDetector(CustomDetector):
    """`model` is an `ultralytics.YOLO` or `RTDETR`, which does its own padding and suppression."""

    def __init__(self, model: Any, name: str, size: int | None, device: str | None) -> None:
        with calling(model, name):
            self.classes = [model.names[index] for index in range(len(model.names))]
        require_upright_boxes(getattr(model, "task", "detect"), name)
        self._device, self.runtime = device, device or "the model's own"
        self._adopt(model, name, size)
        self._stretches = type(model).__name__ == "RTDETR"
        self._fixed_batch: int | None = None
        own, any_size = getattr(model, "overrides", {}).get("imgsz") or _DEFAULT_SIZE, True
        if isinstance(getattr(model, "model", None), str):
            # An exported file. Its size and batch are known only once `predict` has opened it, which older
            # releases do before they fail on the wrong size or batch.
            with suppress(InputError):
                self._predict([np.zeros((32, 32, 3), np.uint8)])
            export = getattr(getattr(model, "predictor", None), "model", None)
            own, any_size = getattr(export, "imgsz", own), getattr(export, "dynamic", False)
            self.batch_size = self._fixed_batch = getattr(export, "batch", 1)
        height, width = np.broadcast_to(own, 2).tolist()
        if size not in (None, max(width, height)):
            if not any_size:
                raise InputError(f"{name} was exported for {width} × {height}, and takes no other size")
            height = width = size
        self._size, self.input_size = (width, height), max(width, height)
        self.preprocessing = f"ultralytics, {width} × {height}"

    def _use_version_1(self) -> None:
        self._stretches, self._size = False, (max(self._size),) * 2

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        return self._size if self._stretches else fitted((width, height), self._size)

    def _propose(self, images: Sequence[Array]) -> list[Detections]:
        width, height = self._size
        spare = [images[-1]] * ((self._fixed_batch or 0) - len(images))
        results = self._predict([*images, *spare], imgsz=width if width == height else [height, width])
        names = np.array(self.classes)
        found = (result.boxes.cpu().numpy() for result in results[: len(images)])
        return [
            Detections.checked(uncrossed(b.xyxy), b.conf, names[b.cls.astype(int)], self.name) for b in found
        ]

    def _predict(self, images: Sequence[Array], **options: Any) -> list[Any]:
        bgr = [np.ascontiguousarray(image[..., ::-1]) for image in images]
        with calling(self.user_model, self.name):
            return list(
                self.user_model.predict(
                    bgr, conf=SCORE_FLOOR, iou=NMS_IOU, device=self._device, verbose=False, **options
                )
            )
