"""What every benchmark shares: finding the data, timing rivals in turn, and printing a row."""

import os
import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path

DATA = Path(os.environ.get("ASKANCE_TEST_DATA") or Path(__file__).parents[2] / "shared/data").resolve()


def median_seconds(*rivals: Callable[[], object], rounds: int = 5) -> list[float]:
    """Each rival's median time after one warm-up. They take turns, so that noise falls on all alike."""
    times: list[list[float]] = [[] for _ in rivals]
    for _ in range(rounds + 1):
        for rival, taken in zip(rivals, times, strict=True):
            start = time.perf_counter()
            rival()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]


def print_comparison(work: str, ours_s: float, baseline: str, baseline_s: float) -> None:
    ratio = baseline_s / ours_s
    print(f"{work}: {ours_s * 1e3:,.3f} ms; {baseline}: {baseline_s * 1e3:,.3f} ms; {ratio:.2f}×", flush=True)


def print_machine() -> None:
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}", flush=True)
