"""Probes: images that a monitor's file stores with the model's answer, to recognise the model by later."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import cv2
import numpy as np
from pydantic import BaseModel

from askance.arrays import Array
from askance.camera.detections import Detections
from askance.camera.detectors import Detector
from askance.camera.images import decode_image, encoded, size_of
from askance.camera.monitor.checks import CheckSet
from askance.errors import InputError
from askance.models.contract import is_user_code

MAX_PROBES = 4
# Of all probes together, so that the monitor's file stays within its limit.
_MAX_IMAGE_BYTES = 30_000_000
_DRAWINGS_TRIED, _BOXES_KEPT, _REPEATS = 32, 20, 4
# Another device or thread count moves a score, and a box's sides as a share of the image, by less than this.
_SCORE_TOLERANCE, _SIDE_TOLERANCE = 0.005, 0.002
# A box at the model's own cut-off, or tied in suppression, may come or go with the last digit.
_SHARE_THAT_MAY_DIFFER = 0.1


class Probe(BaseModel, frozen=True, extra="forbid"):
    #: A PNG file, in base 64.
    image: str
    #: The strongest proposals in it, in pixels.
    boxes: list[tuple[float, float, float, float]]
    scores: list[float]
    labels: list[str]

    @classmethod
    def of(cls, detector: Detector, image: Array) -> "Probe":
        [found] = detector.propose([image])
        strongest = found[np.argsort(-found.scores, kind="stable")[:_BOXES_KEPT]]
        png = encoded(image, ".png", cv2.IMWRITE_PNG_COMPRESSION, 6) if len(found) else b""
        return cls(image=base64.b64encode(png).decode(), **strongest.to_json())

    def pixels(self) -> Array:
        try:
            return decode_image(base64.b64decode(self.image), "a probe")
        except ValueError as error:
            raise InputError(f"a probe's image is damaged: {error}") from error

    def matches(self, detector: Detector) -> bool:
        """Whether `detector` gives the stored answer."""
        image = self.pixels()
        stored = Detections.checked(self.boxes, self.scores, self.labels, source="a probe")
        [found] = detector.propose([image])
        # Both sides are compared down to the same score, so that new boxes count as well as lost ones.
        least = min(self.scores) - _SCORE_TOLERANCE if len(stored) == _BOXES_KEPT else 0
        found = found[found.scores >= least]
        same = (
            (stored.labels[:, None] == found.labels)
            & (np.abs(stored.scores[:, None] - found.scores) <= _SCORE_TOLERANCE)
            & (np.abs(stored.boxes[:, None] - found.boxes).max(axis=2) <= _SIDE_TOLERANCE * max(image.shape))
        )
        new = ~same.any(axis=0) & (found.scores > least + 2 * _SCORE_TOLERANCE)
        differing = max(np.sum(~same.any(axis=1)), np.sum(new))
        return len(stored) > 0 and bool(differing <= _SHARE_THAT_MAY_DIFFER * len(stored))


def make_probes(detector: Detector, candidates: Iterable[Array]) -> list[Probe]:
    """Probes from the first few of the images that suit, so the list may be empty.

    An image in which the model finds nothing would prove nothing. Nor would any, if its answers vary.
    """
    probes: list[Probe] = []
    for image in candidates:
        probe = Probe.of(detector, detector.shrink(image))
        if probe.scores and sum(len(kept.image) for kept in [*probes, probe]) <= _MAX_IMAGE_BYTES:
            probes.append(probe)
        if len(probes) == MAX_PROBES:
            break
    return probes if all(probe.matches(detector) for probe in probes * _REPEATS) else []


def drawn_probes(detector: Detector, frames: Sequence[Array]) -> list[Probe]:
    """Probes of the size of `frames`, from drawings that hold none of their pixels."""
    size = detector.working_size(*size_of(frames[0]))
    sketches = (_sketch(frame, detector([frame])[0]) for frame in frames)
    for drawings in (_drawn_streets(size), _plain_shapes(size), sketches):
        # A model may be unable to take anything but its own data. That must not stop a calibration.
        with suppress(InputError):
            if probes := make_probes(detector, drawings):
                return probes
    return []


def probe_score(checks: CheckSet, name: str, probes: Sequence[Probe]) -> float | None:
    """A check's score on a fixed image. None for a built-in check, and for a user's model without probes."""
    alone = replace(checks, checks={name: checks.checks[name]}, seed=0)
    if not any(map(is_user_code, alone.code())) or (checks.detector.user_code and not probes):
        return None
    image = probes[0].pixels() if probes else next(_drawn_streets((640, 360)))
    [check_input] = alone.run_detector([image], ["probe"])
    return alone.scores(check_input)[name]


def _plain_shapes(size: tuple[int, int]) -> Iterator[Array]:
    """A white, black or pure-coloured block, for models that look for brightness or a colour."""
    # The block fades out to the left, so that its box moves if the model's threshold does.
    opacity = np.zeros((8, 320, 1))
    opacity[2:6, 40:280, 0] = np.linspace(0, 2, 240).clip(max=1)
    for colour, background in product(product((255, 0), repeat=3), (0, 110, 255)):
        image = (opacity * colour + (1 - opacity) * background).round().astype(np.uint8)
        yield cv2.resize(image, size, interpolation=cv2.INTER_NEAREST)


def _sketch(frame: Array, found: Detections) -> Array:
    """The frame's mean colour, with each found box filled with its own mean colour."""
    sketch = np.full_like(frame, frame.mean((0, 1)))
    for left, top, right, bottom in found.boxes.clip(0, max(frame.shape)).round().astype(int):
        if (inside := frame[top:bottom, left:right]).size:
            sketch[top:bottom, left:right] = inside.mean((0, 1))
    return sketch


def _drawn_streets(size: tuple[int, int]) -> Iterator[Array]:
    """Cartoons of cars, people and signs in many colours, so that most detectors find something."""
    rng = np.random.default_rng(0)
    for _ in range(_DRAWINGS_TRIED):
        street = np.empty((360, 640, 3), np.uint8)
        street[:170], street[170:] = (rng.integers(120, 200), 200, 235), rng.integers(20, 130)
        for left, shapes in zip(rng.permutation(4) * 160, _OBJECTS, strict=True):
            colour = rng.integers(0, 5, 3) * 255 // 4
            scale, top = rng.uniform(0.9, 1.6), rng.uniform(110, 200)
            for fill, corners in shapes:
                points = (np.reshape(corners, (-1, 2)) * scale + (left, top)).astype(np.int32)
                cv2.fillPoly(street, [points], fill or colour.tolist(), cv2.LINE_AA)
        # A repeating grain exercises the model's fine filters, and still compresses well.
        grain = np.tile(rng.integers(-6, 7, (16, 16, 3)), (size[1] // 16 + 1, size[0] // 16 + 1, 1))
        yield (cv2.resize(street, size) + grain[: size[1], : size[0]]).clip(0, 255).astype(np.uint8)


def _box(left: int, top: int, right: int, bottom: int) -> list[int]:
    return [left, top, right, top, right, bottom, left, bottom]


def _disc(x: int, y: int, radius: int, sides: int = 16) -> Array:
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    return np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)])


_DARK, _WHITE, _RED, _SKIN = (20, 22, 26), (240, 240, 240), (205, 20, 25), (215, 165, 135)
_GLASS, _STEEL = (50, 65, 75), (150, 155, 160)
#: Each is polygons within 100 × 100, with their colours. None stands for the object's own colour.
_OBJECTS: list[list[tuple[tuple[int, int, int] | None, list[int] | Array]]] = [
    [  # A car from the side
        (_DARK, _box(3, 72, 97, 81)),
        (None, [1, 74, 1, 60, 5, 56, 17, 54, 29, 43, 58, 43, 72, 55, 94, 59, 99, 65, 99, 74]),
        (_GLASS, [22, 55, 31, 46, 43, 46, 43, 55]), (_GLASS, [46, 55, 46, 46, 57, 46, 67, 55]),
        *((fill, _disc(x, 73, radius)) for x in (20, 79) for fill, radius in ((_DARK, 9), (_STEEL, 5))),
    ],
    [  # A person
        (_DARK, [41, 54, 59, 54, 63, 100, 55, 100, 50, 66, 45, 100, 37, 100]),
        (None, [50, 15, 62, 19, 67, 52, 62, 53, 59, 30, 59, 56, 41, 56, 41, 30, 38, 53, 33, 52, 38, 19]),
        (_DARK, _disc(50, 7, 7)), (_SKIN, _disc(50, 10, 6)),
    ],
    [  # A stop sign
        (_DARK, _box(48, 50, 52, 100)), (_WHITE, _disc(50, 30, 32, 8)), (_RED, _disc(50, 30, 29, 8)),
        *((_WHITE, _box(left, 22, left + 8, 38)) for left in (28, 40, 52, 64)),
    ],
    [(None, _box(5, 10, 95, 90))],  # A plain block
]  # fmt: skip
