"""The architectures by name. To add one, subclass `BevNetwork` or `Network` and list it here."""

from askance.errors import InputError
from askance.lidar.networks.compact import CompactNetwork
from askance.lidar.networks.network import Network
from askance.lidar.networks.openpcdet_models import PointPillars, Second
from askance.lidar.networks.parta2 import PartA2
from askance.lidar.networks.settings import NetworkSettings

ARCHITECTURES: dict[str, type[Network]] = {
    "pointpillars": PointPillars,
    "second": Second,
    "parta2": PartA2,
    "compact": CompactNetwork,
}


def network_class(architecture: str) -> type[Network]:
    if architecture not in ARCHITECTURES:
        raise InputError(f"the architecture {architecture!r} is not one of {', '.join(ARCHITECTURES)}")
    return ARCHITECTURES[architecture]


def stock_settings(architecture: str) -> NetworkSettings:
    """An architecture's settings for KITTI. `changed` adapts them to other data."""
    return network_class(architecture).stock


def build_network(settings: NetworkSettings) -> Network:
    """A network with fresh weights, drawn from PyTorch's global generator."""
    return network_class(settings.architecture)(settings)
