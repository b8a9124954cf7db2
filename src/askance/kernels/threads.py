"""Sharing a kernel's rows among as many threads as PyTorch is set to use."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import TypeVar

import torch

from askance.kernels.thread_pool import helper_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

_lent = threading.local()


def _threads() -> int:
    return getattr(_lent, "count", None) or torch.get_num_threads()


@contextmanager
def _sharing_among(count: int) -> Iterator[None]:
    before, _lent.count = getattr(_lent, "count", None), count
    try:
        yield
    finally:
        _lent.count = before


@contextmanager
def borrowing_threads() -> Iterator[None]:
    """Keep PyTorch to one thread between our kernels, since its idle threads spin on the cores we need."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _sharing_among(count):
            yield
    finally:
        torch.set_num_threads(count)


def share_out(count: int, least: int, work: Callable[[int, int], None]) -> None:
    """Call `work(start, stop)` on runs of at least `least` that together cover `range(count)`."""
    threads = _threads()
    shares = max(1, min(threads, count // least))
    own, *others = pairwise(count * share // shares for share in range(shares + 1))
    running = [helper_threads(threads - 1).submit(work, *run) for run in others]
    work(*own)
    for job in running:
        job.result()


def map_whole(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Give each thread whole items while there are enough: sharing out every layer makes threads wait."""
    whole, results = len(items) - len(items) % _threads(), {}

    def alone(first: int, last: int) -> None:
        with _sharing_among(1):
            results.update({index: work(items[index]) for index in range(first, last)})

    share_out(whole, 1, alone)
    return [results[index] if index < whole else work(item) for index, item in enumerate(items)]
