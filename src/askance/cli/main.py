"""The `askance` command and its exit statuses."""

import os
import sys
import traceback
from typing import Annotated

import typer

import askance
from askance.cli import camera, demo, lidar, lidar_audit, simulate, training, view, worker
from askance.errors import InputError
from askance.text import printable

BAD_INPUT, OUR_FAULT = 2, 3

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for commands in (lidar_audit, training, simulate, view, worker):
    lidar.app.add_typer(commands.app)
app.add_typer(demo.app)
app.add_typer(lidar.app, name="lidar", help="Audit and harden 3D detectors against changes of object size.")
app.add_typer(camera.app, name="camera", help="Attack 2D detectors, and notice attacks at run time.")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"askance {askance.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Test and protect the perception of self-driving vehicles.

    Exit status: 0 done, 1 a gate failed, 2 bad input or usage, 3 a fault in Askance.
    """


def main() -> None:
    try:
        app(prog_name="askance")
    except (InputError, OSError) as error:
        if os.environ.get("ASKANCE_DEBUG"):
            traceback.print_exc()
        typer.echo(printable(f"Error: {error}"), err=True)
        sys.exit(BAD_INPUT)
    except Exception:
        traceback.print_exc()
        typer.echo("This is a fault in Askance. Please report it, with the lines above.", err=True)
        sys.exit(OUR_FAULT)
