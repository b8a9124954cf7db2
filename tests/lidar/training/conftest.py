import pytest

from askance import lidar
from tests.support.training import write_database, write_yard


@pytest.fixture(scope="session")
def yard(tmp_path_factory):
    return lidar.open_dataset(write_yard(tmp_path_factory.mktemp("yard")))


@pytest.fixture(scope="session")
def database(tmp_path_factory):
    return write_database(tmp_path_factory.mktemp("objects"))
