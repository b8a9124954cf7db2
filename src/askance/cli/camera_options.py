"""Arguments and options of the camera commands."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_MODEL = "hf:facebook/detr-resnet-50"
SOURCE_HELP = (
    "A video, an image, a folder, a dataset's root, a robot log, a stream's URL or a camera's number."
)
MODEL_HELP = "hf:NAME, Darknet WEIGHTS[@CONFIG], an .onnx file or python:module:factory."
ATTACK_HELP = (
    "cw, pgd, patch, adaptive or hijack (pgd:8 sets the bound); noise or brightness (:halve or :least)."
)
RECIPE_HELP = "default, paper, or squeezers and a distance, as in bit5+map."

Source = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP, show_default=False)]
Model = Annotated[str, typer.Option(metavar="M", help=MODEL_HELP)]
Size = Annotated[
    int | None, typer.Option(metavar="PIXELS", help="The longest side that the model sees; 640 for DETR.")
]
MinScore = Annotated[float, typer.Option(help="The score from which a box counts as found.")]
Split = Annotated[str | None, typer.Option(help="A dataset's split. The default is val, else every image.")]
Topic = Annotated[str | None, typer.Option(help="A robot log's image topic.")]
Labels = Annotated[Path | None, typer.Option(metavar="PATH", help="Scalabel labels for a folder of images.")]
Fps = Annotated[
    float | None,
    typer.Option(
        min=0, help="A folder's images are consecutive frames at this rate; 0 says unrelated stills."
    ),
]
Goal = Annotated[str, typer.Option(help="hide:CLASS, change:CLASS:OTHER or phantom:CLASS.")]
Steps = Annotated[int | None, typer.Option(min=1, metavar="N", help="The most gradient steps for an image.")]
Recipe = Annotated[str | None, typer.Option(metavar="NAME", help=f"The monitor: {RECIPE_HELP}")]
Rule = Annotated[
    str, typer.Option(metavar="KofN", help="An alarm needs K suspicious frames among the last N.")
]
Classes = Annotated[
    str | None,
    typer.Option(
        metavar="A,B", help="The classes to watch. The default is all, or a COCO model's road classes."
    ),
]
