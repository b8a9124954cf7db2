"""A small detector without anchors: a coarse look from above proposes, and the points settle each box."""

from askance.lidar.networks.compact.network import CompactNetwork, CompactSettings

__all__ = ["CompactNetwork", "CompactSettings"]
