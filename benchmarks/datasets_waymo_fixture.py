"""Score the fixture of Waymo's own metrics tool, and compare with the figures that the tool's source lists.

Name the folder `src/waymo_open_dataset/metrics/tools` of a checkout of waymo-open-dataset as the argument.
"""

import re
import sys
from pathlib import Path

import numpy as np

from askance.lidar.boxes import Detections
from askance.lidar.datasets.waymo.scoring import SplitLabels, score_frames
from askance.lidar.datasets.waymo.submissions import TYPES, message_fields, read_submission
from askance.metrics.waymo import difficulty_levels

LISTED = re.compile(r"OBJECT_TYPE_TYPE_(\w+)_LEVEL_(\d): \[mAP ([\d.]+)\] \[mAPH ([\d.]+)\]")


def label_levels(path, keys):
    stated = {key: [] for key in keys}
    for _, content in message_fields(path.read_bytes()):
        entry = dict(message_fields(content))
        label = dict(message_fields(entry[1]))
        stated[entry[4].decode(), entry[5]].append((label.get(5, 0), label.get(7, 0)))
    return difficulty_levels(*np.array([row for key in keys for row in stated[key]]).T)


def main(folder):
    truth = folder / "fake_ground_truths.bin"
    labels, found = read_submission(truth), read_submission(folder / "fake_predictions.bin")
    keys = sorted({*labels, *found})
    labelled, predicted = ([side.get(key, Detections.empty()) for key in keys] for side in (labels, found))
    objects, frames = Detections.joined(labelled), np.repeat(np.arange(len(keys)), list(map(len, labelled)))
    types = np.array([TYPES.index(name) for name in objects.labels])
    every = SplitLabels(frames, objects.boxes, types, label_levels(truth, keys))
    starts = np.cumsum([0, *map(len, predicted)])
    figures = score_frames(every, None, Detections.joined(predicted), starts, None).figures
    worst = 0.0
    for name, level, *listed in LISTED.findall((folder / "compute_detection_metrics_main.cc").read_text()):
        for measure, official in zip(("ap", "aph"), listed, strict=True):
            ours = figures[measure][name.title()][f"L{level}"] or 0.0
            worst = max(worst, abs(ours - 100 * float(official)))
            print(
                f"{name.title()} {measure.upper()} L{level}: {ours:.4f}; official {100 * float(official):.4f}"
            )
    print(f"Largest difference: {worst:.5f} points")


if __name__ == "__main__":
    if len(sys.argv) == 2:
        main(Path(sys.argv[1]))
    else:
        print(f"Skipped: no fixture was named. {__doc__}")
