"""How often the check of labels refuses good data, and catches and names each mistake.

    python benchmarks/label_check.py DATA... [--frames N]

Each dataset is cut into sets of N frames (by default it is one set), whose labels are spoilt in memory.
"""

import argparse
import copy
import time
from dataclasses import replace

import numpy as np

from askance import lidar
from askance.errors import InputError
from askance.lidar.datasets.kitti import KittiDataset
from askance.lidar.datasets.kitti.labels import BOX, ROTATION
from askance.lidar.datasets.label_check import check_labels

Z = np.eye(7)[2]


def turned(boxes):
    return boxes[:, [1, 0, 2, 3, 4, 5, 6]] * [-1, 1, 1, 1, 1, 1, 1] + [0, 0, 0, 0, 0, 0, np.pi / 2]


def in_camera_frame(boxes):
    x, y, z, length, width, height, yaw = boxes.T
    return np.column_stack([-y, height / 2 - z, x, length, width, height, -yaw - np.pi / 2])


#: The change to boxes in the LiDAR's frame, and the words that must name it.
MISTAKES = {
    "y mirrored": (lambda b: b * [1, -1, 1, 1, 1, 1, -1], ["y is mirrored"]),
    "x and y swapped": (lambda b: turned(b * [1, -1, 1, 1, 1, 1, -1]), ["x and y are swapped"]),
    "turned 90°": (turned, ["turned 90° to the left"]),
    "z at the bottom": (lambda b: b - Z * b[:, 5:6] / 2, ["height too low"]),
    "z at the centre": (lambda b: b + Z * b[:, 5:6] / 2, ["height too high"]),
    "the vehicle's frame": (lambda b: b + np.array([0.9, 0, 1.8, 0, 0, 0, 0]), ["in x", "m too high"]),
    "shifted 1.5 m": (lambda b: b + np.array([1.5, 0, 0, 0, 0, 0, 0]), ["in x"]),
    "a map's frame": (lambda b: b + np.array([40, 25, 0, 0, 0, 0, 0]), []),
    "length and width": (lambda b: b[:, [0, 1, 2, 4, 3, 5, 6]], ["length and width"]),
    "yaw's sign": (lambda b: b * [1, 1, 1, 1, 1, 1, -1], ["wrong sign"]),
    "yaw off by 90°": (lambda b: b + np.eye(7)[6] * np.pi / 2, ["off by 90°"]),
    "mirrored, z, sides": (
        lambda b: (b - Z * b[:, 5:6] / 2)[:, [0, 1, 2, 4, 3, 5, 6]] * [1, -1, 1, 1, 1, 1, -1],
        ["y is mirrored", "height too low", "length and width"],
    ),
}
#: Changes to the numbers as they are stored.
STORED_MISTAKES = {
    "yaw in degrees": (lambda b: b * [1, 1, 1, 1, 1, 1, 180 / np.pi], ["degrees"]),
    "centimetres": (lambda b: b * [*[100] * 6, 1], ["centimetres"]),
    "feet": (lambda b: b * [*[1 / 0.3048] * 6, 1], ["feet"]),
}


def spoilt(dataset, name):
    """A copy of `dataset` that reads its labels with a mistake."""
    changed, ids = copy.copy(dataset), dataset.frame_ids
    change = (MISTAKES | STORED_MISTAKES).get(name, [in_camera_frame])[0]

    def source(frame_id):
        return ids[ids.index(frame_id) - 1] if name == "another scan's" else frame_id

    def boxes(frame_id):
        objects = dataset.objects(source(frame_id))
        return objects if name == "another scan's" else replace(objects, boxes=change(objects.boxes))

    def rows(frame_ids):
        labels = dataset._labels([*map(source, frame_ids)])
        labels, camera = labels[labels.real], dataset._camera(frame_ids[0])
        if name in STORED_MISTAKES:
            labels.values[:, BOX] = change(labels.values[:, BOX])
        elif name in MISTAKES:
            labels = camera.rows(labels.names, change(camera.boxes(labels.values)))
        elif name == "other frame":
            lidar_boxes = camera.boxes(labels.values)
            labels.values[:, 10:13], labels.values[:, ROTATION] = lidar_boxes[:, :3], lidar_boxes[:, 6]
        return labels

    if isinstance(dataset, KittiDataset):
        changed._labels = rows
    else:
        changed.objects = boxes
    return changed


def refusal(dataset):
    try:
        check_labels(dataset)
    except InputError as error:
        return str(error)
    return ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--split")
    parser.add_argument("--frames", type=int)
    parser.add_argument("--show", action="store_true", help="Print the messages that are wrong.")
    arguments = parser.parse_args()
    named = {name: words for name, (_, words) in (MISTAKES | STORED_MISTAKES).items()}
    named |= {"other frame": ["'s frame"], "another scan's": ["one frame out"]}
    for path in arguments.data:
        dataset, sets = lidar.open_dataset(path, arguments.split), []
        size = arguments.frames or len(dataset)
        for start in range(0, len(dataset) - size + 1, size):
            sets.append(copy.copy(dataset))
            sets[-1].frame_ids = dataset.frame_ids[start : start + size]
        refusal(sets[0])
        began = time.process_time()
        refused = [message for message in map(refusal, sets) if message]
        seconds = (time.process_time() - began) / len(sets)
        print(
            f"{path}: {len(refused)} of {len(sets)} good sets refused; {seconds:.2f} s of CPU a check",
            *refused,
        )
        for name, words in named.items():
            messages = [message for each in sets if (message := refusal(spoilt(each, name)))]
            right = 0
            for message in messages:
                causes = message.partition("Likely cause: ")[2].partition(". With")[0]
                count = causes.count("; and ") + bool(causes)
                right += (hit := count == len(words) and all(word in causes for word in words))
                if arguments.show and not hit:
                    print("     ", message.partition("wrong: ")[2][:300])
            print(f"  {name:20} caught {len(messages):3}, named exactly {right:3}")


if __name__ == "__main__":
    main()
