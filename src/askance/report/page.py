"""What every page shares: the template engine, the look of charts, and number formats."""

import base64
import functools
import gzip
import html
import json
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
from markupsafe import Markup
from plotly.offline import get_plotlyjs

import askance

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")

_AXIS = {"gridcolor": "#e8ebef", "zeroline": False, "automargin": True, "title": {"standoff": 8}}
_LAYOUT = {
    "colorway": PALETTE,
    "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#1d2430"},
    "margin": {"l": 56, "r": 16, "t": 16, "b": 48},
    "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom", "x": 0},
    "hovermode": "closest",
    "xaxis": _AXIS,
    "yaxis": _AXIS,
}


def chart(traces: Sequence[Mapping[str, Any]], *, height: int = 360, **layout: Any) -> Markup:
    """A Plotly chart, from traces and layout in Plotly's JSON form. Users' text must pass `chart_text`."""
    figure = {"data": traces, "layout": {"template": {"layout": _LAYOUT}, "height": height, **layout}}
    text = json.dumps(figure, separators=(",", ":"), default=lambda array: array.tolist())
    # NaN and Infinity are not JSON. Read back as null, they leave a gap in a line.
    text = json.dumps(json.loads(text, parse_constant=lambda _: None), separators=(",", ":"))
    return Markup('<div class="chart" style="height:{}px" data-figure="{}"></div>').format(height, text)


def chart_text(text: str) -> str:
    """Plotly reads tags, entities and %{templates} in its labels; this keeps users' text as text."""
    return html.escape(text, quote=False).replace("%", "&#37;")


def translucent(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return f"rgba({red},{green},{blue},{opacity})"


def number(value: float | None, decimals: int = 1) -> str:
    # Adding 0 turns -0 into 0.
    return "–" if value is None else f"{round(value, decimals) + 0:,.{decimals}f}"


def with_interval(value: float | None, interval: Sequence[float] | None, decimals: int = 1) -> Markup:
    """A figure with its 95% interval in small type."""
    if value is None or interval is None:
        return Markup.escape(number(value, decimals))
    low, high = (number(end, decimals) for end in interval)
    return Markup('{} <span class="ci">({} to {})</span>').format(number(value, decimals), low, high)


def command(text: str) -> Markup:
    """A command that wraps between its words, and not after the hyphens of an option."""
    words = (Markup("<span>{}</span>").format(word) for word in text.split(" "))
    return Markup('<pre class="command">{}</pre>').format(Markup(" ").join(words))


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("askance.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(command=command, number=number, with_interval=with_interval)
    return templates


@functools.cache
def _packed_plotly() -> dict[str, str]:
    """Plotly alone is 4.7 MB, so the page holds it compressed. Its licence notice stays readable."""
    source = get_plotlyjs()
    packed = base64.b64encode(gzip.compress(source.encode(), 6, mtime=0)).decode()
    return {"plotly_notice": Markup(source[: source.index("*/") + 2]), "plotly_gzip": packed}


def render_page(template: str, **context: Any) -> str:
    """Fill a template that extends `base.html`."""
    return (
        _templates()
        .get_template(template)
        .render(askance_version=askance.__version__, **_packed_plotly(), **context)
    )
