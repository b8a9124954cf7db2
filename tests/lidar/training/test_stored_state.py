"""A run that version 1 left unfinished carries on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

SAMPLES = Path(__file__).parents[2] / "samples"


def training_command(folder):
    """The command that left the sample. The numbers are exact in binary, so that their checksums hold."""
    for name in ("points", "labels", "ImageSets"):
        (folder / "data" / name).mkdir(parents=True)
    block = np.mgrid[-2:2:0.5, -1:1:0.5, -1.5:0:0.5, 0:1].reshape(4, -1).T + 0.25
    for frame in range(2):
        np.save(folder / f"data/points/{frame}.npy", (block + np.array([6 + frame, 2, 0, 0])).astype("f4"))
        (folder / f"data/labels/{frame}.txt").write_text(f"{6 + frame} 2 -0.75 4 2 1.5 0 Car\n")
    (folder / "data/ImageSets/train.txt").write_text("0\n1\n")
    options = ["--steps=4", "--batch-size=2", "--device=cpu", "--json", "--out", folder / "tuned.safetensors"]
    return ["lidar", "train", folder / "data", "--init", SAMPLES / "network-v1.safetensors", *options]


@pytest.mark.parametrize("stated", [{}, {"intensity_max": 1, "origin": [0, 0, 0.5]}])
def test_a_version_1_run_resumes_to_the_loss_that_version_1_reached(run_cli, tmp_path, stated):
    """Version 1 gave a run the same fingerprint whatever askance.json stated."""
    (tmp_path / "data").mkdir()
    (tmp_path / "data/askance.json").write_text(json.dumps(stated))
    shutil.copyfile(SAMPLES / "training-run-v1.unfinished", tmp_path / "tuned.safetensors.unfinished")
    run = run_cli(*training_command(tmp_path))
    assert run.status == 0, run.err
    result = json.loads(run.out)
    assert (result["resumed_at"], result["loss"]) == (2, pytest.approx(881.0097, rel=1e-4))
