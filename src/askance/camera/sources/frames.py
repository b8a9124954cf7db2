"""What every source gives."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from askance.arrays import Array
from askance.camera.detections import Detections
from askance.errors import InputError


def _storable(name: str) -> str:
    """A file's name need not be UTF-8, and what is written in JSON, Parquet and pages must be."""
    return name.encode(errors="backslashreplace").decode()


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

    def __post_init__(self) -> None:
        object.__setattr__(self, "sequence", _storable(self.sequence))
        if isinstance(self.id, str):
            object.__setattr__(self, "id", _storable(self.id))

    @property
    def name(self) -> str:
        """Unique within a source."""
        return self.id if isinstance(self.id, str) else f"{self.sequence}/{self.id:06d}".lstrip("/")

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

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", _storable(self.name))

    def __iter__(self) -> Iterator[Frame]:
        return self.read()

    def require_end(self) -> None:
        if self.live and self.count is None:
            raise InputError(f"{self.name} may never end; say how many frames to take with --limit")

    def first(self, limit: int | None) -> "Source":
        if limit is None:
            return self
        if limit < 1:
            raise InputError(f"the limit must be at least one frame, not {limit}")
        return replace(self, read=lambda: islice(self, limit), count=min(self.count or limit, limit))


def total_count(counts: Iterable[int | None]) -> int | None:
    known = list(counts)
    return None if None in known else sum(filter(None, known))
