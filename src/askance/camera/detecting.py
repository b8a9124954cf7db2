"""A detector's boxes for each frame of a source."""

from collections.abc import Iterator
from typing import Any

from askance.camera.detections import Detections
from askance.camera.detectors import DEFAULT_MODEL, as_detector
from askance.camera.sources import Frame, as_source
from askance.camera.sources.frames import batches
from askance.models.contract import naming_frames
from askance.monitoring.evidence import placed


def detect(
    source: Any, detector: Any = DEFAULT_MODEL, *, limit: int | None = None
) -> Iterator[tuple[Frame, Detections]]:
    """Each frame of `source`, with the objects found in it."""
    frames, model = as_source(source, limit), as_detector(detector)
    for batch in batches(placed(frames), 1 if frames.live else model.batch_size):
        own = [frame for frame, _ in batch]
        with naming_frames(frame.name for frame in own):
            found = model([frame.image for frame in own])
        yield from zip(own, found, strict=True)
