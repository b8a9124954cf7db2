"""The page of a watched run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from markupsafe import Markup

from askance.camera.monitor.recording import Timeline
from askance.camera.monitor.settings import MonitorSettings
from askance.camera.replacing import refuse_replacing
from askance.errors import InputError
from askance.io.output import whole_file
from askance.report import camera_words
from askance.report.page import PALETTE, chart, render_page, translucent

_LAST_LINE = "\n<!-- Askance camera timeline -->\n"


def _is_timeline(path: Path) -> bool:
    return path.read_bytes().endswith(_LAST_LINE.encode())


@contextmanager
def timeline_writer(
    path: Path,
) -> Iterator[Callable[[str, MonitorSettings, Timeline, Exception | None], None]]:
    """Enter this before the run, so that a page which cannot be written is refused at once."""
    if path.suffix.lower() != ".html":
        raise InputError(f"the timeline {path} is a page; end its name in .html")
    refuse_replacing(path, "a timeline", _is_timeline)
    with whole_file(path) as partial:
        partial.touch()

        def write(
            source: str, settings: MonitorSettings, record: Timeline, failure: Exception | None
        ) -> None:
            page = render_page(
                "camera_timeline.html",
                source=source,
                settings=settings,
                record=record,
                failure=failure,
                distances=_chart(record, settings.threshold),
                words=camera_words,
            )
            partial.write_bytes((page + _LAST_LINE).encode(errors="backslashreplace"))

        yield write


def _chart(record: Timeline, threshold: float) -> Markup:
    bands: list[dict[str, Any]] = [
        {
            "type": "rect",
            "yref": "paper",
            "x0": event.first - 0.5,
            "x1": event.last + 0.5,
            "y0": 0,
            "y1": 1,
            "fillcolor": translucent(PALETTE[1] if event.kind == "alarm" else PALETTE[5], 0.25),
            "line": {"width": 0},
        }
        for event in record.events
    ]
    frames = list(range(0, record.frames, record.stride))
    traces = [
        {"x": frames, "y": record.points, "name": "distance", "mode": "lines"},
        {
            "x": [0, record.frames - 1],
            "y": [threshold] * 2,
            "name": "threshold",
            "mode": "lines",
            "line": {"dash": "dash"},
        },
    ]
    axes = {
        "xaxis": {"title": {"text": "Frame"}},
        "yaxis": {"title": {"text": "Distance"}, "rangemode": "tozero"},
    }
    return chart(traces, height=360, shapes=bands, **axes)
