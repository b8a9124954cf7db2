"""Part-A2 with anchors (Shi et al., TPAMI 2020): SECOND, plus a stage that refines each proposal."""

from askance.lidar.networks.parta2.network import PartA2, PartA2Outputs

__all__ = ["PartA2", "PartA2Outputs"]
