"""Each architecture's targets and losses, as a module that maps a batch to the total loss."""

from torch import nn

from askance.lidar.networks.bev_network import BevNetwork
from askance.lidar.networks.compact import CompactNetwork
from askance.lidar.networks.network import Network
from askance.lidar.networks.parta2 import PartA2
from askance.lidar.training.losses.anchors import AnchorLoss
from askance.lidar.training.losses.compact import CompactLoss
from askance.lidar.training.losses.parta2 import PartA2Loss


def loss_for(network: Network) -> nn.Module:
    if isinstance(network, CompactNetwork):
        return CompactLoss(network)
    if isinstance(network, PartA2):
        return PartA2Loss(network)
    assert isinstance(network, BevNetwork)
    return AnchorLoss(network)
