"""The training options that affect the weights, and the learning-rate schedule that follows from them."""

import math
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from askance.errors import InputError
from askance.lidar.hardening.random_attacks import CLEAN_SHARE
from askance.lidar.perturbations.scaling import ScalingStyle

PAPER_EPOCHS, PAPER_LEARNING_RATE = 20, 1.5e-3
# OpenPCDet's schedule from scratch. A checkpoint is fine-tuned on the paper's.
_EPOCHS = 80
_LEARNING_RATES = {"pointpillars": 3e-3, "second": 3e-3, "parta2": 1e-2, "compact": 8e-3}
# The compact detector sees this many frames whatever the dataset's size, so that its time is known.
_COMPACT_FRAMES = 12_000
_WARM_UP_SHARE = 0.4
# Adam's first steps move every weight by the whole rate. A shorter fine-tune has no time to undo that.
_STEPS_FOR_FULL_RATE = 500


class Schedule(NamedTuple):
    """The one-cycle schedule, as in OpenPCDet."""

    steps: int
    batch_size: int
    peak_learning_rate: float

    def share(self, processes: int) -> int:
        """The number of frames that each process gets in a step."""
        if processes < 1 or self.batch_size % processes:
            raise InputError(
                f"{processes} workers cannot share a batch of {self.batch_size}; set --batch-size"
            )
        return self.batch_size // processes

    def at(self, step: int) -> tuple[float, float]:
        """The learning rate and Adam's first beta."""
        progress = step / self.steps
        rising = progress < _WARM_UP_SHARE
        phase = progress / _WARM_UP_SHARE if rising else (1 - progress) / (1 - _WARM_UP_SHARE)
        height, floor = (1 - math.cos(math.pi * phase)) / 2, 0.1 if rising else 1e-5
        return self.peak_learning_rate * (floor + (1 - floor) * height), 0.95 - 0.1 * height


class Recipe(BaseModel):
    """Training options. A field that is None takes the default of the architecture and the protocol."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    protocol: Literal["default", "paper"] = "default"
    scar: float | None = Field(None, gt=0, lt=1)
    random_scaling: float | None = Field(None, gt=0, lt=1)
    copies: int = 5
    scaling: ScalingStyle | None = None
    augment: bool | None = None
    epochs: int | None = Field(None, ge=1)
    steps: int | None = Field(None, ge=1)
    #: Frames in a step, over all processes.
    batch_size: int = Field(4, ge=1)
    learning_rate: float | None = Field(None, gt=0)
    seed: int = Field(0, ge=0)
    # An unfinished run is recognised by the `repr` of its recipe, which these two must not change.
    attacks: tuple[str, ...] = Field((), repr=False)
    clean_share: float = Field(CLEAN_SHARE, ge=0, lt=1, repr=False)

    @field_validator("attacks", mode="before")
    @classmethod
    def _one_or_several(cls, given: object) -> object:
        return (given,) if isinstance(given, str) else given or ()

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if self.scar and self.random_scaling:
            raise ValueError("choose ScAR or random scaling, not both")
        if self.epochs and self.steps:
            raise ValueError("give epochs or steps, not both")
        return self

    @property
    def style(self) -> ScalingStyle:
        return self.scaling or ("paper" if self.protocol == "paper" else "grounded")

    @property
    def augments(self) -> bool:
        return self.protocol != "paper" if self.augment is None else self.augment

    def rate_share(self, steps: int, *, fine_tuning: bool) -> float:
        """The share of the schedule's learning rate that a run takes: less for a short fine-tune."""
        by_default = fine_tuning and self.learning_rate is None and self.protocol != "paper"
        return min(steps / _STEPS_FOR_FULL_RATE, 1) if by_default else 1

    def schedule(self, architecture: str, frames: int, *, fine_tuning: bool) -> Schedule:
        paper = self.protocol == "paper"
        paper_schedule = paper or (fine_tuning and architecture != "compact")
        if self.epochs is None and architecture == "compact" and not paper:
            seen = _COMPACT_FRAMES
        else:
            # The paper's epoch goes through every hardened copy.
            epoch = frames * (self.copies if paper and self.scar else 1)
            seen = epoch * (self.epochs or (PAPER_EPOCHS if paper_schedule else _EPOCHS))
        rate = self.learning_rate or (
            PAPER_LEARNING_RATE if paper_schedule else _LEARNING_RATES[architecture]
        )
        return Schedule(self.steps or math.ceil(seen / self.batch_size), self.batch_size, rate)
