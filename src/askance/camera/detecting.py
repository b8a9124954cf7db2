"""A detector's boxes for each frame of a source."""

from collections.abc import Iterator
from typing import Any

from askance.camera.detections import Detections
from askance.camera.detectors import DEFAULT_MODEL, as_detector
from askance.camera.sources import Frame, as_source
from askance.camera.sources.sequences import batches, placed


def detect(
    source: Any, detector: Any = DEFAULT_MODEL, *, limit: int | None = None
) -> Iterator[tuple[Frame, Detections]]:
    frames, model = as_source(source, limit), as_detector(detector)
    for batch in batches(placed(frames), 1 if frames.live else model.batch_size):
        own = [frame for frame, _ in batch]
        yield from zip(own, model([frame.image for frame in own]), strict=True)
