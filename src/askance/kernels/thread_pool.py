"""A pool of threads that is kept alive, for work too short to start new threads for. Needs no PyTorch."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor


@functools.cache
def helper_threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "askance-helper")


# A forked child has none of its parent's threads, and would wait for them for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=helper_threads.cache_clear)
