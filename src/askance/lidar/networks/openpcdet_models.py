"""PointPillars and SECOND, and the settings of OpenPCDet's three stock KITTI models."""

from typing import Any

from askance.lidar.networks.bev_network import BevNetwork
from askance.lidar.networks.encoders.pillars import PillarEncoder
from askance.lidar.networks.encoders.sparse_3d import SparseEncoder
from askance.lidar.networks.heads.anchors import AnchorHead
from askance.lidar.networks.settings import (
    AnchorClass,
    BevStage,
    PartA2Settings,
    PillarSettings,
    SecondSettings,
    Suppression,
    VoxelSettings,
)


def _anchors(small_bottom_m: float) -> tuple[AnchorClass, ...]:
    small = AnchorClass(
        sizes_m=((0.8, 0.6, 1.73),), bottom_m=small_bottom_m, matched_iou=0.5, unmatched_iou=0.35
    )
    car = AnchorClass(sizes_m=((3.9, 1.6, 1.56),), bottom_m=-1.78, matched_iou=0.6, unmatched_iou=0.45)
    return car, small, small.changed(sizes_m=((1.76, 0.6, 1.73),))


_KITTI: dict[str, Any] = {
    "classes": ("Car", "Pedestrian", "Cyclist"),
    "intensity_max": 1,
    "crops_to_view": True,
}
_SPARSE: dict[str, Any] = {
    "bounds_m": (0, -40, -3, 70.4, 40, 1),
    "voxels": VoxelSettings(size_m=(0.05, 0.05, 0.1), max_points=5),
    "stages": (
        BevStage(layers=5, stride=1, width=128, up_stride=1, up_width=256),
        BevStage(layers=5, stride=2, width=256, up_stride=2, up_width=256),
    ),
}

POINTPILLARS = PillarSettings(
    **_KITTI,
    bounds_m=(0, -39.68, -3, 69.12, 39.68, 1),
    voxels=VoxelSettings(size_m=(0.16, 0.16, 4), max_points=32),
    stages=(
        BevStage(layers=3, stride=2, width=64, up_stride=1, up_width=128),
        BevStage(layers=5, stride=2, width=128, up_stride=2, up_width=128),
        BevStage(layers=5, stride=2, width=256, up_stride=4, up_width=128),
    ),
    anchors=_anchors(-0.6),
)
SECOND = SecondSettings(**_KITTI, **_SPARSE, anchors=_anchors(-0.6))
PART_A2 = PartA2Settings(**_KITTI, **_SPARSE, anchors=_anchors(-1.78), suppression=Suppression(iou=0.1))


class PointPillars(BevNetwork[AnchorHead]):
    stock = POINTPILLARS

    def __init__(self, settings: PillarSettings) -> None:
        super().__init__(settings, PillarEncoder, AnchorHead)


class Second(BevNetwork[AnchorHead]):
    stock = SECOND

    def __init__(self, settings: SecondSettings) -> None:
        super().__init__(settings, SparseEncoder, AnchorHead)
