import json
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from askance import lidar
from askance.errors import InputError
from askance.lidar.networks import build_network, load_network, save_network
from askance.lidar.networks.checkpoints.files import read_weights
from askance.lidar.training import Recipe, train
from askance.lidar.training.resuming import SavedState
from tests.support.training import trainable_settings, write_database, write_yard

SAMPLES = Path(__file__).parents[2] / "samples"


def start(path, architecture="compact"):
    torch.manual_seed(0)
    save_network(build_network(trainable_settings(architecture)), path)
    return path


def same_weights(first, second):
    one, other = (load_network(path).state_dict() for path in (first, second))
    return all(torch.equal(one[name], other[name]) for name in one)


def test_a_killed_run_resumes_to_the_very_same_weights(yard, database, tmp_path, run_cli):
    command = ["lidar", "train", yard.root, "--init", start(tmp_path / "start.safetensors"), "--scar", 0.4]
    command += ["--objects", database, "--steps", 30, "--batch-size", 2, "--device", "cpu", "--json"]
    out, state = tmp_path / "killed.safetensors", tmp_path / "killed.safetensors.unfinished"
    threads = (
        f"import torch, askance.cli.main as m; torch.set_num_threads({torch.get_num_threads()}); m.main()"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", threads, *map(str, command), "--out", out, "--save-every=0"]
    )
    while not state.exists() and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert not out.exists()

    other = run_cli(*command, "--seed", 1, "--out", out)
    assert other.status == 2
    assert "unfinished run with other data or options" in other.err

    resumed = json.loads(run_cli(*command, "--out", out).out)
    whole = json.loads(run_cli(*command, "--out", tmp_path / "whole.safetensors").out)
    assert 0 < resumed["resumed_at"] < 30
    assert (whole["resumed_at"], whole["loss"]) == (0, resumed["loss"])
    assert same_weights(out, tmp_path / "whole.safetensors")
    assert not state.exists()


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """Start a run on data of its own, stop it after three of five steps, and give a way to repeat it."""
    root, objects = write_yard(tmp_path / "yard"), write_database(tmp_path / "objects")
    options = {"objects": objects, "steps": 5, "batch_size": 2, "device": "cpu", "save_every_s": 0}

    def run(name="x.pth", architecture="compact", **changes):
        settings = trainable_settings(architecture)
        return train(lidar.open_dataset(root), tmp_path / name, arch=settings, **options | changes)

    def stop(architecture="compact"):
        save = SavedState.save

        def save_and_stop(self, *state):
            save(self, *state)
            if self.steps_done() == 3:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(SavedState, "save", save_and_stop)
            with pytest.raises(KeyboardInterrupt):
                run(architecture=architecture)
        return run

    return stop


@pytest.mark.parametrize("files", ["yard/training/velodyne/000001.bin", "objects/gt_database/*.bin"])
def test_a_run_does_not_resume_on_other_points(interrupted, tmp_path, files):
    run = interrupted()
    for path in tmp_path.glob(files):
        (np.fromfile(path, np.float32).reshape(-1, 4) + np.float32([0, 0, 0, 0.1])).tofile(path)
    with pytest.raises(InputError, match="other scans or pasted objects"):
        run()


def test_a_run_does_not_resume_in_another_precision_or_from_a_damaged_state(
    interrupted, tmp_path, monkeypatch
):
    run, state = interrupted(), tmp_path / "x.pth.unfinished"
    monkeypatch.setattr("askance.models.devices.has_bfloat16", lambda _: True)
    with pytest.raises(InputError, match="other data or options"):
        run(precision="bfloat16")
    with safetensors.safe_open(state, "pt") as file:
        record = file.metadata()
    safetensors.torch.save_file({"losses": torch.ones(3)}, state, record)
    with pytest.raises(InputError, match="damaged"):
        run()


@pytest.mark.parametrize("architecture", ["compact", "parta2"])
def test_after_a_full_disk_a_rerun_gives_the_unbroken_weights(interrupted, tmp_path, architecture):
    run, limits = interrupted(architecture), resource.getrlimit(resource.RLIMIT_FSIZE)
    for save_every_s in (0, 1000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
        try:
            with pytest.raises(OSError, match="too large"):
                run(architecture=architecture, save_every_s=save_every_s)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert [path.name for path in tmp_path.iterdir() if path.is_file()] == ["x.pth.unfinished"]
    resumed, whole = (run(name, architecture) for name in ("x.pth", "whole.pth"))
    assert (resumed.resumed_at, resumed.losses) == (3, whole.losses)
    assert same_weights(resumed.path, whole.path)


def test_objects_above_the_networks_range_are_refused(yard, tmp_path):
    settings = trainable_settings("compact").changed(bounds_m=(6.4, -6.4, -7, 19.2, 6.4, -3))
    with pytest.raises(InputError, match="sees heights from -7 to -3"):
        train(yard, tmp_path / "x.pth", arch=settings, steps=1)


def test_objects_that_reach_above_the_networks_range_are_learnt(yard, tmp_path):
    top = float(yard.objects(yard.frame_ids[0]).boxes[:, 2].min()) - 0.2
    settings = trainable_settings("compact").changed(bounds_m=(6.4, -6.4, top - 4, 19.2, 6.4, top))
    assert len(train(yard, tmp_path / "x.pth", arch=settings, steps=1).losses) == 1


@pytest.mark.parametrize("architecture", ["compact", "parta2"])
def test_two_processes_give_the_loss_of_one_apart_from_batch_norm(
    architecture, yard, database, tmp_path, monkeypatch
):
    def without_batch_norm(settings):
        network = build_network(settings)
        for name, layer in list(network.named_modules()):
            if isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
                network.set_submodule(name, torch.nn.Identity())
        return network

    monkeypatch.setattr("askance.lidar.training.preparing.build_network", without_batch_norm)
    options = {"arch": trainable_settings(architecture), "objects": database, "scar": 0.4, "device": "cpu"}
    one, two = (
        train(yard, tmp_path / f"{count}.pth", workers=count, steps=3, learning_rate=1e-3, **options)
        for count in (1, 2)
    )
    assert two.losses == pytest.approx(one.losses, rel=1e-3)
    torch.testing.assert_close(*(read_weights(run.path).tensors for run in (one, two)), rtol=0, atol=2e-3)


def test_loaders_and_the_callers_randomness_do_not_matter(yard, database, tmp_path):
    options = {"arch": trainable_settings("compact"), "objects": database, "steps": 2, "device": "cpu"}
    before = torch.get_rng_state()
    alone = train(yard, tmp_path / "a.pth", **options)
    assert torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(99)
    assert train(yard, tmp_path / "b.pth", loaders=1, **options).losses == alone.losses
    assert train(yard, tmp_path / "c.pth", seed=1, **options).losses != alone.losses


def test_a_fine_tuned_pth_has_the_keys_and_shapes_of_its_source(real_data, tmp_path):
    source, data = (
        real_data / "openpcdet/second.pth",
        lidar.open_dataset(real_data / "kitti", "train", limit=4),
    )
    run = train(data, tmp_path / "tuned.pth", init=source, scar=0.4, steps=1, batch_size=1, device="cpu")

    old, new = (torch.load(path, weights_only=True)["model_state"] for path in (source, run.path))
    assert {name: value.shape for name, value in new.items()} == {
        name: value.shape for name, value in old.items()
    }
    change = (new["backbone_3d.conv2.1.0.weight"] - old["backbone_3d.conv2.1.0.weight"]).abs().max()
    assert 0 < change < 1e-3
    # OpenPCDet taught these weights, so targets that differed from its own would give a high loss.
    assert run.losses[0] < 2.5


def test_nuscenes_trains_with_its_own_classes_sweeps_and_range(real_data, tmp_path):
    data, objects = lidar.open_dataset(real_data / "nuscenes", usual_split="train"), tmp_path / "objects"
    options = {"objects": write_database(objects), "scar": 0.4, "steps": 1, "batch_size": 1, "device": "cpu"}
    settings = train(data, tmp_path / "x.safetensors", arch="compact", **options).settings
    assert {"car", "pedestrian"} < set(settings.classes)
    assert settings.fields == ("x", "y", "z", "intensity", "time_lag")
    assert settings.bounds_m[0] < -40


def test_frames_without_objects_or_points_train(tmp_path):
    root = write_yard(tmp_path / "yard")
    (root / "training/label_2/000001.txt").write_text("")
    (root / "training/velodyne/000002.bin").write_bytes(b"")
    for architecture in ("compact", "pointpillars", "second", "parta2"):
        options = {"arch": trainable_settings(architecture), "steps": 4, "batch_size": 1, "device": "cpu"}
        assert len(train(lidar.open_dataset(root), tmp_path / "x.pth", scar=0.2, **options).losses) == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "either an architecture"),
        (["--arch", "voxelnet"], "not one of"),
        (["--arch", "compact", "--scar", 1.5], "scar"),
        (["--arch", "compact", "--scar", 0.4, "--random-scaling", 0.4], "not both"),
        (["--arch", "compact", "--scaling", "wavy"], "scaling"),
        (["--arch", "compact", "--classes", "Tram"], "they have Car"),
        (["--arch", "compact", "--workers", 3], "cannot share a batch of 4"),
        (["--arch", "compact", "--objects", "nowhere"], "no object database"),
        (["--init", "python:model:load"], "only a weights file"),
    ],
)
def test_bad_requests_are_refused(arguments, cause, yard, tmp_path, run_cli):
    result = run_cli("lidar", "train", yard.root, "--out", tmp_path / "x.pth", *arguments)
    assert (result.status, cause in result.err) == (2, True), result.err
    assert list(tmp_path.iterdir()) == []


def test_no_file_of_the_users_is_replaced(yard, tmp_path):
    source, foreign = start(tmp_path / "start.pth"), tmp_path / "theirs.pth"
    torch.save({"model_state": {"weight": torch.ones(1)}}, foreign)
    for out, cause in (
        (source, "overwrite the input"),
        (foreign, "no receipt"),
        (tmp_path / "x.onnx", "ends in"),
    ):
        with pytest.raises(InputError, match=cause):
            train(yard, out, init=source, steps=1)


def test_divergence_is_an_error_and_writes_nothing(yard, tmp_path):
    with pytest.raises(InputError, match="diverged"):
        train(yard, tmp_path / "x.pth", arch=trainable_settings("compact"), steps=8, learning_rate=1e30)
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_scan_met_in_a_loader_is_named_plainly(tmp_path):
    root = write_yard(tmp_path / "yard")
    (root / "training/velodyne/000003.bin").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"^[^\n]*000003\.bin[^\n]*$"):
        train(
            lidar.open_dataset(root),
            tmp_path / "x.pth",
            arch=trainable_settings("compact"),
            steps=1,
            loaders=1,
        )


def test_a_stored_state_opens_and_a_newer_one_is_refused(tmp_path):
    layer = torch.nn.Linear(2, 1)
    adam, path = torch.optim.AdamW(layer.parameters()), tmp_path / "state"
    shutil.copyfile(SAMPLES / "training-state-1.unfinished", path)
    assert SavedState(path, "sample").restore(layer, adam, None) == [3.0, 2.0]
    assert layer.weight.tolist() == [[1.0, 2.0]]
    assert adam.state[layer.weight]["step"] == 2

    record = json.dumps({"format": "askance-training-state", "format_version": 2})
    safetensors.torch.save_file({}, path, {"askance": record})
    with pytest.raises(InputError, match="upgrade Askance"):
        SavedState(path, "sample").steps_done()


def test_the_paper_protocol_is_the_papers():
    recipe = Recipe(protocol="paper", scar=0.4)
    assert recipe.schedule("second", 3712, fine_tuning=False) == (20 * 18_560 // 4, 4, 1.5e-3)
    assert (recipe.augments, recipe.style) == (False, "paper")


def test_the_cycle_is_pytorchs_one_cycle():
    schedule = Recipe(steps=1000).schedule("second", 10, fine_tuning=False)
    adam = torch.optim.AdamW([torch.nn.Parameter(torch.ones(1))])
    cycle = torch.optim.lr_scheduler.OneCycleLR(adam, 3e-3, 1000, pct_start=0.4, div_factor=10)
    for step in range(1000):
        rate, beta = schedule.at(step)
        assert rate == pytest.approx(adam.param_groups[0]["lr"], abs=2e-5)
        assert beta == pytest.approx(adam.param_groups[0]["betas"][0], abs=1e-3)
        adam.step()
        cycle.step()


def test_a_script_that_workers_cannot_import_fails_and_does_not_hang(tmp_path):
    (tmp_path / "script.py").write_text(
        "assert __name__ == '__main__'\nfrom askance import lidar\n"
        "lidar.train(lidar.SimulatedDataset(4), 'a.pth', arch='compact', steps=1, workers=2, device='cpu')"
    )
    run = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert "InputError: a worker died" in run.stderr
