"""Progress with time left, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.markup import escape

from askance.text import printable

_LOG_EVERY_S = 30


@contextmanager
def progress_bar(description: str, total: int | None, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. In a log, a line every half minute stands in for it."""
    console, description = Console(stderr=True), printable(description)
    bar = bars.Progress(
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
        console=console,
        disable=not (shown and console.is_terminal),
        redirect_stdout=False,
        speed_estimate_period=300,
    )
    task_id = bar.add_task(escape(description), total=total)
    logged = time.monotonic()

    def advance(steps: int) -> None:
        nonlocal logged
        bar.advance(task_id, steps)
        if shown and not console.is_terminal and time.monotonic() - logged > _LOG_EVERY_S:
            logged, task = time.monotonic(), bar.tasks[0]
            left = "" if task.time_remaining is None else f" of {total}, {task.time_remaining:.0f} s left"
            console.out(f"{description}: {task.completed:.0f}{left}", highlight=False)

    if bar.disable:
        yield advance
    else:
        with bar:
            yield advance
