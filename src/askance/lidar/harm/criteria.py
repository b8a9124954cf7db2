"""What counts as found, as a hazard and as a phantom."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats, Mask
from askance.errors import InputError
from askance.lidar.classes import find_class, iou_threshold


@dataclass(frozen=True)
class Criteria:
    """The thresholds by which an audit judges boxes."""

    #: The 3D IoU at which an object is found: one for all classes, or by class. By default, KITTI's.
    iou: float | Mapping[str, float] | None = None
    #: Where harm counts, in metres from the sensor: a radius, or (x_min, x_max, y_min, y_max).
    zone_m: float | tuple[float, ...] = 40.0
    #: An object is a hazard if its box lies more than this much further from an axis than it does.
    tolerance_m: float = 0.2
    #: A box on nothing is a phantom from this score on, and a faint phantom below it.
    phantom_score: float = 0.5

    def __post_init__(self) -> None:
        ious = self.iou.values() if isinstance(self.iou, Mapping) else [1 if self.iou is None else self.iou]
        if not all(0.1 <= iou <= 1 for iou in ious):
            raise InputError("--iou must be from 0.1 to 1")
        zone = np.array(self.zone_m, float).ravel()
        circle = len(zone) == 1 and zone[0] > 0
        rectangle = len(zone) == 4 and (zone[::2] < zone[1::2]).all()
        if not (np.isfinite(zone).all() and (circle or rectangle)):
            raise InputError(
                "--zone takes metres from the sensor: a radius such as 40, or X_MIN,X_MAX,Y_MIN,Y_MAX such "
                "as 0,60,-5,5, with x forward and y left"
            )
        object.__setattr__(self, "zone_m", float(zone[0]) if circle else tuple(zone.tolist()))
        if not 0 < self.tolerance_m < math.inf:
            raise InputError("--tolerance must be a number of metres above 0")
        if not math.isfinite(self.phantom_score):
            raise InputError("--phantom-score must be a finite number")

    def iou_of(self, class_name: str) -> float:
        if isinstance(self.iou, Mapping):
            return self.iou.get(find_class(class_name, self.iou) or "", iou_threshold(class_name))
        return self.iou or iou_threshold(class_name)

    def check_classes(self, known: Collection[str]) -> None:
        """Refuse an IoU for a class that is not `known`, since a misspelt one would change nothing."""
        for name in self.iou if isinstance(self.iou, Mapping) else ():
            if not find_class(name, known):
                raise InputError(f"--iou names {name!r}; the classes are {', '.join(sorted(set(known)))}")

    def in_zone(self, boxes: Floats, origin: Floats, heading: float) -> Mask:
        """Whether each box's centre is in the zone of a sensor at `origin`, whose vehicle has this yaw."""
        x, y = (boxes[:, :2] - origin[:2]).T
        if not isinstance(self.zone_m, tuple):
            return np.asarray(np.hypot(x, y) <= self.zone_m)
        x, y = x * np.cos(heading) + y * np.sin(heading), y * np.cos(heading) - x * np.sin(heading)
        x_min, x_max, y_min, y_max = self.zone_m
        return np.asarray((x_min <= x) & (x <= x_max) & (y_min <= y) & (y <= y_max))
