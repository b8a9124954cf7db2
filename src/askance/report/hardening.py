"""The page beside a hardened dataset: each class's sizes before and after."""

import numpy as np
from markupsafe import Markup

from askance.lidar.export import Manifest
from askance.lidar.hardening.exporting import HardenedClass
from askance.report.page import PALETTE, chart, render_page, translucent


def _histograms(sizes: HardenedClass) -> Markup:
    traces = []
    for name, histogram, colour in (("Before", sizes.before, PALETTE[1]), ("After", sizes.after, PALETTE[0])):
        edges, counts = np.array(histogram.edges), np.array(histogram.counts)
        traces.append(
            {
                "type": "bar",
                "name": name,
                "x": (edges[1:] + edges[:-1]) / 2,
                "y": 100 * counts / counts.sum(),
                "marker": {"color": translucent(colour, 0.6)},
                "hovertemplate": "%{x:.2f} m: %{y:.1f}%",
            }
        )
    axes = {"xaxis": {"title": {"text": "Size, m"}}, "yaxis": {"title": {"text": "Share of objects, %"}}}
    return chart(traces, height=300, barmode="overlay", bargap=0.05, **axes)


def hardening_page(manifest: Manifest) -> str:
    classes = {name: HardenedClass(**sizes) for name, sizes in manifest.settings["classes"].items()}
    return render_page("hardening.html", manifest=manifest, classes=classes, histograms=_histograms)
