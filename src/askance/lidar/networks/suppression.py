"""Batches of scored boxes, and their rotated non-maximum suppression."""

from typing import NamedTuple

import torch
from torch import Tensor

from askance.geometry import nms_bev
from askance.lidar.networks.gpu import has_triton
from askance.lidar.networks.settings import Suppression


class ScoredBoxes(NamedTuple):
    """K boxes for each of B frames. Padding has the score -1."""

    #: (B, K, 7) float32, or (B, K, 9) with a velocity in m/s along x and y at the end.
    boxes: Tensor
    #: (B, K), from 0 to 1.
    scores: Tensor
    #: (B, K): classes, from 0.
    labels: Tensor

    @property
    def valid(self) -> Tensor:
        # A NaN is not padding: it has to reach the check that reports it.
        return ~(self.scores < 0)

    def take(self, columns: Tensor) -> "ScoredBoxes":
        """The boxes at (B, M) `columns`, with padding where a column is -1."""
        safe = columns.clamp(min=0)
        return ScoredBoxes(
            self.boxes.gather(1, safe[..., None].expand(-1, -1, self.boxes.shape[2])),
            self.scores.gather(1, safe).masked_fill(columns < 0, -1),
            self.labels.gather(1, safe),
        )


def _nms(boxes: Tensor, counts: Tensor, iou: float, most: int) -> Tensor:
    """The (B, most) columns that NMS keeps, or -1, from each frame's first `counts` boxes, best first."""
    if has_triton(boxes.device):
        from askance.lidar.networks.gpu.suppression import rotated_nms

        return rotated_nms(boxes, counts, iou, most)
    kept = torch.full((len(boxes), most), -1)
    for frame, (rows, count) in enumerate(zip(boxes.cpu().numpy(), counts.tolist(), strict=True)):
        chosen = nms_bev(rows[:count], range(count, 0, -1), iou, most)
        kept[frame, : len(chosen)] = torch.from_numpy(chosen)
    return kept.to(boxes.device)


@torch.no_grad()
def suppress(scored: ScoredBoxes, rule: Suppression) -> ScoredBoxes:
    """Apply the score threshold and NMS across all classes. The boxes come back best first."""
    scored = ScoredBoxes(scored.boxes.float(), scored.scores.float(), scored.labels)
    best = scored.take(scored.scores.argsort(dim=1, descending=True, stable=True)[:, : rule.most_before])
    counts = (~(best.scores < rule.min_score)).sum(dim=1)
    most = min(rule.most_after, best.scores.shape[1])
    return best.take(_nms(best.boxes[..., :7], counts, rule.iou, most))
