"""A user's `python:` or `cmd:` model as a LiDAR detector."""

from collections.abc import Sequence

from askance.arrays import Floats
from askance.errors import InputError
from askance.execution.hashing import code_fingerprint, fingerprint
from askance.lidar.boxes import Detections
from askance.lidar.detectors.protocol import DetectorCard
from askance.lidar.scene import XYZI
from askance.models.class_names import label_names
from askance.models.contract import UserModel
from askance.models.worker import Answer


class CustomDetector:
    user_code = True

    def __init__(self, model: UserModel) -> None:
        self.adapter, stated = model, model.metadata
        self.card = DetectorCard(
            model.name,
            classes=stated.classes,
            fields=stated.fields or XYZI,
            intensity_max=stated.intensity_max,
            intensity_open_ended=stated.intensity_open_ended,
            crops_to_view=stated.crops_to_view,
            drops_no_label_zones=stated.drops_no_label_zones,
            bounds_m=stated.bounds_m,
            sweeps=stated.sweeps,
            fingerprint=stated.fingerprint
            and fingerprint(stated.model_dump_json(), model.origin, code_fingerprint("")),
            weights_sha256=stated.weights_sha256,
            runtime=stated.runtime,
            on_gpu=stated.on_gpu,
            batch_size=stated.batch_size or 1,
            made_by_askance=True,
        )

    def __call__(self, clouds: Sequence[Floats], /) -> list[Detections]:
        return [self._detections(answer) for answer in self.adapter(clouds)]

    def _detections(self, answer: Answer) -> Detections:
        (boxes, scores, labels), classes, name = answer, self.card.classes, self.card.name
        if labels is None:
            raise InputError(f"{name} must give boxes, scores and labels for each cloud")
        # Where the data's classes are called "1" and "2", a number is already a name.
        if classes and not all(map(str.isdecimal, classes)):
            labels = label_names(labels, classes, name)
        return Detections.checked(boxes, scores, labels, source=f"the detector {name}")
