"""The settings that define a network, apart from its weights. The limits are far above real models."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from askance.geometry.voxels import grid_shape
from askance.io.documents import validated
from askance.lidar.scene import XYZI
from askance.limits import MAX_BOXES_PER_FRAME, MAX_NAME_CHARACTERS

MAX_BEV_CELLS = 4096 * 4096
MAX_ANCHORS = 20_000_000
MAX_VOXEL_SLOTS = 100_000_000
MAX_LAYER_VALUES = 500_000_000

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARACTERS)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Length = Annotated[float, Field(ge=1e-3, le=1e4)]
Position = Annotated[float, Field(ge=-1e4, le=1e4)]
Width = Annotated[int, Field(ge=1, le=2048)]
Widths = Annotated[tuple[Width, ...], Field(max_length=8)]
Stride = Annotated[int, Field(ge=1, le=16)]
BoxCount = Annotated[int, Field(ge=1, le=MAX_BOXES_PER_FRAME)]
VoxelCount = Annotated[int, Field(ge=1, le=5_000_000)]


def check_layer(values: int, what: str) -> None:
    """Refuse a layer whose output is too large, which a file with few weights could ask for."""
    if values > MAX_LAYER_VALUES:
        raise ValueError(f"{what} would hold {values:,} values, past the limit of {MAX_LAYER_VALUES:,}")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def changed(self, **fields: Any) -> Self:
        """A checked copy with other values for `fields`."""
        return validated(type(self), {**dict(self), **fields}, "network settings")


class Suppression(Settings):
    """Of the best `most_before` boxes that reach `min_score`, NMS keeps at most `most_after`."""

    min_score: Fraction = 0.1
    most_before: BoxCount = 4096
    iou: Fraction = 0.01
    most_after: BoxCount = 500


class NetworkSettings(Settings):
    architecture: str
    classes: tuple[Name, ...] = Field(min_length=1, max_length=256)
    fields: tuple[str, ...] = Field(default=XYZI, max_length=32)
    #: x0, y0, z0, x1, y1, z1. Points outside are not seen.
    bounds_m: tuple[Position, Position, Position, Position, Position, Position]
    #: The top of the intensity range in training; None takes intensity as stored.
    intensity_max: float | None = Field(default=None, gt=0)
    crops_to_view: bool = False
    # An unfinished training run is recognised by the `repr` of its settings, which these two must not change.
    drops_no_label_zones: bool = Field(default=False, repr=False)
    #: How many turns of the sensor were joined into each cloud in training, where that is known.
    sweeps: int | None = Field(default=None, ge=1, repr=False)
    #: Fields that go through tanh first, as Waymo's intensity does in OpenPCDet.
    tanh_fields: tuple[str, ...] = ()
    suppression: Suppression = Suppression()

    @model_validator(mode="after")
    def _check_input(self) -> Self:
        if self.fields[:3] != ("x", "y", "z") or not set(self.tanh_fields) <= set(self.fields[3:]):
            raise ValueError("the point fields must start with x, y, z, and only later ones can take tanh")
        if any(len(set(names)) < len(names) for names in (self.classes, self.fields, self.tanh_fields)):
            raise ValueError("a class or a point field is named twice")
        if any(low >= high for low, high in zip(self.bounds_m[:3], self.bounds_m[3:], strict=True)):
            raise ValueError("each lower bound of the range must be below its upper bound")
        return self


class VoxelSettings(Settings):
    size_m: tuple[Length, Length, Length]
    max_points: int = Field(ge=1, le=1024)
    max_voxels_training: VoxelCount = 16_000
    max_voxels: VoxelCount = 40_000

    @model_validator(mode="after")
    def _check_slots(self) -> Self:
        if self.max_points * max(self.max_voxels, self.max_voxels_training) > MAX_VOXEL_SLOTS:
            raise ValueError(f"voxels times points per voxel is past the limit of {MAX_VOXEL_SLOTS:,}")
        return self


class BevStage(Settings):
    """A strided 3×3 convolution, `layers` more, and a transposed one that leads to the head."""

    layers: int = Field(ge=0, le=32)
    stride: Stride
    width: Width
    up_stride: Stride
    up_width: Width


class AnchorClass(Settings):
    #: Length, width and height of each anchor.
    sizes_m: tuple[tuple[Length, Length, Length], ...] = Field(min_length=1)
    yaws: tuple[float, ...] = Field(default=(0, 1.57), min_length=1)
    bottom_m: Position
    matched_iou: Fraction
    unmatched_iou: Fraction
    #: Whether anchors sit at the centres of cells. If not, the first and last sit on the bounds.
    centred: bool = False


class BevSettings(NetworkSettings):
    """The voxels and the 2D backbone. An architecture's settings also inherit an encoder's and a head's."""

    voxels: VoxelSettings
    stages: tuple[BevStage, ...] = Field(min_length=1, max_length=8)

    @property
    def grid(self) -> tuple[int, int, int]:
        """Voxels along z, y and x."""
        return grid_shape(self.bounds_m, self.voxels.size_m)

    @property
    def encoder_stride(self) -> int:
        """Voxels along the side of a cell of the first bird's-eye map."""
        return 1

    @property
    def encoded_width(self) -> int:
        """The channels of the first bird's-eye map."""
        raise NotImplementedError

    @property
    def encoded_shape(self) -> tuple[int, int]:
        return self.grid[1] // self.encoder_stride, self.grid[2] // self.encoder_stride

    @property
    def head_stride(self) -> int:
        return self.encoder_stride * self.stages[0].stride // self.stages[0].up_stride

    @property
    def head_shape(self) -> tuple[int, int]:
        return self.grid[1] // self.head_stride, self.grid[2] // self.head_stride

    @model_validator(mode="after")
    def _check_maps(self) -> Self:
        stride = self.encoder_stride
        for stage in self.stages:
            stride *= stage.stride
            if stride != self.head_stride * stage.up_stride:
                raise ValueError("the upsampling strides must bring every stage to the same whole stride")
        depth, height, width = self.grid
        if height % stride or width % stride or min(self.head_shape) < 2 or not 1 <= depth <= 1024:
            raise ValueError(
                f"the range holds {width} × {height} × {depth} voxels; along x and y that must be a multiple "
                f"of {stride}, and along z from 1 to 1,024"
            )
        if height * width > MAX_BEV_CELLS * self.encoder_stride**2:
            raise ValueError(f"the bird's-eye map is past the limit of {MAX_BEV_CELLS:,} cells")
        check_layer(math.prod(self.encoded_shape) * self.encoded_width, "the first map")
        check_layer(
            math.prod(self.head_shape) * sum(stage.up_width for stage in self.stages), "the head's map"
        )
        for stage in self.stages:
            check_layer(math.prod(self.head_shape) // stage.up_stride**2 * stage.width, "a stage's map")
        return self


class AnchorSettings(BevSettings):
    """The anchor head."""

    #: One for each class, in the same order.
    anchors: tuple[AnchorClass, ...]
    direction_offset: float = 0.78539

    @property
    def anchors_per_cell(self) -> int:
        return sum(len(anchor.sizes_m) * len(anchor.yaws) for anchor in self.anchors)

    @model_validator(mode="after")
    def _check_anchors(self) -> Self:
        if len(self.anchors) != len(self.classes):
            raise ValueError(f"{len(self.classes)} classes have {len(self.anchors)} sets of anchors")
        anchors = math.prod(self.head_shape) * self.anchors_per_cell
        if anchors > MAX_ANCHORS:
            raise ValueError(f"the anchors are past the limit of {MAX_ANCHORS:,}")
        check_layer(anchors * len(self.classes), "the anchors' scores")
        return self


class PillarEncoderSettings(BevSettings):
    pillar_widths: tuple[Annotated[Width, Field(ge=2)], ...] = Field(
        default=(64,), min_length=1, max_length=8
    )

    @property
    def encoded_width(self) -> int:
        return self.pillar_widths[-1]

    @model_validator(mode="after")
    def _check_pillars(self) -> Self:
        if self.grid[0] != 1:
            raise ValueError("a pillar must be as high as the range")
        return self


class SparseEncoderSettings(BevSettings):
    #: At strides 1, 2, 4 and 8, and of the last layer. OpenPCDet has only these.
    sparse_widths: tuple[Width, Width, Width, Width, Width] = (16, 32, 64, 64, 128)

    @property
    def encoder_stride(self) -> int:
        return 8

    @property
    def encoded_depth(self) -> int:
        """Cells along z after the sparse backbone, which starts with one more than the grid has."""
        return ((self.grid[0] // 4 - 2) // 2 - 2) // 2 + 1

    @property
    def encoded_width(self) -> int:
        return self.sparse_widths[-1] * self.encoded_depth

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if self.encoded_depth < 1:
            raise ValueError(f"the sparse backbone needs at least 24 voxels along z, not {self.grid[0]}")
        return self


class PillarSettings(PillarEncoderSettings, AnchorSettings):
    architecture: Literal["pointpillars"] = "pointpillars"


class SecondSettings(SparseEncoderSettings, AnchorSettings):
    architecture: Literal["second"] = "second"


class RefinementSettings(Settings):
    """Part-A2's second stage."""

    pool_size: int = Field(default=12, ge=1, le=32)
    max_points_per_cell: int = Field(default=127, ge=1, le=100_000)
    #: Part coordinates count only where the foreground score reaches this.
    foreground_threshold: Fraction = 0.3
    #: The two sparse convolutions of each branch.
    branch_widths: tuple[Width, Width] = (64, 64)
    shared_widths: Widths = Field(default=(256, 256, 256), min_length=1)
    confidence_widths: Widths = (256, 256)
    box_widths: Widths = (256, 256)
    dropout: float = Field(default=0.3, ge=0, lt=1)
    training_proposals: Suppression = Suppression(min_score=0, most_before=9000, iou=0.8, most_after=512)
    proposals: Suppression = Suppression(min_score=0, most_before=1024, iou=0.7, most_after=100)

    @model_validator(mode="after")
    def _check_pools(self) -> Self:
        proposals = max(self.proposals.most_after, self.training_proposals.most_after)
        check_layer(proposals * self.pool_size**3 * 2 * max(self.branch_widths), "the proposals' cells")
        return self


class PartA2Settings(SparseEncoderSettings, AnchorSettings):
    architecture: Literal["parta2"] = "parta2"
    refinement: RefinementSettings = RefinementSettings()
