"""The `askance` command and its exit statuses."""

import os
import sys
import traceback
from contextlib import suppress
from typing import Annotated

import typer

import askance
from askance.cli import camera, demo, lidar, lidar_audit, simulate, training, view, worker
from askance.cli.signals import stop_requested
from askance.errors import InputError
from askance.io.files import require_utf8
from askance.text import printable

# The last two are a shell's statuses for a program that SIGINT or SIGPIPE ended.
BAD_INPUT, OUR_FAULT, INTERRUPTED, PIPE_CLOSED = 2, 3, 130, 141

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

    Exit status: 0 done, 1 a gate failed, 2 bad input or usage, 3 a fault in Askance, 130 interrupted,
    141 standard output was closed.
    """


def _behind_exit(error: BaseException) -> BaseException:
    """The exception that Typer turned into an exit, if any. Its status of 1 would read as a failed gate."""
    cause: BaseException | None = error
    while isinstance(cause, SystemExit | typer.Exit | typer.Abort):
        cause = cause.__context__
    return cause if isinstance(cause, KeyboardInterrupt | BrokenPipeError | EOFError) else error


def _outcome(error: BaseException) -> tuple[int, list[str]]:
    """The exit status for an exception, and what to print."""
    notes = getattr(error, "__notes__", [])
    # Libraries turn some interruptions into errors of their own.
    if isinstance(error, KeyboardInterrupt) or stop_requested():
        return INTERRUPTED, notes
    if isinstance(error, BrokenPipeError):
        return PIPE_CLOSED, notes
    trace = "".join(traceback.format_exception(error)).rstrip()
    # Pydantic wraps the UnicodeEncodeError in an error of its own.
    if isinstance(error, ValueError) and "surrogates not allowed" in str(error):
        message = f"the name of an input file or folder is not UTF-8; rename it ({error})"
    elif isinstance(error, InputError | OSError):
        message = str(error)
    else:
        return OUR_FAULT, [trace, "This is a fault in Askance. Please report it, with the lines above."]
    return BAD_INPUT, [*([trace] if os.environ.get("ASKANCE_DEBUG") else []), f"Error: {message}", *notes]


def main() -> None:
    try:
        require_utf8(sys.argv[1:], "the command line")
        app(prog_name="askance")
    except BaseException as raised:
        if isinstance(error := _behind_exit(raised), SystemExit):
            raise
        status, lines = _outcome(error)
        # Standard error may be a closed pipe too.
        with suppress(OSError):
            for line in lines:
                typer.echo(printable(line), err=True)
        sys.exit(status)
