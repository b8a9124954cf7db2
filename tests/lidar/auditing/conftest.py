import pytest

from askance import lidar
from tests.support.toy_detector import write_toy_kitti


@pytest.fixture(scope="package")
def dataset(tmp_path_factory):
    """Eight drives of one frame, with three cars of exactly the usual size in each."""
    return lidar.open_dataset(write_toy_kitti(tmp_path_factory.mktemp("data") / "kitti", frames=8, drives=8))
