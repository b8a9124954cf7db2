"""`askance camera watch`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

import typer

from askance.cli import camera_options as opt
from askance.cli.graceful_stop import StopHandler, print_status
from askance.cli.option_groups import grouped
from askance.cli.options import Device
from askance.cli.printing import print_notes, quiet_stdout
from askance.errors import InputError

app = typer.Typer()


@app.command()
@grouped
def watch(
    source: opt.Source,
    *,
    monitor: Annotated[Path, typer.Option(metavar="FILE", help="A file that calibrate wrote.")],
    model: Annotated[
        str | None,
        typer.Option(metavar="M", help="Where the monitor's model is now. A python: model must be named."),
    ] = None,
    checks: opt.NamedChecks = None,
    video: Annotated[
        Path | None,
        typer.Option(metavar="FILE", resolve_path=True, help="Write an annotated .mp4 or .mkv video."),
    ] = None,
    timeline: Annotated[
        Path | None, typer.Option(metavar="FILE", resolve_path=True, help="Write an .html page of the run.")
    ] = None,
    reading: opt.Reading,
    seed: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Seed for the random image transforms, to repeat a run. By default it is secret, so that an "
            "attacker cannot predict them.",
        ),
    ] = None,
    device: Device = None,
    precision: Annotated[
        Literal["float32", "bfloat16", "float16"] | None,
        typer.Option(help="The number format to run in. The default is the one calibrated in."),
    ] = None,
    json: opt.AlwaysJson = True,
) -> None:
    """Print a verdict on each frame, as one line of JSON a frame. Ctrl-C stops it and keeps the outputs."""
    from askance import camera
    from askance.camera.monitor.recording import Recording, VideoRecording
    from askance.camera.monitor.timeline import Timeline
    from askance.monitoring.verdict import STALLED

    frames = reading.open(source)
    with quiet_stdout():
        watcher = camera.Monitor.load(
            monitor, model, checks=checks or (), device=device, precision=precision, seed=seed
        )
    print_notes(watcher.notes)
    inputs, history = [*frames.paths, *watcher.detector.files], Timeline(frames.live)
    recordings: list[Recording] = []
    with StopHandler() as stop, ExitStack() as ending:
        ending.callback(lambda: print_status(history.summary) if history.frames else None)
        if timeline:
            from askance.report.camera_timeline import TimelinePage

            page = TimelinePage(
                timeline, inputs, print_status, source=frames.name, monitor=watcher, timeline=history
            )
            recordings.append(ending.enter_context(page))
        if video:
            recordings.append(ending.enter_context(VideoRecording(video, inputs, print_status)))
        for frame, verdict in stop.until_stopped(watcher.watch(frames)):
            stop.print_line(frame.to_json() | verdict.to_json() | {"dropped": frame.dropped})
            history.add(frame, verdict)
            for recording in recordings:
                recording.add(frame, verdict)
    if not history.frames:
        raise InputError(f"{frames.name} gave no frames")
    failures = list(filter(None, [stop.failure, *(recording.failure for recording in recordings)]))
    if history.ongoing and history.ongoing.kind == STALLED:
        failures.append(f"{frames.name} was still stalled when watching stopped")
    if failures:
        raise InputError("; ".join(failures))
