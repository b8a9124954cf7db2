"""Training speed with ScAR on the fly, on the real KITTI frames.

On a CPU: the compact detector's step, and what that makes its default schedule. On a GPU: frames a second
for each architecture, beside OpenPCDet's figures. Name architectures to time only those.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from timing import DATA, print_machine

from askance import lidar
from askance.lidar.training import Recipe, train
from askance.lidar.training.database import ObjectDatabase

# Frames a second on one H100, at batch 4 with 8 loaders, in float32.
OPENPCDET = {"pointpillars": 45, "second": 44, "parta2": 18}


def seconds_a_step(dataset, steps, **options):
    """After 20 steps of warming up. Losses are read every 20 steps, which waits for the GPU."""
    clock = []
    with tempfile.TemporaryDirectory() as folder:
        run = train(
            dataset,
            Path(folder) / "timed.safetensors",
            steps=20 + steps,
            scar=0.4,
            held_out_frames=0,
            on_losses=lambda *_: clock.append(time.perf_counter()),
            **options,
        )
    return (clock[-1] - clock[0]) / steps, run.runtime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*")
    parser.add_argument("--objects", type=ObjectDatabase.open, help="an object database to paste from")
    parser.add_argument("--batch-size", type=int, nargs="+", default=[Recipe().batch_size])
    parser.add_argument("--precision")
    parser.add_argument("--steps", type=int, default=100 if torch.cuda.is_available() else 40)
    given = parser.parse_args()
    dataset, on_gpu = lidar.open_dataset(DATA / "kitti", "train"), torch.cuda.is_available()
    print_machine()
    for arch in given.architectures or ([*OPENPCDET, "compact"] if on_gpu else ["compact"]):
        for batch in given.batch_size:
            steps = Recipe(batch_size=batch).schedule(arch, len(dataset), fine_tuning=False).steps
            options = {
                "arch": arch,
                "batch_size": batch,
                "objects": given.objects,
                "precision": given.precision,
            }
            step_s, runtime = seconds_a_step(dataset, given.steps, **options)
            line = f"{arch}, batch {batch} ({runtime}): {batch / step_s:.1f} frames/s"
            if arch == "compact":
                threads = torch.get_num_threads()
                line += f"; its {steps:,} steps would take {steps * step_s / 60:.1f} min ({threads} threads)"
            elif on_gpu:
                line += f"; OpenPCDet at batch 4: {OPENPCDET[arch]}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
