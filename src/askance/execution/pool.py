"""Doing the same work on many items: in this process, in several, or on a Ray cluster."""

import io
import logging
import os
import pickle
import subprocess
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
from askance.execution.reuse_count import ReuseCount, add_to_count, counting

Item = TypeVar("Item")
Result = TypeVar("Result")

# The most unfinished items for each worker. It bounds memory.
_AHEAD = 4
_WORKER_DIED = "a worker died, perhaps for lack of memory. Try fewer workers"
#: Names the environment variables, separated by commas, that are sent to a running Ray cluster.
RAY_VARIABLES = "ASKANCE_RAY_ENV"
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


class _Worker:
    """Holds one copy of the work, and with it one detector, for the life of a process."""

    def __init__(self, packed: bytes, folder: str = ".", variables: Mapping[str, str | None] = {}) -> None:
        with suppress(OSError):
            os.chdir(folder)
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._packed = packed
        self._work: Callable[[Any], Any] | None = None

    def run(self, item: Any) -> tuple[Any, ReuseCount]:
        # Unpacked at first use, so that a model which fails to load reports why.
        if self._work is None:
            self._work = pickle.loads(self._packed)
        with counting() as count:
            return self._work(item), count


_local_worker: _Worker


def _end_with(parent: int) -> None:
    """Exit when the parent process dies. The worker would otherwise wait for ever, and keep its GPU."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _start_local_worker(packed: bytes, gpus: Any, parent: int) -> None:
    global _local_worker
    # Windows keeps reporting a dead parent, and a virtual environment there puts a launcher in between.
    if os.name == "posix":
        threading.Thread(target=_end_with, args=(parent,), name="askance-watchdog", daemon=True).start()
    if gpus is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu = gpus.get()
        # loky replaces a worker whose memory has grown, and the new one needs a GPU from the queue too.
        gpus.put(gpu)
    _local_worker = _Worker(packed)


def _run_locally(item: Any) -> Any:
    return _local_worker.run(item)


def _packed(work: object) -> tuple[bytes, bool]:
    """`work` as a pickle, and whether it holds a detector that is marked as `user_code`."""
    import cloudpickle

    marks = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            if hasattr(type(part), "user_code"):
                marks.append(part.user_code)
            return super().reducer_override(part)

    try:
        Pickler(packed := io.BytesIO()).dump(work)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"the work cannot be sent to workers ({error}); name the detector as python:..."
        ) from error
    return packed.getvalue(), any(marks)


def _cluster_variables(required: bool) -> dict[str, str | None]:
    """The environment variables that the user chose to send. No others are sent, as they may be secrets."""
    names = os.environ.get(RAY_VARIABLES)
    if names is None and required:
        raise InputError(
            "a running Ray cluster does not have your environment variables, so your model could load other "
            f"weights there. Name those that it needs, as in {RAY_VARIABLES}=CHECKPOINT,CONFIG, "
            f"or set {RAY_VARIABLES}=none"
        )
    return {name: os.environ.get(name) for name in (names or "").replace(",", " ").split()}


def _counted(outcome: tuple[Result, ReuseCount]) -> Result:
    """A worker's result. Its count of reused answers is added to this process's."""
    add_to_count(outcome[1])
    return outcome[0]


def _visible_gpus() -> list[str]:
    """The GPUs to share out, as CUDA_VISIBLE_DEVICES names them."""
    names: list[str] = []
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = listed.replace(",", " ").split()
    elif "torch" in sys.modules and (count := sys.modules["torch"].cuda.device_count()):
        names = [str(index) for index in range(count)]
    else:
        # A `cmd:` detector has its PyTorch in another environment.
        with suppress(OSError, subprocess.SubprocessError):
            query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
            names = subprocess.run(
                query, capture_output=True, check=True, text=True, timeout=60
            ).stdout.split()
    if not names:
        raise InputError(
            "the detector runs on a GPU, but none was found for its workers; "
            "list them in CUDA_VISIBLE_DEVICES"
        )
    return names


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
            return self._on_ray(self.ray, *_packed(work), items, gpu)
        if self.workers is not None and self.workers > 1:
            return self._on_processes(self.workers, _packed(work)[0], items, gpu)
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
                    yield _counted(pending.popleft().result())
            while pending:
                yield _counted(pending.popleft().result())
        except loky.BrokenProcessPool as error:
            raise InputError(_WORKER_DIED) from error
        finally:
            executor.shutdown(kill_workers=bool(pending))

    def _on_ray(
        self, address: str, packed: bytes, user_code: bool, items: Iterable[Any], gpu: bool
    ) -> Iterator[Any]:
        with needs_extra("ray", "--ray"):
            import ray
            from ray.util import ActorPool

        started_here = not ray.is_initialized()
        # A cluster that is started here inherits this process's environment.
        variables = _cluster_variables(required=user_code and not (started_here and address == "local"))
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
            # Workers move to this folder, so that relative paths name the same files.
            start = ray.put(packed), str(Path.cwd()), variables
            actors = [actor_type.remote(*start) for _ in range(count)]
            pool, pending = ActorPool(actors), 0
            for item in items:
                pool.submit(lambda actor, value: actor.run.remote(value), item)
                pending += 1
                if pending >= _AHEAD * count:
                    pending -= 1
                    yield _counted(pool.get_next())
            for _ in range(pending):
                yield _counted(pool.get_next())
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayActorError as error:
            raise InputError(_WORKER_DIED) from error
        finally:
            for actor in actors:
                ray.kill(actor)
            if started_here:
                ray.shutdown()
