"""Starts the processes of `--workers N` on this machine, with PyTorch's launcher."""

import os
import pickle
import socket
import tempfile
from pathlib import Path

import torch
from torch import distributed, multiprocessing
from torch.multiprocessing.spawn import ProcessExitedException, ProcessRaisedException

from askance.errors import InputError
from askance.lidar.training.loop import Job, run_job


def _worker(rank: int, size: int, threads: int, folder: Path) -> None:
    job = pickle.loads((folder / "job").read_bytes())
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    os.environ["OMP_NUM_THREADS"] = str(threads)
    torch.set_num_threads(threads)
    # A file for the rendezvous and loopback for the rest, so that nothing listens on the network.
    for _, interface in socket.if_nameindex():
        if interface in ("lo", "lo0"):
            os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    backend = "nccl" if job.runtime.device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, (folder / "rendezvous").as_uri(), world_size=size, rank=rank)
    try:
        (folder / f"losses-{rank}").write_text(" ".join(map(repr, run_job(job))), "utf-8")
    except (InputError, OSError) as error:
        (folder / "error").write_text(str(error), "utf-8")
        raise
    distributed.destroy_process_group()


def run_in_processes(job: Job, count: int) -> list[float]:
    if job.runtime.device.type == "cuda" and count > torch.cuda.device_count():
        raise InputError(f"{count} workers need as many GPUs, and there are {torch.cuda.device_count()}")
    threads = max(torch.get_num_threads() // count, 1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Passed as an argument, the weights would be shared by all processes, and sending them to a process
        # that failed to start would block for ever.
        (folder / "job").write_bytes(pickle.dumps(job))
        try:
            multiprocessing.spawn(_worker, (count, threads, folder), count)  # type: ignore[attr-defined, no-untyped-call]
        except (ProcessRaisedException, ProcessExitedException) as error:
            if (folder / "error").exists():
                raise InputError((folder / "error").read_text("utf-8")) from error
            if isinstance(error, ProcessExitedException):
                raise InputError(
                    "a worker died, perhaps for lack of memory. The same command carries on from the last "
                    "saved step; try fewer workers. A script must train under if __name__ == '__main__'"
                ) from error
            raise
        return list(map(float, (folder / "losses-0").read_text("utf-8").split()))
