"""Doing the same work on many items: in this process, in several, or on a Ray cluster."""

import logging
import os
import pickle
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from askance.errors import InputError, needs_extra
from askance.execution.surroundings import library_folders
from askance.models.specs import model_sources

Item = TypeVar("Item")
Result = TypeVar("Result")

# Items handed out ahead of the result being waited for, per worker. It bounds memory.
_AHEAD = 4
_WORKER_DIED = "a worker died, perhaps for lack of memory. Finished work is cached; try fewer workers"
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


class _Worker:
    """Holds one copy of the work, and with it one detector, for the life of a process."""

    def __init__(self, packed: bytes, folder: str = ".", variables: Mapping[str, str] = {}) -> None:
        with suppress(OSError):
            os.chdir(folder)
        os.environ.update({**variables, **os.environ})
        self._packed = packed
        self._work: Callable[[Any], Any] | None = None

    def run(self, item: Any) -> Any:
        # Unpacked at first use, so that a model which fails to load reports why.
        if self._work is None:
            self._work = pickle.loads(self._packed)
        return self._work(item)


_local_worker: _Worker


def _end_with(parent: int) -> None:
    """A worker whose command was killed would wait for ever, and keep its GPU."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _start_local_worker(packed: bytes, gpus: Any, parent: int) -> None:
    global _local_worker
    # Windows keeps reporting a dead parent, and a virtual environment there puts a launcher in between.
    if os.name == "posix":
        threading.Thread(target=_end_with, args=(parent,), name="askance-watchdog", daemon=True).start()
    if gpus is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus.get()
    _local_worker = _Worker(packed)


def _run_locally(item: Any) -> Any:
    return _local_worker.run(item)


def _packed(work: object) -> bytes:
    from loky.backend.reduction import dumps

    try:
        return bytes(dumps(work))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"the work cannot be sent to workers ({error}); name the detector as python:..."
        ) from error


def _models_variables() -> dict[str, str]:
    """The environment variables that users' models name. A cluster gets no others, which may be secrets."""
    sources = (path for path in model_sources() if not str(path).startswith(library_folders()))
    quoted = {word for path in sources for word in re.findall(rb"(?<=['\"])\w+(?=['\"])", path.read_bytes())}
    return {name: value for name, value in os.environ.items() if os.fsencode(name) in quoted}


def _visible_gpus() -> list[str]:
    if listed := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return listed.split(",")
    return [str(index) for index in range(sys.modules["torch"].cuda.device_count())]


@dataclass(frozen=True)
class Pool:
    """Where work runs. With `ray`, `workers` is the number of actors; by default, one for each CPU or GPU."""

    workers: int | None = None
    ray: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError("workers must be at least 1")

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item], *, gpu: bool = False
    ) -> Iterator[Result]:
        """`work(item)` for each item, in order. Each worker gets one pickled copy of `work`.

        With `gpu`, the GPUs are shared out among the workers, and each sees its own as "cuda".
        """
        if self.ray is not None:
            return self._on_ray(self.ray, _packed(work), items, gpu)
        if self.workers is not None and self.workers > 1:
            return self._on_processes(self.workers, _packed(work), items, gpu)
        return map(work, items)

    def _on_processes(self, count: int, packed: bytes, items: Iterable[Any], gpu: bool) -> Iterator[Any]:
        import loky

        gpus = None
        if gpu:
            gpus, names = loky.backend.get_context().SimpleQueue(), _visible_gpus()
            for index in range(count):
                gpus.put(names[index % len(names)])
        threads = dict.fromkeys(_THREAD_SETTINGS, str(max(loky.cpu_count() // count, 1)))
        executor = loky.ProcessPoolExecutor(
            count, initializer=_start_local_worker, initargs=(packed, gpus, os.getpid()), env=threads
        )
        pending: deque[Any] = deque()
        try:
            for item in items:
                pending.append(executor.submit(_run_locally, item))
                if len(pending) >= _AHEAD * count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except loky.BrokenProcessPool as error:
            raise InputError(_WORKER_DIED) from error
        finally:
            executor.shutdown(kill_workers=bool(pending))

    def _on_ray(self, address: str, packed: bytes, items: Iterable[Any], gpu: bool) -> Iterator[Any]:
        with needs_extra("ray", "--ray"):
            import ray
            from ray.util import ActorPool

        started_here = not ray.is_initialized()
        if started_here:
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            private: dict[str, Any] = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
            ray.init(address, logging_level=logging.ERROR, **(private if address == "local" else {}))
        available = ray.cluster_resources().get("GPU" if gpu else "CPU", 0)
        actors = []
        try:
            if available < 1:
                raise InputError(f"the Ray cluster at {address} has no {'GPU' if gpu else 'CPU'}")
            count = self.workers or int(available)
            share = 1 / -(-count // int(available))
            actor_type: Any = ray.remote(
                num_cpus=0 if gpu else share, num_gpus=share if gpu else 0, max_restarts=3, max_task_retries=3
            )(_Worker)
            # A running cluster has its own folder and environment, and would load another model in those.
            start = ray.put(packed), str(Path.cwd()), _models_variables()
            actors = [actor_type.remote(*start) for _ in range(count)]
            pool, pending = ActorPool(actors), 0
            for item in items:
                pool.submit(lambda actor, value: actor.run.remote(value), item)
                pending += 1
                if pending >= _AHEAD * count:
                    pending -= 1
                    yield pool.get_next()
            for _ in range(pending):
                yield pool.get_next()
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayActorError as error:
            raise InputError(_WORKER_DIED) from error
        finally:
            for actor in actors:
                ray.kill(actor)
            if started_here:
                ray.shutdown()
