"""The options that say how a run is carried out. None of them changes its result."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypedDict

from askance.execution.pool import Pool
from askance.execution.reuse_count import ReuseCount, counting, is_counting


class RunArguments(TypedDict, total=False):
    """The fields of `RunOptions`, as the keyword arguments that public functions take."""

    workers: int | None
    ray: str | None
    cache: bool
    resume: bool
    resume_key: str
    progress: bool


@dataclass(frozen=True)
class RunOptions:
    #: Processes to use, each with its own copy of the detector.
    workers: int | None = None
    #: The address of a Ray cluster to run the workers on, or "local" to start one.
    ray: str | None = None
    #: False computes every answer again, and discards the detector's stored ones.
    cache: bool = True
    #: Reuse the last run's answers, even those of user code that states no fingerprint.
    resume: bool = False
    #: `resume` prefers the last run that had this key, if there was one. Commands use --out.
    resume_key: str = ""
    #: Show progress, and how many answers were reused, on standard error.
    progress: bool = False

    @property
    def pool(self) -> Pool:
        return Pool(self.workers, self.ray)


def _how_to_resume(count: ReuseCount, options: RunOptions) -> str:
    if not options.cache:
        change = " with --resume in place of --no-cache"
    else:
        change = " with --resume" if count.lacks_fingerprint else ""
    return (
        "The run did not finish. Its answers so far are stored: if the model stays as it is, "
        f"repeat the command{change} to continue."
    )


def _what_was_reused(count: ReuseCount, options: RunOptions) -> str:
    summary = f"Reused {count.reused:,} of {count.needed:,} answers from the cache."
    if count.lacks_fingerprint and options.cache and not options.resume:
        return f"{summary} User code that states no `fingerprint` is reused only with --resume."
    return summary


@contextmanager
def run_context(run: RunArguments) -> Iterator[RunOptions]:
    """Wrap a run. At its end, say how many answers it reused or, if it broke off, how to resume it.

    Within another such block, only the outer one reports.
    """
    options = RunOptions(**run)
    if is_counting():
        yield options
        return
    with counting() as count:
        try:
            yield options
        except BaseException:
            if options.progress and count.resumable:
                print(_how_to_resume(count, options), file=sys.stderr)
            raise
    if options.progress and count.cache_opened:
        print(_what_was_reused(count, options), file=sys.stderr)
