"""Each architecture's targets and losses, as a module that takes a batch and gives one number."""

from torch import nn

from askance.lidar.networks.bev_network import BevNetwork
from askance.lidar.networks.compact import CompactNetwork
from askance.lidar.networks.network import Network
from askance.lidar.networks.parta2 import PartA2
from askance.lidar.training.objectives.anchors import AnchorObjective
from askance.lidar.training.objectives.compact import CompactObjective
from askance.lidar.training.objectives.parta2 import PartA2Objective


def objective_for(network: Network) -> nn.Module:
    if isinstance(network, CompactNetwork):
        return CompactObjective(network)
    if isinstance(network, PartA2):
        return PartA2Objective(network)
    assert isinstance(network, BevNetwork)
    return AnchorObjective(network)
