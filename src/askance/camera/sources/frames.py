"""What every source gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from askance.arrays import Array
from askance.camera.detections import Detections
from askance.errors import InputError


@dataclass(frozen=True)
class Frame:
    #: A file's path within its source, or a frame's number within its video.
    id: str | int
    image: Array
    #: The video or folder that the frame belongs to.
    sequence: str = ""
    #: Whether it was taken just after the frame before it. A still was not.
    follows: bool = False
    time_s: float | None = None
    labels: Detections | None = None
    #: How many frames a live source has dropped so far.
    dropped: int = 0

    @property
    def name(self) -> str:
        """Unique within a source."""
        return self.id if isinstance(self.id, str) else f"{self.sequence}/{self.id:06d}"

    def to_json(self) -> dict[str, object]:
        return {"frame": self.id, "time_s": self.time_s, "sequence": self.sequence}


@dataclass(frozen=True)
class Source:
    """Frames, read afresh and one at a time whenever it is iterated."""

    name: str
    read: Callable[[], Iterator[Frame]]
    count: int | None = None
    #: A camera or a stream, which has no end and does not wait.
    live: bool = False
    #: What no output may overwrite.
    paths: tuple[Path, ...] = ()

    def __iter__(self) -> Iterator[Frame]:
        return self.read()

    def require_end(self) -> None:
        if self.live and self.count is None:
            raise InputError(f"{self.name} may never end; say how many frames to take with --limit")

    def first(self, limit: int | None) -> "Source":
        if limit is None:
            return self
        return replace(self, read=lambda: islice(self, limit), count=min(self.count or limit, limit))
