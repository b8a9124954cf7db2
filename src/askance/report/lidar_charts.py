"""The charts about size in a LiDAR audit, each for one class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from askance.lidar.auditing.results import AuditResults, Finding, Row
from askance.report.lidar_words import ALL_AXES, size_sweeps
from askance.report.page import PALETTE, chart, chart_text, translucent

Trace = dict[str, Any]
_GREY = "#8a94a3"
_SIGMA_AXIS: dict[str, Any] = {
    "tickformat": "+.0%",
    "labelalias": {"+0%": "real size"},
}


def _percent_axis(title: str) -> dict[str, Any]:
    return {"title": {"text": title}, "range": [-2, 102], "ticksuffix": "%"}


def colour_of(results: AuditResults, model: str) -> str:
    return PALETTE[[record.name for record in results.provenance.models].index(model) % len(PALETTE)]


def _line(x: Sequence[float], y: Sequence[float], name: str, colour: str, **style: Any) -> Trace:
    line = {"color": colour, "width": 2.5, **style.pop("line", {})}
    return {
        "x": list(x),
        "y": np.round(y, 3),
        "name": chart_text(name),
        "mode": "lines+markers",
        "line": line,
        **style,
    }


def _band(x: Sequence[float], lows: Sequence[float], highs: Sequence[float], colour: str) -> Trace:
    return {
        "x": [*x, *reversed(x)],
        "y": np.round([*lows, *reversed(highs)], 3),
        "mode": "lines",
        "line": {"width": 0},
        "fill": "toself",
        "fillcolor": translucent(colour, 0.14),
        "hoverinfo": "skip",
        "showlegend": False,
    }


def _shade(
    low: float, high: float, colour: str, height: tuple[float, float] = (0, 1), opacity: float = 0.12
) -> Trace:
    place = {"x0": low, "x1": high, "yref": "paper", "y0": height[0], "y1": height[1]}
    return {
        "type": "rect",
        "layer": "below" if opacity < 1 else "above",
        "line": {"width": 0},
        "fillcolor": translucent(colour, opacity),
        **place,
    }


def _findings(results: AuditResults, class_name: str) -> list[Finding]:
    return [finding for finding in results.findings if finding.class_name == class_name]


def curve(rows: dict[float, Row], key: str, colour: str) -> list[Trace]:
    """One figure against the keys of `rows`, with its band."""
    measured = [(x, getattr(row, key), *ci) for x, row in rows.items() if (ci := getattr(row, f"{key}_ci"))]
    if not measured:
        return []
    xs, values, lows, highs = zip(*measured, strict=True)
    return [_band(xs, lows, highs, colour), _line(xs, values, rows[0].model, colour)]


def against_scale(results: AuditResults, class_name: str, axes: tuple[str, ...], key: str) -> Markup | None:
    """The figure `key`, "hazard" or "recall", under the blind attacks that scale the sides `axes`."""
    traces, shapes = [], []
    for index, finding in enumerate(_findings(results, class_name)):
        colour = colour_of(results, finding.model)
        traces += curve(size_sweeps(results, finding.model, class_name).get(axes, {}), key, colour)
        if key == "recall" and axes == ALL_AXES:
            low, high = (edge.sigma if edge else 0 for edge in (finding.holds_down_to, finding.holds_up_to))
            shapes.append(_shade(low, high, colour, (0.975 - 0.03 * index, 0.995 - 0.03 * index), opacity=1))
    if not traces:
        return None
    # The bars get room of their own above 100%, where they cannot be taken for data.
    room = {"range": [-2, 104 + 4 * len(shapes)], "tickvals": list(range(0, 101, 20))}
    title = "Hazards" if key == "hazard" else "Recall" if results.labelled else "Own boxes kept"
    xaxis = _SIGMA_AXIS | {
        "title": {"text": f"Change of {'size' if axes == ALL_AXES else ' and '.join(axes)}"}
    }
    height = 320 if axes == ALL_AXES else 260
    return chart(
        traces, height=height, shapes=shapes, showlegend=True, xaxis=xaxis, yaxis=_percent_axis(title) | room
    )


def predicted_against_true(results: AuditResults, class_name: str) -> Markup | None:
    findings = [
        finding for finding in _findings(results, class_name) if len(finding.size_response.true_m) > 1
    ]
    if not findings:
        return None
    sizes = [size for finding in findings for size in finding.size_response.true_m]
    ends = [min(sizes), max(sizes)]
    traces = [_line(ends, ends, "right size", _GREY, mode="lines", line={"dash": "dash", "width": 1.5})]
    for finding in findings:
        response, colour = finding.size_response, colour_of(results, finding.model)
        traces.append(_band(response.true_m, response.low_m, response.high_m, colour))
        traces.append(_line(response.true_m, response.median_m, finding.model, colour))
    return chart(
        traces,
        shapes=[_shade(*results.sizes[class_name].central_90_m, _GREY)],
        xaxis={"title": {"text": f"True {chart_text(class_name)} size (m)"}},
        yaxis={"title": {"text": "Predicted size (m)"}},
    )


def margins(row: Row) -> Markup | None:
    if row.margins is None:
        return None
    sigmas = row.margins.sigmas
    traces = [
        _line(sigmas, shares, name, colour, mode="lines", line={"shape": "hv"})
        for name, shares, colour in (
            ("by shrinking", row.margins.shrinking, "#cc79a7"),
            ("by growth", row.margins.growth, "#009e73"),
            ("either way", row.margins.either, "#1d2430"),
        )
    ]
    xaxis = {
        "title": {"text": "Change of size, at most"},
        "tickformat": ".0%",
        "range": [0, 1.01 * sigmas[-1]],
    }
    title = "Objects made hazards" if row.attack.startswith("hazard:") else "Objects lost"
    return chart(traces, height=320, xaxis=xaxis, yaxis=_percent_axis(title))


def size_histogram(results: AuditResults, class_name: str) -> Markup:
    """The real sizes, and the sizes under a few of the first model's attacks."""
    histogram = results.sizes[class_name].histogram
    centres = np.convolve(histogram.edges, [0.5, 0.5], "valid").round(4).tolist()
    traces: list[Trace] = [
        {"type": "bar", "x": centres, "y": histogram.counts, "name": "clean", "marker": {"color": "#b8c0cc"}}
    ]
    rows = results.select(_findings(results, class_name)[0].model, class_name)
    shown = ("blind:-0.2", "blind:0.2", "model:0.2", "distribution:0.4")
    resized = [row for row in rows[1:] if row.size_counts]
    attacked = [row for row in resized if row.attack in shown] or resized[:4]
    for row, colour in zip(attacked, PALETTE[2:], strict=False):
        steps = {"shape": "hvh", "width": 1.5}
        traces.append(_line(centres, row.size_counts or [], row.attack, colour, mode="lines", line=steps))
    xaxis = {"title": {"text": f"{chart_text(class_name)} size (m)"}}
    return chart(traces, height=320, bargap=0.05, xaxis=xaxis, yaxis={"title": {"text": "Objects"}})
