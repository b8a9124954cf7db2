"""How often the check refuses BDD100K's right labels, and how often it names the cause of wrong ones.

python benchmarks/camera_labels.py BDD100K_ROOT MODEL
"""

import sys
import time
from dataclasses import replace

import numpy as np

from askance import camera
from askance.camera.label_check import LabelCheck
from askance.errors import InputError

SET_SIZES = (1, 2, 3, 5, 10, 20, 50)


def with_numbers(change):
    return lambda labels: replace(labels, numbers=change(labels.numbers, np.tile(labels.image_size, 2)))


#: Each way to spoil labels, by words that the refusal must hold.
FAULTS = {
    "EXIF": lambda labels: replace(with_numbers(lambda box, size: size - box)(labels), image_turned=True),
    "normalised": with_numbers(lambda box, size: box / size),
    "a corner, a width": with_numbers(lambda box, _: np.hstack([box[:, :2], box[:, 2:] - box[:, :2]])),
    "two corners": lambda labels: replace(labels, layout="xywh"),
    "exchanged": with_numbers(lambda box, _: box[:, [1, 0, 3, 2]]),
    "left to right": with_numbers(lambda box, size: np.where([1, 0, 1, 0], size - box, box)),
    "scaled": with_numbers(lambda box, size: box / size * 640),
    "class names": lambda labels: replace(labels, names=np.char.add(labels.names, "s")),
}


def refusal(pairs, spoil=lambda labels: labels):
    check = LabelCheck(None)
    spoilt = ((replace(frame, stored_labels=spoil(frame.stored_labels)), found) for frame, found in pairs)
    try:
        for _, found in check.following(spoilt):
            check.add(found)
        check.finish()
    except InputError as error:
        return str(error)
    return ""


def report(pairs):
    for size in (*SET_SIZES, len(pairs)):
        sets = [pairs[start : start + size] for start in range(0, len(pairs) - size + 1, size)]
        wrong = [(words, refusal(own, spoil)) for own in sets for words, spoil in FAULTS.items()]
        print(
            f"sets of {size}: {sum(bool(refusal(own)) for own in sets)} of {len(sets)} right ones refused; "
            f"of {len(wrong)} spoilt ones {sum(bool(text) for _, text in wrong)} refused, "
            f"{sum(words in text for words, text in wrong)} for their cause"
        )
    for name, spoil in {"right": lambda labels: labels, "spoilt": FAULTS["scaled"]}.items():
        start = time.process_time()
        refusal(pairs, spoil)
        print(f"{name} labels: {time.process_time() - start:.3f} s of CPU time for {len(pairs)} frames")


if __name__ == "__main__":
    report([(replace(frame, image=None), found) for frame, found in camera.detect(*sys.argv[1:3])])
