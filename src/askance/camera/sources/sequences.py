"""The old home of `batches` and `placed`."""

from askance.camera.sources.frames import batches as batches
from askance.monitoring.evidence import placed as placed
