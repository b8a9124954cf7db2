"""`askance lidar worker` and `askance camera worker`, which print the same file."""

import typer

app = typer.Typer()


@app.command()
def worker() -> None:
    """Print the file that serves a cmd: detector; save it as askance_worker.py."""
    from askance.models.command import worker_source

    typer.echo(worker_source(), nl=False)
