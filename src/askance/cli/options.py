"""Arguments and options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

Seed = Annotated[int, typer.Option(min=0, help="Seed of all randomness.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Use only the first N frames.")]
Device = Annotated[
    str | None,
    typer.Option(help="cpu, cuda or cuda:N. The default is a GPU if there is one.", show_default=False),
]
Precision = Annotated[
    Literal["float32", "bfloat16", "float16"], typer.Option(help="The number format that networks run in.")
]
Protocol = Annotated[
    Literal["default", "paper"], typer.Option(help="'paper' follows the paper wherever our default differs.")
]
Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Processes to use, each with its own detector.")
]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run the workers on this Ray cluster; 'local' starts one."),
]
NoCache = Annotated[
    bool, typer.Option("--no-cache", help="Compute every answer again, and replace those stored.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
# Absolute at once, since loading a user's detector may change the current folder.
OutFolder = Annotated[
    Path, typer.Option(metavar="DIR", resolve_path=True, help="The folder to write.", show_default=False)
]
OutFile = Annotated[
    Path, typer.Option(metavar="FILE", resolve_path=True, help="The file to write.", show_default=False)
]
Resume = Annotated[
    bool,
    typer.Option("--resume", help="Reuse the answers of the last run with this --out."),
]


@dataclass(frozen=True)
class Running:
    """The options of `RunOptions`, for a command that also has --out."""

    context: typer.Context
    workers: Workers = None
    ray: Ray = None
    no_cache: NoCache = False
    resume: Resume = False

    @property
    def arguments(self) -> dict[str, Any]:
        return {
            "workers": self.workers,
            "ray": self.ray,
            "cache": not self.no_cache,
            "resume": self.resume,
            "resume_key": str(self.context.params["out"]),
            "progress": True,
        }


def listed(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()]
