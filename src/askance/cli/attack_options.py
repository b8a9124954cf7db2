"""The options that say how LiDAR objects are attacked and judged."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from askance.cli.lidar_options import Classes, Scaling
from askance.cli.options import Protocol, Seed, listed
from askance.errors import InputError

if TYPE_CHECKING:
    from askance.lidar.harm.criteria import Criteria

MinScore = Annotated[float, typer.Option(help="Predictions that score less do not find an object.")]
Iou = Annotated[
    str | None,
    typer.Option(
        metavar="[CLASS=]IOU",
        help="The 3D IoU that finds an object, as in 0.5 or Car=0.5,Cyclist=0.3. By default, KITTI's.",
    ),
]
Zone = Annotated[
    str, typer.Option(metavar="METRES", help="Where harm counts: a radius, or X_MIN,X_MAX,Y_MIN,Y_MAX.")
]
Tolerance = Annotated[
    float, typer.Option(metavar="METRES", help="An object reported this much too far away is a hazard.")
]
PhantomScore = Annotated[float, typer.Option(help="A box on nothing is a phantom from this score on.")]


def _ious(text: str) -> float | dict[str, float]:
    pairs = [pair.partition("=") for pair in text.split(",")]
    try:
        return {name.strip(): float(iou) for name, _, iou in pairs} if "=" in text else float(text)
    except ValueError:
        raise InputError(f"--iou {text}: write one number, or pairs as in Car=0.5,Cyclist=0.3") from None


def _zone_m(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise InputError(f"--zone {text}: write a radius in metres, or X_MIN,X_MAX,Y_MIN,Y_MAX") from None


@dataclass(frozen=True)
class AttackOptions:
    classes: Classes = None
    protocol: Protocol = "default"
    scaling: Scaling = None
    min_score: MinScore = 0.1
    iou: Iou = None
    zone: Zone = "40"
    tolerance: Tolerance = 0.2
    phantom_score: PhantomScore = 0.5
    seed: Seed = 0

    @property
    def criteria(self) -> "Criteria":
        from askance.lidar.harm.criteria import Criteria

        iou = None if self.iou is None else _ious(self.iou)
        return Criteria(iou, _zone_m(self.zone), self.tolerance, self.phantom_score)

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords of `lidar.audit` and `lidar.attack`."""
        return {
            "classes": listed(self.classes),
            "protocol": self.protocol,
            "scaling": self.scaling,
            "min_score": self.min_score,
            "criteria": self.criteria,
            "seed": self.seed,
        }
