"""The compact detector's settings, and the network that joins its two stages."""

import math
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from askance.lidar.networks.compact.proposer import Maps, Proposer, map_shape, peaks
from askance.lidar.networks.compact.refiner import Refiner
from askance.lidar.networks.network import Clouds, Network
from askance.lidar.networks.settings import Length, NetworkSettings, Suppression, Width, check_layer
from askance.lidar.networks.suppression import ScoredBoxes

_MIN_PROPOSAL_SCORE = 0.04
_REFINEMENTS = 2
_MAX_CELLS = 1024 * 1024
# Padding, and points that are not finite, are put this far away.
_FAR_AWAY_M = 1e5


class CompactSettings(NetworkSettings):
    architecture: Literal["compact"] = "compact"
    cell_m: Length = 0.8
    #: Channels of the map at one, two and four cells a step.
    map_widths: tuple[Width, Width, Width] = (24, 48, 64)
    point_width: Width = 64
    points_per_box: int = Field(default=64, ge=1, le=1024)

    @model_validator(mode="after")
    def _check_map(self) -> Self:
        if math.prod(map_shape(self.bounds_m, self.cell_m)) > _MAX_CELLS:
            raise ValueError(f"the map is past the limit of {_MAX_CELLS:,} cells")
        check_layer(math.prod(map_shape(self.bounds_m, self.cell_m)) * max(self.map_widths), "the map")
        points = self.suppression.most_before * self.points_per_box
        check_layer(points * 2 * self.point_width, "the proposals' points")
        return self


def padded(clouds: Clouds) -> Tensor:
    """The clouds as (B, P, fields). P is rounded up, so that memory and tuned kernels are reused."""
    length = (max(clouds.lengths) // 1024 + 1) * 1024
    points = clouds.points.where(clouds.points.sum(1, keepdim=True).isfinite(), _FAR_AWAY_M)
    parts = points.split(list(clouds.lengths))  # type: ignore[no-untyped-call]
    return torch.stack(
        [functional.pad(part, (0, 0, 0, length - len(part)), value=_FAR_AWAY_M) for part in parts]
    )


class CompactNetwork(Network):
    stock = CompactSettings(
        classes=("Car", "Pedestrian", "Cyclist"),
        bounds_m=(0, -35.2, -3, 70.4, 35.2, 1),
        intensity_max=1,
        crops_to_view=True,
        suppression=Suppression(min_score=0.1, most_before=300, iou=0.1, most_after=300),
    )

    def __init__(self, settings: CompactSettings) -> None:
        super().__init__(settings)
        classes = len(settings.classes)
        self.proposer = Proposer(settings.bounds_m, settings.cell_m, settings.map_widths, classes)
        self.refiner = Refiner(len(settings.fields), classes, settings.point_width, settings.points_per_box)

    def forward(self, clouds: Clouds) -> Maps:
        maps: Maps = self.proposer(padded(clouds))
        return maps

    def candidates(self, clouds: Clouds) -> ScoredBoxes:
        points = padded(clouds)
        maps = self.proposer(points)
        scores, labels, cells = peaks(maps.logits.sigmoid(), self.settings.suppression.most_before)
        count = max(int((scores >= _MIN_PROPOSAL_SCORE).sum(1).max()), 1)
        scores, labels = scores[:, :count], labels[:, :count]
        boxes = self.proposer.boxes_at(maps, cells[:, :count])
        for _ in range(_REFINEMENTS):
            boxes, reversed_logits, quality_logits = self.refiner(points, boxes, labels)
        boxes[..., 6] = (boxes[..., 6] + math.pi * (reversed_logits > 0) + math.pi) % math.tau - math.pi
        joint = scores.sqrt() * quality_logits.sigmoid()
        return ScoredBoxes(boxes, joint.where(scores >= _MIN_PROPOSAL_SCORE, -1), labels)
