"""The charts of a camera audit."""

from typing import Any

from markupsafe import Markup

from askance.camera.auditing.results import AuditResults, Curve
from askance.report.page import PALETTE, chart, chart_text


def _line(monitor: str, monitors: list[str]) -> dict[str, Any]:
    """One colour for each squeezer, dotted for mAP. The first monitor is black and thick."""
    if monitor == monitors[0]:
        return {"color": "#1d2430", "width": 3.5}
    squeezers = list(dict.fromkeys(name.rpartition("+")[0] or name for name in monitors[1:]))
    colour = PALETTE[squeezers.index(monitor.rpartition("+")[0] or monitor) % len(PALETTE)]
    return {"color": colour, "width": 1.6, "dash": "dot" if monitor.endswith("+map") else "solid"}


def curves(results: AuditResults, attack: str, *, misses: bool) -> Markup:
    """The paper's figure 4: the share of attacks caught, or missed, against false positives."""
    recipes = results.provenance.recipes
    shown: dict[str, Curve] = {}
    for curve in results.curves:
        if curve.attack == attack:
            shown.setdefault(recipes.get(curve.monitor, curve.monitor), curve)
    # `paper` is the same monitor as `bit7+wap`. It is drawn once, under that name unless it comes first.
    names = [
        own if own in recipes and curve.monitor != results.rows[0].monitor else curve.monitor
        for own, curve in shown.items()
    ]
    traces = [
        {
            "x": curve.fpr,
            "y": [100 - caught for caught in curve.tpr] if misses else curve.tpr,
            "name": chart_text(name),
            "mode": "lines",
            "line": _line(name, names),
        }
        for name, curve in zip(names, shown.values(), strict=True)
    ]
    return chart(
        traces,
        height=340,
        legend={"orientation": "v", "x": 1.01, "y": 1, "yanchor": "top", "font": {"size": 11}},
        xaxis={"title": {"text": "False positives, %"}, "range": [-1, 101]},
        yaxis={
            "title": {"text": f"{'False negatives' if misses else 'Attacks caught'}, %"},
            "range": [-1, 101],
        },
    )


def accuracy_by_monitor(results: AuditResults) -> Markup:
    """The paper's figure 5: a bar for each monitor's accuracy against each attack."""
    traces = []
    for summary in results.attacks:
        rows = [
            r for r in results.rows if r.attack == summary.attack and r.monitor in results.provenance.recipes
        ]
        known = [(row.monitor, row.accuracy, row.accuracy_ci) for row in rows]
        bars = [(name, value, ends) for name, value, ends in known if value is not None and ends is not None]
        spread = {
            "array": [ends[1] - value for _, value, ends in bars],
            "arrayminus": [value - ends[0] for _, value, ends in bars],
        }
        traces.append(
            {
                "type": "bar",
                "name": chart_text(summary.attack),
                "x": [chart_text(name) for name, _, _ in bars],
                "y": [value for _, value, _ in bars],
                "error_y": spread | {"thickness": 1, "width": 0, "color": "#1d2430"},
            }
        )
    chance = {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": 50,
        "y1": 50,
        "line": {"dash": "dot", "width": 1},
    }
    return chart(
        traces, shapes=[chance], yaxis={"title": {"text": "Balanced accuracy, %"}, "range": [0, 101]}
    )
