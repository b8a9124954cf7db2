"""Draws boxes and verdicts on images."""

import cv2
import numpy as np

from askance.arrays import Array, Floats
from askance.camera.detections import Detections
from askance.camera.images import encoded, size_of
from askance.camera.monitor.verdict import Verdict

Colour = tuple[int, int, int]
GREEN, ORANGE, RED, BLUE = (0, 200, 140), (255, 176, 0), (213, 50, 30), (86, 180, 233)
_THUMBNAIL_WIDTH = 560


def _draw_boxes(image: Array, boxes: Floats, captions: list[str], colours: list[Colour]) -> None:
    line = max(round(image.shape[1] / 600), 1)
    corners = boxes.clip(-10, np.tile(size_of(image), 2) + 10).round().astype(int).tolist()
    for (left, top, right, bottom), caption, colour in zip(corners, captions, colours, strict=True):
        cv2.rectangle(image, (left, top), (right, bottom), colour, line + 1)
        _draw_text(image, caption, (max(left, 0), max(top - 4, 12 * line)), 0.38 * line, colour, line)


def _draw_text(
    image: Array, text: str, place: tuple[int, int], size: float, colour: Colour, line: int
) -> None:
    for ink, width in (((0, 0, 0), line + 2), (colour, line)):
        cv2.putText(image, text, place, cv2.FONT_HERSHEY_SIMPLEX, size, ink, width, cv2.LINE_AA)


def thumbnail(image: Array, found: Detections, aspect: float) -> bytes:
    """A small JPEG, `aspect` times as wide as it is high, with boxes given in fractions of the image."""
    size = _THUMBNAIL_WIDTH, int(np.clip(_THUMBNAIL_WIDTH / aspect, 16, 1000))
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    captions = [f"{label} {score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)]
    _draw_boxes(small, found.transformed(size).boxes, captions, [GREEN] * len(found))
    return encoded(small, ".jpg", cv2.IMWRITE_JPEG_QUALITY, 82)


def annotated(image: Array, verdict: Verdict) -> Array:
    """A copy of `image` with the verdict, the tracks (orange if coasting) and the doubted regions (red)."""
    canvas, tracks = image.copy(), verdict.tracks
    captions = [f"{label} {number}" for label, number in zip(tracks.labels, tracks.ids, strict=True)]
    _draw_boxes(
        canvas, tracks.boxes, captions, [ORANGE if coasting else GREEN for coasting in tracks.coasting]
    )
    fired = [result for result in verdict.checks if result.fired]
    for result in fired:
        regions = np.reshape(result.regions, (-1, 4))
        _draw_boxes(canvas, regions, [""] * len(regions), [RED] * len(regions))
    if verdict.fault:
        words, colour = f"SENSOR FAULT: {verdict.fault}", BLUE
    elif verdict.alarm:
        words, colour = "ALARM", RED
    else:
        words, colour = ("suspicious", ORANGE) if verdict.suspicious else ("clear", GREEN)
    line = max(round(image.shape[1] / 600), 1)
    if verdict.alarm or verdict.fault:
        cv2.rectangle(canvas, (0, 0), size_of(canvas), colour, 8 * line)
    if not verdict.fault:
        words += f"   distance {verdict.distance:.2f}"
    causes = [result.name for result in fired] if len(verdict.checks) > 1 else []
    for row, text in enumerate([words, *causes], 1):
        _draw_text(canvas, text, (12 * line, 24 * line * row), 0.55 * line, colour, line)
    return canvas
