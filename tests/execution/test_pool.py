import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest

from askance import lidar
from askance.errors import InputError
from askance.execution.pool import Pool, _visible_gpus
from tests.support.gpu_command import gpus_of_copies
from tests.support.toy_detector import ToyDetector, write_toy_kitti

ATTACKS = ["model:0.2", "distribution:0.3", "blind:0.15"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return lidar.open_dataset(
        write_toy_kitti(tmp_path_factory.mktemp("data") / "kitti", frames=12, spread=0.03)
    )


@pytest.fixture(scope="module")
def alone(dataset):
    return lidar.audit(dataset, {"toy": ToyDetector(0.2)}, ATTACKS, cache=False)


def assert_same(audit, expected):
    assert (audit.rows, audit.results.findings) == (expected.rows, expected.results.findings)
    assert audit.objects().equals(expected.objects())


def test_processes_give_exactly_the_single_run(dataset, alone):
    assert_same(lidar.audit(dataset, {"toy": ToyDetector(0.2)}, ATTACKS, workers=2), alone)


def test_a_workers_error_reaches_the_user():
    def refuse(item):
        raise InputError(f"frame {item} is broken")

    with pytest.raises(InputError, match="frame 0 is broken"):
        list(Pool(workers=2).map(refuse, range(3)))


def test_weights_that_change_before_a_worker_loads_them_are_refused(tmp_path):
    shipped = Path(lidar.__file__).parent / "networks/weights"
    latest = shutil.copy(shipped / "plain.safetensors", tmp_path / "latest.safetensors")
    sent = pickle.dumps(lidar.load_detector(latest))
    assert pickle.loads(sent).card.name == "latest"
    shutil.copy(shipped / "hardened.safetensors", latest)
    with pytest.raises(InputError, match="a worker loaded different weights"):
        pickle.loads(sent)


def test_two_runs_share_a_cache(dataset, alone):
    def audit(_):
        return lidar.audit(dataset, {"toy": ToyDetector(0.2)}, ATTACKS).rows

    assert [*Pool(workers=2).map(audit, range(2)), audit(None)] == [alone.rows] * 3


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    """A stand-in for `nvidia-smi`, in a process without PyTorch."""
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.chdir(tmp_path)


def test_each_copy_of_a_command_gets_its_own_gpu(two_gpus):
    assert gpus_of_copies(Pool(workers=2)) == ["GPU-a", "GPU-b"]


def test_gpus_that_the_user_has_hidden_are_not_used(two_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 5")
    assert _visible_gpus() == ["3", "5"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InputError, match="list them in CUDA_VISIBLE_DEVICES"):
        _visible_gpus()
