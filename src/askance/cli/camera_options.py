"""Arguments and options of the camera commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from askance.cli.options import (
    Device,
    Limit,
    Precision,
    Protocol,
    Seed,
    listed,
)
from askance.cli.printing import quiet_stdout

if TYPE_CHECKING:
    from askance import camera

SOURCE_HELP = (
    "A video, an image, a folder, a dataset's root, a robot log, a stream's URL or a camera's number."
)
RECIPE_HELP = "default, paper, or squeezers and a distance, as in bit5+map."

Source = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP, show_default=False)]
Labels = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Scalabel, COCO or YOLO labels for a folder of images.")
]
NoCheck = Annotated[
    bool, typer.Option("--no-check", help="Go on although the labels do not seem to fit the images.")
]
Recipe = Annotated[str | None, typer.Option(metavar="NAME", help=f"The monitor: {RECIPE_HELP}")]
Checks = Annotated[
    list[str] | None,
    typer.Option(
        "--check",
        metavar="NAME",
        help="A check: a recipe such as default, noise, brightness or python:module:factory. Repeat it for "
        "several, which share the budget. The default is the protocol's recipe alone.",
        show_default=False,
    ),
]
NamedChecks = Annotated[
    list[str] | None,
    typer.Option(
        "--check", metavar="NAME", help="Name again each of the monitor's checks that has python: in it."
    ),
]
Rule = Annotated[
    str, typer.Option(metavar="KofN", help="An alarm needs K suspicious frames among the last N.")
]
AlwaysJson = Annotated[
    bool, typer.Option("--json", show_default=False, help="The output is JSON in any case.")
]


@dataclass(frozen=True)
class Reading:
    split: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A dataset's split. The default is val, else every image."),
    ] = None
    topic: Annotated[str | None, typer.Option(metavar="NAME", help="A robot log's image topic.")] = None
    fps: Annotated[
        float | None,
        typer.Option(
            metavar="RATE",
            help="A folder's images are consecutive frames at this rate; 0 says unrelated stills.",
        ),
    ] = None
    bit_depth: Annotated[
        int | None,
        typer.Option(
            metavar="BITS",
            help="How many bits the camera uses in 16-bit images, such as 12. A monitor remembers it.",
        ),
    ] = None
    limit: Limit = None
    reconnect: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            help="How long to wait for a silent camera or stream before giving up; inf waits for ever.",
        ),
    ] = 30.0

    def open(self, *sources: str, labels: Path | bool = False) -> "camera.Source":
        from askance import camera

        parts = [
            camera.open_source(
                text,
                split=self.split,
                topic=self.topic,
                labels=labels,
                fps=self.fps,
                bit_depth=self.bit_depth,
                reconnect_s=self.reconnect,
            )
            for text in sources
        ]
        return camera.as_source(parts, self.limit)


@dataclass(frozen=True)
class Model:
    model: Annotated[
        str,
        typer.Option(
            metavar="M",
            help="hf:NAME, Darknet WEIGHTS[@CONFIG], FILE.onnx[@LAYOUT], python:module:factory or "
            "cmd:COMMAND.",
        ),
    ] = "hf:facebook/detr-resnet-50"
    size: Annotated[
        int | None, typer.Option(metavar="PIXELS", help="The longest side that the model sees; 640 for DETR.")
    ] = None
    min_score: Annotated[
        float, typer.Option(metavar="SCORE", help="The score from which a box counts as found.")
    ] = 0.5
    device: Device = None
    precision: Precision = "float32"

    def load(self) -> "camera.Detector":
        from askance import camera

        with quiet_stdout():
            return camera.load_detector(**vars(self))


@dataclass(frozen=True)
class Monitoring:
    protocol: Protocol = "default"
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="The classes to watch. The default is all, or a COCO model's road classes."
        ),
    ] = None
    seed: Seed = 0

    @property
    def arguments(self) -> dict[str, Any]:
        return vars(self) | {"classes": listed(self.classes)}
