import os
import signal
from pathlib import Path

import pytest

from askance import lidar
from askance.errors import InputError
from askance.runs.pool import Pool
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


def test_ray_gives_exactly_the_single_run_though_a_worker_is_killed(dataset, alone, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    driver, grave, calls = os.getpid(), tmp_path / "killed", []

    def mortal(clouds):
        calls.append(1)
        if os.getpid() != driver and len(calls) > 30 and not grave.exists():
            grave.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return ToyDetector(0.2)(clouds)

    assert_same(lidar.audit(dataset, {"toy": mortal}, ATTACKS, ray="local", workers=2), alone)
    assert grave.exists()
