"""Runs kernels in parallel, on as many threads as PyTorch is set to use."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import TypeVar

import torch

from askance.kernels.thread_pool import helper_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

_override = threading.local()


def _threads() -> int:
    return getattr(_override, "count", None) or torch.get_num_threads()


@contextmanager
def _thread_count_set_to(count: int) -> Iterator[None]:
    before, _override.count = getattr(_override, "count", None), count
    try:
        yield
    finally:
        _override.count = before


@contextmanager
def torch_on_one_thread() -> Iterator[None]:
    """Limit PyTorch to one thread while our kernels keep all, since its idle threads spin on the cores."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _thread_count_set_to(count):
            yield
    finally:
        torch.set_num_threads(count)


def parallel_for(count: int, least: int, work: Callable[[int, int], None]) -> None:
    """Call `work(start, stop)` in parallel on parts of `range(count)`, each at least `least` long."""
    threads = _threads()
    parts = max(1, min(threads, count // least))
    own, *others = pairwise(count * part // parts for part in range(parts + 1))
    running = [helper_threads(threads - 1).submit(work, *run) for run in others]
    work(*own)
    for job in running:
        job.result()


def parallel_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on each item, one item to a thread. Items left over run in turn, each on all threads.

    Whole items are faster than splitting every layer, at the end of which threads wait for each other.
    """
    whole, results = len(items) - len(items) % _threads(), {}

    def alone(first: int, last: int) -> None:
        with _thread_count_set_to(1):
            results.update({index: work(items[index]) for index in range(first, last)})

    parallel_for(whole, 1, alone)
    return [results[index] if index < whole else work(item) for index, item in enumerate(items)]
