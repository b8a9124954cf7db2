"""A user's PyTorch model with `candidates`, through which gradient attacks can run."""

from typing import Any

import torch
from torch import Tensor

from askance.camera.detectors.custom import CustomDetector, refuse_bad_scores
from askance.camera.detectors.network import Candidates, NetworkDetector
from askance.errors import InputError
from askance.models.devices import Runtime
from askance.models.python import calling, held_modules


class CustomNetworkDetector(CustomDetector, NetworkDetector):
    """`model.candidates(batch)` takes (batch, 3, height, width) from 0 to 1, and gives boxes and scores.

    The boxes are (batch, N, 4) in the batch's pixels, and the scores (batch, N, classes).
    The model stays on the device and in the number format that it came in.
    """

    def __init__(self, model: Any, name: str, size: int | None) -> None:
        self.classes = ()
        self.nms_iou = getattr(model, "nms_iou", self.nms_iou)
        self._adopt(model, name, size)
        if not self.classes:
            raise InputError(f"{name} has candidates(), so it also needs `classes` or `class_names`")
        weights = (weight for module in held_modules(model) for weight in module.parameters())
        weight = next(weights, torch.empty(0))
        super().__init__(self._candidates, Runtime(weight.device, weight.dtype))
        self.batch_size = self.metadata.batch_size or self.batch_size

    def _candidates(self, pixels: Tensor) -> Candidates:
        with calling(self.user_model, self.name):
            bgr = self.metadata.channel_order == "bgr"
            boxes, scores = self.user_model.candidates((pixels.flip(1) if bgr else pixels).contiguous())
            refuse_bad_scores(scores, self.name)
            height, width = pixels.shape[2:]
            return Candidates(
                boxes.float() / torch.tensor([width, height] * 2).to(boxes.device), scores.float()
            )
