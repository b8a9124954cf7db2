"""Sharing a kernel's rows among as many threads as PyTorch is set to use."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import torch


@functools.cache
def _helpers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "askance-kernel")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def share_out(count: int, least: int, work: Callable[[int, int], None]) -> None:
    """Call `work(start, stop)` on runs of at least `least` that together cover `range(count)`."""
    threads = torch.get_num_threads()
    shares = max(1, min(threads, count // least))
    own, *others = pairwise(count * share // shares for share in range(shares + 1))
    running = [_helpers(threads - 1).submit(work, *run) for run in others]
    work(*own)
    for job in running:
        job.result()
