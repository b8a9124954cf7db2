"""The charts that compare a LiDAR audit's conditions: their ranking, and each one against its severity."""

import math
from typing import Any

import numpy as np
from markupsafe import Markup

from askance.lidar.auditing.condition_findings import condition_sweeps, severity
from askance.lidar.auditing.results import CLEAN, AuditResults, Row
from askance.lidar.harm.hazards import Outcome
from askance.lidar.perturbations import CONDITIONS
from askance.report.lidar_charts import Trace, colour_of, curve
from askance.report.lidar_ranking import ranked_rows
from askance.report.lidar_words import OUTCOMES, percent
from askance.report.page import chart, chart_text

# The two hazards come first, so that together they make one bar from the left.
OUTCOME_COLOURS = {
    Outcome.VANISHED: "#a8322a",
    Outcome.TOO_FAR: "#ee8a4e",
    Outcome.WRONG_CLASS: "#b58bc4",
    Outcome.REVERSED: "#f0e442",
    Outcome.MIS_SIZED: "#b5d8ee",
    Outcome.FOUND: "#e3e7ec",
}
PHANTOM_COLOUR = "#8f7fd8"


def _phantom_range(results: AuditResults, class_name: str) -> float:
    """One scale for all models and conditions, so that their charts can be compared."""
    most = max(row.phantoms_per_frame or 0 for row in results.select(class_name=class_name))
    return max(math.ceil(2.4 * most) / 2, 1)


def _bars_with_intervals(
    rows: list[Row], bars: dict[str, tuple[str, str]], key: str, axis: str
) -> list[Trace]:
    """`bars` gives the name and colour of each figure. The intervals are those of the figure `key`."""
    places = list(range(len(rows)))
    traces: list[Trace] = [
        {
            "type": "bar",
            "orientation": "h",
            "x": [round(getattr(row, figure) or 0, 2) for row in rows],
            "y": places,
            "name": name,
            "hoverinfo": "x+name",
            "marker": {"color": colour},
        }
        for figure, (name, colour) in bars.items()
    ]
    ends = [end for row in rows for end in (*(getattr(row, f"{key}_ci") or (np.nan, np.nan)), np.nan)]
    line = {"mode": "lines", "line": {"color": "#11161f", "width": 1.5}, "hoverinfo": "skip"}
    traces.append({"x": np.round(ends, 2), "y": np.repeat(places, 3), **line})
    return [trace | {"xaxis": axis} for trace in traces]


def ranked_by_harm(results: AuditResults, model: str, class_name: str) -> Markup | None:
    """Every condition as a bar of its outcomes and one of its phantoms, the most harmful on top."""
    rows = ranked_rows(results, model, class_name)
    if not rows:
        return None
    outcomes = {
        f"outcome_{outcome.name.lower()}": (OUTCOMES[outcome], colour)
        for outcome, colour in OUTCOME_COLOURS.items()
    }
    traces = [
        *_bars_with_intervals(rows, outcomes, "hazard", "x"),
        *_bars_with_intervals(
            rows, {"phantoms_per_frame": ("phantoms", PHANTOM_COLOUR)}, "phantoms_per_frame", "x2"
        ),
    ]
    # A python: attack's whole name would leave no room for the bars.
    short = [chart_text(row.attack if len(row.attack) <= 22 else f"…{row.attack[-20:]}") for row in rows]
    beside = {"xref": "paper", "xanchor": "left", "showarrow": False}
    figures = [
        {"text": text, "x": x, "y": place, **beside}
        for place, row in enumerate(rows)
        for x, text in (
            (0.56, "–" if row.hazard is None else percent(row.hazard)),
            (1, f"{row.phantoms_per_frame:.2f}"),
        )
    ]
    headings = [
        {"text": "<b>Hazards</b>", "x": 0, "y": -1, **beside},
        {"text": "<b>Phantoms</b>", "x": 0.76, "y": -1, **beside},
    ]
    most = _phantom_range(results, class_name)
    return chart(
        traces,
        height=70 + 22 * len(rows),
        barmode="stack",
        annotations=[*figures, *headings],
        showlegend=False,
        margin={"t": 4, "b": 28, "r": 40},
        xaxis={
            "domain": [0, 0.56],
            "range": [0, 100],
            "tickvals": [0, 50, 100],
            "ticksuffix": "%",
            "tickangle": 0,
        },
        xaxis2={
            "domain": [0.76, 1],
            "range": [0, most],
            "tickvals": [0, most],
            "anchor": "y",
            "tickangle": 0,
        },
        yaxis={
            "tickvals": list(range(len(rows))),
            "ticktext": [f"<b>{name}</b>" if name == CLEAN else name for name in short],
            "range": [len(rows) - 0.5, -1.6],
            "showgrid": False,
            "ticklabelstandoff": 4,
        },
    )


def against_severity(results: AuditResults, class_name: str, name: str) -> Markup:
    """Hazards, phantoms and recall under one condition, one above the other, for every model."""
    recall = "Recall" if results.labelled else "Boxes kept"
    share = {"range": [-4, 104], "tickvals": [0, 50, 100], "ticksuffix": "%"}
    most = _phantom_range(results, class_name)
    panels: dict[str, tuple[str, dict[str, Any]]] = {
        "hazard": ("Hazards", share | {"domain": [0.66, 1]}),
        "phantoms_per_frame": (
            "Phantoms",
            {"domain": [0.39, 0.6], "range": [-0.06 * most, most], "tickvals": [0, most]},
        ),
        "recall": (recall, share | {"domain": [0, 0.33]}),
    }
    kind, traces = CONDITIONS[name], list[Trace]()
    ticks = {0.0: f"{kind.clean:g}" if math.isfinite(kind.clean) else "clean"}
    for found in (each for each in results.resilience if each.class_name == class_name):
        own = results.select(found.model, class_name)
        sweep = condition_sweeps(own)[name]
        ticks |= {severity(each): f"{each.amount:g}".replace("-", "−") for each in sweep}
        rows = dict(sorted({0.0: own[0], **{severity(each): row for each, row in sweep.items()}}.items()))
        for axis, key in enumerate(panels, 1):
            drawn = curve(rows, key, colour_of(results, found.model))
            traces += [
                trace | {"yaxis": f"y{axis}".removesuffix("1"), "hoverinfo": "skip"} for trace in drawn
            ]
            if drawn:
                traces[-1]["hoverinfo"] = "y+name"
    axes = {
        f"yaxis{axis}".removesuffix("1"): {"title": {"text": title, "font": {"size": 12}}, **layout}
        for axis, (title, layout) in enumerate(panels.values(), 1)
    }
    low, high = min(ticks), max(ticks)
    xaxis = {
        "title": {"text": kind.axis, "font": {"size": 13}},
        "tickvals": list(ticks),
        "ticktext": list(ticks.values()),
        "tickfont": {"size": 11},
        "range": [low - 0.04 * (high - low), high + 0.04 * (high - low)],
        "anchor": "y3",
    }
    return chart(traces, height=340, showlegend=False, margin={"t": 4, "r": 8}, xaxis=xaxis, **axes)
