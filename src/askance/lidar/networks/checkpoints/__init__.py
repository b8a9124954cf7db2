"""Loads and saves networks: weights files, and the OpenPCDet YAML files that describe them."""

from askance.lidar.networks.checkpoints.loading import load_network, save_network

__all__ = ["load_network", "save_network"]
