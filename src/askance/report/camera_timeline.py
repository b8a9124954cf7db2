"""The timeline page of a watched run."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from askance.camera.monitor.monitor import Monitor
from askance.camera.monitor.recording import NothingRecordedError, Recording
from askance.camera.monitor.timeline import ALARM, Timeline
from askance.camera.monitor.verdict import Verdict
from askance.camera.sources import Frame
from askance.report.camera_words import calibration_sentences
from askance.report.page import PALETTE, chart, render_page, translucent


class TimelinePage(Recording):
    """Writes `timeline` as a page when the run ends."""

    option, suffixes = "--timeline", (".html",)
    # A page is its copy of Plotly, plus up to 0.4 MB for each check.
    reserved_bytes = len(get_plotlyjs()) + (1 << 19)

    def __init__(
        self,
        path: Path,
        inputs: Iterable[Path],
        warn: Callable[[str], None],
        *,
        source: str,
        monitor: Monitor,
        timeline: Timeline,
    ) -> None:
        super().__init__(path, inputs, warn)
        self._source, self._monitor, self._timeline = source, monitor, timeline

    def _write(self, frame: Frame, verdict: Verdict) -> None:
        """The timeline is filled by its owner."""

    def _finish(self, run_error: BaseException | None) -> None:
        timeline, settings = self._timeline, self._monitor.settings
        if not timeline.frames:
            raise NothingRecordedError
        page = render_page(
            "camera_timeline.html",
            source=self._source,
            settings=settings,
            timeline=timeline,
            run_error=run_error,
            notes=self._monitor.notes,
            charts=[_chart(timeline, index, check.threshold) for index, check in enumerate(settings.checks)],
            calibration=calibration_sentences(settings),
        )
        # Written over the reserved space, which another program could take if it were freed first.
        with self._reserve.replace(self._partial).open("r+b") as file:
            file.write(page.encode(errors="backslashreplace"))
            file.truncate()


def _chart(timeline: Timeline, check: int, threshold: float) -> Markup:
    """One check's scores, over bands for the alarms and the sensor faults."""
    margin = 0 if timeline.live else 0.5
    bands: list[dict[str, Any]] = [
        {
            "type": "rect",
            "yref": "paper",
            "x0": event.start - margin,
            "x1": event.end + margin,
            "y0": 0,
            "y1": 1,
            "fillcolor": colour,
            "line": {"width": 1, "color": colour},
        }
        for event in timeline.events
        for colour in [translucent(PALETTE[1] if event.kind == ALARM else PALETTE[5], 0.3)]
    ]
    positions = [position for position, _ in timeline.points]
    scores = [scores[check] if scores else None for _, scores in timeline.points]
    traces: list[dict[str, Any]] = [
        {"x": positions, "y": scores, "name": "score", "mode": "lines+markers", "marker": {"size": 3}},
        {
            "x": [0, positions[-1]],
            "y": [threshold] * 2,
            "name": "threshold",
            "mode": "lines",
            "line": {"dash": "dash"},
        },
    ]
    axes = {
        "xaxis": {"title": {"text": "Time, s" if timeline.live else "Frame"}},
        "yaxis": {"title": {"text": "Score"}, "rangemode": "tozero"},
    }
    return chart(traces, height=320, shapes=bands, **axes)
