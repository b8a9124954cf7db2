"""Progress with time left, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from askance.text import printable

_LOG_EVERY_S = 30
Advance = Callable[[int], None]


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[Advance]:
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
        console=Console(stderr=True),
        redirect_stdout=False,
        speed_estimate_period=300,
    ) as bar:
        task_id = bar.add_task(description, total=total)
        yield lambda steps: bar.advance(task_id, steps)


def _log_lines(description: str, total: int | None) -> Advance:
    done, began = 0, time.monotonic()
    logged = began

    def advance(steps: int) -> None:
        nonlocal done, logged
        done, now = done + steps, time.monotonic()
        if done and now - logged > _LOG_EVERY_S:
            left = f" of {total}, {(now - began) * (total / done - 1):.0f} s left" if total else ""
            print(f"{description}: {done}{left}", file=sys.stderr)
            logged = now

    return advance


def progress_bar(description: str, total: int | None, shown: bool = True) -> AbstractContextManager[Advance]:
    """Gives a function that advances the bar. Without a terminal, a line is printed every 30 s."""
    if not shown:
        return nullcontext(lambda steps: None)
    if sys.stderr.isatty():
        return _bar(printable(description), total)
    return nullcontext(_log_lines(printable(description), total))
