"""`askance demo`."""

from pathlib import Path
from typing import Annotated

import typer

from askance.cli.lidar_audit import print_audit
from askance.cli.options import Json
from askance.cli.printing import quiet_stdout

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path("askance-demo"),
    frames: Annotated[int, typer.Option(min=1, metavar="N", help="How many scenes to simulate.")] = 32,
    json: Json = False,
) -> None:
    """Audit a plain and a hardened detector on simulated scenes. Needs no data."""
    typer.echo("Simulating scenes and auditing two detectors. A first run also compiles kernels.", err=True)
    from askance.report.demo import run_demo

    with quiet_stdout():
        results = run_demo(out, frames, progress=True).results
    print_audit(results, out, json)
