"""The architectures by name. To add one, subclass `Network` and list it here."""

import pkgutil
from typing import cast

from askance.errors import InputError
from askance.lidar.networks.network import Network
from askance.lidar.networks.settings import NetworkSettings

ARCHITECTURES = {
    "pointpillars": "askance.lidar.networks.pillars:PointPillars",
    "second": "askance.lidar.networks.second:Second",
    "parta2": "askance.lidar.networks.parta2:PartA2",
    "compact": "askance.lidar.networks.compact:CompactNetwork",
}


def network_class(architecture: str) -> type[Network]:
    if architecture not in ARCHITECTURES:
        raise InputError(f"the architecture {architecture!r} is not one of {', '.join(ARCHITECTURES)}")
    return cast(type[Network], pkgutil.resolve_name(ARCHITECTURES[architecture]))


def stock_settings(architecture: str) -> NetworkSettings:
    """An architecture's settings for KITTI. `changed` adapts them to other data."""
    return network_class(architecture).stock


def build_network(settings: NetworkSettings) -> Network:
    """A network with fresh weights, drawn from PyTorch's global generator."""
    return network_class(settings.architecture)(settings)
