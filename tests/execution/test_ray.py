"""On a real Ray cluster of this machine."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from ray.cluster_utils import Cluster

from askance import lidar
from askance.errors import InputError
from askance.execution.pool import Pool
from tests.support import camera as toy
from tests.support.gpu_command import gpus_of_copies
from tests.support.toy_detector import ToyDetector, write_toy_kitti

ATTACKS = ["model:0.2", "distribution:0.3", "blind:0.15"]
LIDAR = "--model python:tests.support.toy_detector:rigid --no-cache"
CAMERA = f"--model {toy.MODEL} --attack noise --no-cache"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_toy_kitti(folder / "kitti", frames=12, spread=0.03)
    toy.write_images(folder / "stills", [toy.scene(seed) for seed in range(12)])
    return folder


@pytest.fixture(scope="module", autouse=True)
def importable_toys():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
        yield


def test_an_audit_is_exactly_the_single_run_though_a_worker_is_killed(data, tmp_path):
    dataset, driver, grave, calls = lidar.open_dataset(data / "kitti"), os.getpid(), tmp_path / "killed", []

    def mortal(clouds):
        calls.append(1)
        if os.getpid() != driver and len(calls) > 30 and not grave.exists():
            grave.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return ToyDetector(0.2)(clouds)

    audit = lidar.audit(dataset, {"toy": mortal}, ATTACKS, ray="local", workers=2)
    alone = lidar.audit(dataset, {"toy": ToyDetector(0.2)}, ATTACKS, cache=False)
    assert grave.exists()
    assert (audit.rows, audit.results.findings) == (alone.rows, alone.results.findings)
    assert audit.objects().equals(alone.objects())


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """A running cluster, whose workers start in another folder than the command, as on other machines."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("elsewhere"))
        # Ray takes the number of GPUs on trust, and only sets CUDA_VISIBLE_DEVICES.
        node = {"num_cpus": 2, "num_gpus": 2, "include_dashboard": False}
        cluster = Cluster(initialize_head=True, head_node_args=node)
    yield cluster.address
    cluster.shutdown()


CONFIGURED = """
import os, pathlib
from tests.support.toy_detector import ToyDetector

FOLLOWING = float(os.environ.get("MY_FOLLOWING", 0))

def make():
    assert os.getpid() == int(pathlib.Path("driver").read_text()) or "MY_SECRET" not in os.environ
    return ToyDetector(FOLLOWING)
"""


@pytest.mark.parametrize(
    "command",
    [
        "lidar detect kitti --model python:configured.py:make --no-cache",
        f"lidar attack kitti {LIDAR} --attack model:0.2",
        "lidar harden kitti --split all --copies 2",
        f"camera attack stills {CAMERA}",
        f"camera audit stills {CAMERA}",
    ],
)
def test_a_cluster_writes_exactly_what_one_process_does(run_cli, data, address, monkeypatch, command):
    monkeypatch.chdir(data)
    monkeypatch.setenv("MY_FOLLOWING", "1")
    monkeypatch.setenv("ASKANCE_RAY_ENV", "MY_FOLLOWING")
    monkeypatch.setenv("MY_SECRET", "stays here")
    Path("configured.py").write_text(CONFIGURED)
    Path("driver").write_text(str(os.getpid()))

    def written(out, *options):
        run = run_cli(*command.split(), "--out", out, *options)
        assert run.status == 0, run.err
        return {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}

    out = Path("-".join(command.split()[:2]))
    alone = written(out)
    shutil.rmtree(out)
    assert written(out, "--ray", address) == alone != {}


def test_a_worker_that_keeps_dying_is_named_as_the_cause(address):
    with pytest.raises(InputError, match="a worker died"):
        list(Pool(1, address).map(os._exit, [9]))


def test_user_code_runs_on_a_cluster_only_once_its_variables_are_stated(run_cli, data, address, monkeypatch):
    monkeypatch.chdir(data)
    detect = f"lidar detect kitti --model python:tests.support.toy_detector:rigid --out found --ray {address}"
    calibrate = f"camera calibrate stills --model {toy.MODEL} --false-alarms 50 --out m.json --ray {address}"
    for command in (detect, calibrate):
        refused = run_cli(*command.split())
        assert (refused.status, "ASKANCE_RAY_ENV" in refused.err) == (2, True)
    monkeypatch.setenv("ASKANCE_RAY_ENV", "none")
    assert run_cli(*detect.split()[:-2]).status == 0
    assert "Reused 12 of 12 answers" in run_cli(*detect.split(), "--resume").err


def test_each_copy_of_a_command_gets_its_own_gpu(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert gpus_of_copies(Pool(ray=address)) == ["0", "1"]
