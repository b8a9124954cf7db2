"""The options that say how a run is carried out. None of them changes its result."""

from dataclasses import dataclass
from typing import TypedDict

from askance.execution.pool import Pool


class RunArguments(TypedDict, total=False):
    """The fields of `RunOptions`, as the keyword arguments that public functions take."""

    workers: int | None
    ray: str | None
    cache: bool
    resume: bool
    progress: bool


@dataclass(frozen=True)
class RunOptions:
    #: Processes to use, each with its own copy of the detector.
    workers: int | None = None
    #: The address of a Ray cluster to run the workers on, or "local" to start one.
    ray: str | None = None
    #: Whether stored answers may be reused.
    cache: bool = True
    #: Reuse the last run's answers, even those of a detector that states no fingerprint.
    resume: bool = False
    #: Show progress on standard error.
    progress: bool = False

    @property
    def pool(self) -> Pool:
        return Pool(self.workers, self.ray)
