"""Sharing a kernel's rows among as many threads as PyTorch is set to use."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch

from askance.runs.helper_threads import helper_threads

_lent = threading.local()


@contextmanager
def borrowing_threads() -> Iterator[None]:
    """Keep PyTorch to one thread between our kernels, since its idle threads spin on the cores we need."""
    _lent.count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(_lent.count)
        del _lent.count


def share_out(count: int, least: int, work: Callable[[int, int], None]) -> None:
    """Call `work(start, stop)` on runs of at least `least` that together cover `range(count)`."""
    threads = getattr(_lent, "count", None) or torch.get_num_threads()
    shares = max(1, min(threads, count // least))
    own, *others = pairwise(count * share // shares for share in range(shares + 1))
    running = [helper_threads(threads - 1).submit(work, *run) for run in others]
    work(*own)
    for job in running:
        job.result()
