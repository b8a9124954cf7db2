"""`askance camera watch`."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from askance.cli import camera_options as opt
from askance.cli.groups import grouped
from askance.cli.options import Device
from askance.cli.printing import print_json, quiet_stdout, quietly
from askance.errors import InputError

if TYPE_CHECKING:
    from askance.camera import Frame, Verdict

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
    video: Annotated[
        Path | None,
        typer.Option(metavar="FILE", resolve_path=True, help="Write an annotated .mp4 or .mkv video."),
    ] = None,
    timeline: Annotated[
        Path | None, typer.Option(metavar="FILE", resolve_path=True, help="Write an .html page of the run.")
    ] = None,
    reading: opt.Reading,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Repeat a run. By default the views are secret.")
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

    frames = reading.open(source)
    with quiet_stdout():
        watcher = camera.Monitor.load(monitor, model, device=device, precision=precision, seed=seed)
    from askance.camera.monitor.recording import Timeline, video_writer
    from askance.report.camera_words import watch_sentence

    inputs, record = [*frames.paths, *watcher.detector.files], Timeline()
    with ExitStack() as outputs:
        if timeline:
            from askance.report.camera_timeline import timeline_writer

            write_page = outputs.enter_context(timeline_writer(timeline))
        keepers: list[Callable[[Frame, Verdict], None]] = [record.add]
        if video:
            keepers.append(outputs.enter_context(video_writer(video, inputs)))
        failure = _follow(watcher.watch(frames), keepers)
        if not record.frames:
            raise failure or InputError(f"{frames.name} gave no frames")
        if timeline:
            write_page(frames.name, watcher.settings, record, failure)
    typer.echo(watch_sentence(record), err=True)
    if failure:
        raise failure


def _follow(
    verdicts: "Iterator[tuple[Frame, Verdict]]", keepers: "list[Callable[[Frame, Verdict], None]]"
) -> InputError | None:
    """Print and keep verdicts until they end or we are told to stop. Gives the error, if the source broke."""
    writing = stopped = False

    def stop(*_: object) -> None:
        nonlocal stopped
        stopped = True
        # A frame that is half written is finished first, so that the outputs agree and stay whole.
        if not writing:
            raise KeyboardInterrupt

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with suppress(KeyboardInterrupt):
            for frame, verdict in quietly(verdicts):
                writing = True
                print_json(frame.to_json() | verdict.to_json() | {"dropped": frame.dropped}, one_line=True)
                for keep in keepers:
                    keep(frame, verdict)
                writing = False
                if stopped:
                    break
    except InputError as error:
        return error
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return None
