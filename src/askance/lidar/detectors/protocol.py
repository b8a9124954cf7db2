"""The interface of a loaded LiDAR detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from askance.arrays import Floats
from askance.lidar.boxes import Detections
from askance.lidar.scene import XYZI


@dataclass(frozen=True)
class DetectorCard:
    """A loaded detector's metadata: the input that it needs, and what identifies it."""

    name: str
    #: The class names that it can answer with; None if it does not say.
    classes: tuple[str, ...] | None = None
    #: The point fields that it is given, in this order.
    fields: tuple[str, ...] = XYZI
    #: The top of the intensity range that it was trained on; None takes intensity as stored.
    intensity_max: float | None = None
    #: Whether some values far above that are normal for it, as they are in Waymo's scans.
    intensity_open_ended: bool = False
    #: Whether it was trained on scans cropped to the labelled view, and so is given those.
    crops_to_view: bool = False
    #: Whether it was trained without the points in Waymo's no-label zones, and so is not given those.
    drops_no_label_zones: bool = False
    #: x0, y0, z0, x1, y1, z1 of the space that it sees, in its own frame; None if it does not say.
    bounds_m: tuple[float, ...] | None = None
    #: How many turns of the sensor were joined into each cloud in training; None if it does not say.
    sweeps: int | None = None
    #: A hash of all that its answers depend on: weights, settings, code, device and precision.
    #: None if that cannot be known; its answers are then reused only with --resume.
    fingerprint: str | None = None
    #: SHA-256 of the weights file, for the record.
    weights_sha256: str | None = None
    #: Where and how it runs, for the record, such as "cpu, float32".
    runtime: str | None = None
    #: Whether it runs on a GPU. Workers then share out the machine's GPUs.
    on_gpu: bool = False
    #: The most clouds that it gets in one call.
    batch_size: int = 1
    #: Set by Askance's loaders, so that a user's wrapper that copies this card does not pass for having
    #: stated its fingerprint, and is not given the wrapped detector's cached answers.
    made_by_askance: bool = False


class Detector(Protocol):
    """A batch of (P, fields) float32 clouds in, one Detections each out. Clouds may be empty."""

    @property
    def card(self) -> DetectorCard: ...

    def __call__(self, clouds: Sequence[Floats], /) -> list[Detections]: ...
