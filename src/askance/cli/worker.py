"""`askance lidar worker`."""

import typer

app = typer.Typer()


@app.command()
def worker() -> None:
    """Print the file that serves a cmd: detector; save it as askance_worker.py."""
    from askance.lidar.detectors.command import worker_source

    typer.echo(worker_source(), nl=False)
