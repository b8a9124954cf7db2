"""A `cmd:` detector that asks for a GPU, and answers with the one that it was given. It uses none."""

import sys
from pathlib import Path

import numpy as np

from askance.models.command import CommandModel, worker_source

SCRIPT = """
import os, pathlib, time
from askance_worker import serve

def detect(clouds):
    # Wait for the other copy, so that one cannot take both items.
    pathlib.Path(f"asked-{os.getpid()}").touch()
    while len(list(pathlib.Path().glob("asked-*"))) < 2:
        time.sleep(0.01)
    yield [[0, 0, 0, 1, 1, 1, 0]], [1], [os.environ["CUDA_VISIBLE_DEVICES"]]

serve(detect, on_gpu=True)
"""


def gpus_of_copies(pool):
    """What each of a pool's two copies sees. It writes in the current folder."""
    Path("askance_worker.py").write_text(worker_source())
    Path("on_gpu.py").write_text(SCRIPT)
    model = CommandModel(f"{sys.executable} on_gpu.py", "lidar")
    batches = pool.map(model, [[np.zeros((1, 4))]] * 2, gpu=model.metadata.on_gpu)
    return sorted(answer.labels[0] for [answer] in batches)
