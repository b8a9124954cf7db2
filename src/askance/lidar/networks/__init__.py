"""PointPillars, SECOND, Part-A2 and the compact network, in PyTorch. Importing this imports PyTorch."""

from askance.lidar.networks.architectures import ARCHITECTURES, build_network, stock_settings
from askance.lidar.networks.checkpoints import load_network, save_network

__all__ = ["ARCHITECTURES", "build_network", "load_network", "save_network", "stock_settings"]
