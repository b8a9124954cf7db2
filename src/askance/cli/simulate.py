"""`askance lidar simulate`."""

from typing import Annotated

import typer

from askance.cli.options import OutFolder, Seed

app = typer.Typer()


@app.command()
def simulate(
    out: OutFolder,
    frames: Annotated[int, typer.Option(min=1, metavar="N", help="How many frames to make.")] = 200,
    seed: Seed = 0,
    full_circle: Annotated[
        bool, typer.Option("--full-circle", help="Scan and label all round, not only the camera's view.")
    ] = False,
    objects: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Instead of streets, car parks with N cars.")
    ] = None,
) -> None:
    """Write simulated scans and their labels as a KITTI root, with a train and a val split."""
    from askance.lidar.simulation import SimulatedDataset, write_simulated

    dataset = SimulatedDataset(frames, seed, full_circle=full_circle, objects=objects)
    write_simulated(dataset, out, progress=True)
    typer.echo(f"Wrote {frames:,} simulated frames to {out}")
