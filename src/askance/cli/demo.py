import typer

from askance.cli import lidar, simulate

app = typer.Typer(no_args_is_help=True)
lidar.app.add_typer(simulate.app)
