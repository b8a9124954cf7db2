"""A small anchor-free detector: a bird's-eye network proposes boxes, and a PointNet refines them."""

from askance.lidar.networks.compact.network import CompactNetwork, CompactSettings

__all__ = ["CompactNetwork", "CompactSettings"]
