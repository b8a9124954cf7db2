"""Arguments and options that the LiDAR commands share."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from askance.cli.options import Device, Limit, Precision

if TYPE_CHECKING:
    from askance.lidar import Dataset
    from askance.lidar.detectors.loading import LoadedDetector

Data = Annotated[
    Path, typer.Argument(metavar="DATA", help="A dataset's root, or a robot log.", show_default=False)
]
Split = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The split to read, or 'all' for every frame.", show_default=False),
]
Every = Annotated[int, typer.Option(min=1, metavar="N", help="Use one frame in N.")]
Sample = Annotated[int | None, typer.Option(min=1, metavar="N", help="Use N frames, spread over the drives.")]
IntensityMax = Annotated[
    float | None, typer.Option(metavar="TOP", help="The top of the scans' intensity range, such as 255.")
]
Classes = Annotated[
    str | None, typer.Option(metavar="A,B", help="The classes to attack and score.", show_default=False)
]
Scaling = Annotated[
    str | None,
    typer.Option(
        metavar="STYLE", help="How objects are scaled: grounded, rescan or paper.", show_default=False
    ),
]
Sweeps = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Sweeps in a nuScenes cloud; by default the model's, or 10."),
]
Repair = Annotated[
    bool, typer.Option("--repair", help="Query each object at five sizes, and fuse the boxes.")
]

MODEL_HELP = "WEIGHTS[@CONFIG], python:module:factory or cmd:COMMAND."
ATTACK_HELP = (
    "Such as blind:-0.2 (every object 20% smaller), model:0.2, fog:100 (metres of visibility), beams:16, "
    "pitch:1, spoof:200 or like:DATA; your own, as python:module:factory; or a chain, as fog:100+blind:0.1."
)


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What to take from a log, and how the data's frame and classes become the model's."""

    topic: Annotated[str | None, _option("NAME", "The point cloud topic of a robot log.")] = None
    labels: Annotated[Path | None, _option("DIR", "Box files that label a log's clouds.")] = None
    tf_frame: Annotated[
        str | None, _option("NAME", "Move a log's clouds into this frame of its TF tree.")
    ] = None
    transform: Annotated[
        str | None,
        _option("POSE", "X,Y,Z,ROLL,PITCH,YAW in metres and degrees: the data's frame to the model's."),
    ] = None
    origin: Annotated[str | None, _option("X,Y,Z", "Where the sensor is, in the data's frame.")] = None
    class_map: Annotated[
        list[str] | None, _option("FROM=TO", "A class of the data, and the model's name for it.")
    ] = None

    @property
    def arguments(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Frames(Reading):
    """Which frames to read."""

    data: Data
    split: Split = None
    limit: Limit = None
    every: Every = 1
    sample: Sample = None

    def open(self, **settings: Any) -> "Dataset":
        from askance.lidar import open_dataset

        options = self.arguments
        return open_dataset(options.pop("data"), **options, **settings)


@dataclass(frozen=True)
class Scans(Frames):
    """Which frames to read, and how to read their points."""

    sweeps: Sweeps = None
    intensity_max: IntensityMax = None


@dataclass(frozen=True)
class Runtime:
    device: Device = None
    precision: Precision = "float32"

    def load(self, model: str) -> "LoadedDetector":
        from askance.lidar import load_detector

        return load_detector(model, self.device, self.precision)
