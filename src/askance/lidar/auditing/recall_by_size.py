"""From the blind attacks on one class: the sizes at which recall holds, and how boxes follow size."""

import numpy as np

from askance.arrays import Array, Floats
from askance.execution.hashing import fingerprint
from askance.lidar.auditing.class_metrics import ClassMetrics
from askance.lidar.auditing.holding import ENOUGH_FOUND, crossings, recall_strain
from askance.lidar.auditing.outcomes import ModelOutcomes
from askance.lidar.auditing.results import Edge, Finding, Row, SizeResponse, bounded

# The edge is interpolated only between tested σ that are at most this far apart.
_WIDEST_GAP = 0.1 + 1e-9
_MIN_SIGMA_TO_FOLLOW = 0.1 - 1e-9
_MIN_PER_BIN = 5


class RecallBySize:
    """Collects the blind attacks on one class."""

    def __init__(self, metrics: ClassMetrics) -> None:
        self._metrics = metrics
        #: By σ: the number found, then the same in each bootstrap replicate.
        self._found: dict[float, Floats] = {}
        self._true_m: list[Floats] = []
        self._predicted_m: list[Floats] = []
        self._following: list[Floats] = []
        self._clean_m = np.cbrt(metrics.clean["box"][:, 3:6].prod(axis=1))
        self._record(0.0, metrics.clean)

    def add(self, row: Row, outcomes: Array) -> None:
        if row.sigma:
            self._record(row.sigma, outcomes[self._metrics.members])

    def _record(self, sigma: float, outcomes: Array) -> None:
        metrics, found = self._metrics, outcomes["found"]
        self._found[sigma] = np.append(found.sum(), metrics.resampling.totals(metrics.units, found))
        predicted_m = np.cbrt(outcomes["box"][:, 3:6].prod(axis=1))
        covered = ~np.isnan(predicted_m)
        self._true_m.append((metrics.objects.sizes_m[covered] * (1 + sigma)).astype(np.float32))
        self._predicted_m.append(predicted_m[covered])
        if abs(sigma) >= _MIN_SIGMA_TO_FOLLOW:
            following = np.log(predicted_m / self._clean_m) / np.float32(np.log1p(sigma))
            self._following.append(following[~np.isnan(following)])

    def _edge(self, side: int) -> Edge | None:
        sigmas = np.array(sorted((sigma for sigma in self._found if sigma * side >= 0), key=abs))
        clean = self._found[0.0]
        if len(sigmas) < 2 or clean[0] < ENOUGH_FOUND:
            return None
        found = np.column_stack([self._found[sigma] for sigma in sigmas])[clean > 0]
        interpolated = np.abs(np.diff(sigmas, prepend=0)) <= _WIDEST_GAP
        edges, first = crossings(sigmas, recall_strain(100 * found / found[:, :1]), interpolated)
        interval = self._metrics.resampling.interval(edges[1:], float(edges[0]), self._metrics.units_found)
        fails_at = sigmas[first[0]] if first[0] else None
        return Edge(sigma=edges[0], sigma_ci=bounded(interval), fails_at=fails_at)

    def _response(self) -> SizeResponse:
        true_m, predicted_m = np.concatenate(self._true_m), np.concatenate(self._predicted_m)
        bins = np.round(true_m / (0.05 * self._metrics.objects.sizes_m.mean()))
        points = [
            [true_m[bins == number].mean(), *np.quantile(predicted_m[bins == number], [0.1, 0.5, 0.9])]
            for number, count in zip(*np.unique(bins, return_counts=True), strict=True)
            if count >= _MIN_PER_BIN
        ]
        true, low, median, high = np.array(points, float).reshape(-1, 4).round(4).T.tolist()
        return SizeResponse(true_m=true, low_m=low, median_m=median, high_m=high)

    def finding(self, model: ModelOutcomes) -> Finding:
        metrics, following = self._metrics, np.concatenate([np.empty(0), *self._following])
        frame_ids = [model.labels.frame_ids[frame] for frame in model.labels.frames[metrics.members]]
        return Finding(
            model=model.name,
            class_name=metrics.class_name,
            holds_down_to=self._edge(-1),
            holds_up_to=self._edge(+1),
            size_following=float(100 * np.median(following)) if len(following) else None,
            size_response=self._response(),
            objects_fingerprint=fingerprint(frame_ids, metrics.objects.boxes[:, 3:6].round(3)),
        )
