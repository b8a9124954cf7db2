"""Serve a LiDAR or camera detector to Askance from any environment with Python 3.7 or later and NumPy.

A detector takes a list of arrays, and gives `(boxes, scores, labels)` for each.

- LiDAR: it gets (points, fields) float32 clouds. Boxes are (N, 7): x, y, z of the centre, length, width,
  height and yaw; or (N, 9) with a velocity.
- Camera: it gets (height, width, 3) uint8 RGB images. Boxes are (N, 4): x1, y1, x2, y2 in pixels.

Labels are class names, or numbers in `classes`. Either end your own script with

    from askance_worker import serve
    serve(detector, classes=["Car"], intensity_max=1)

or let this file call a function that returns the detector:

    askance lidar audit DATA --model "cmd:/other/env/bin/python askance_worker.py my_module:load" --out out

This file is part of Askance, under the Apache License 2.0. Askance reads the attributes and answers of
`python:` detectors with these same functions.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import json
import os
import sys
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

PROTOCOL = 1
#: Every message is this, a JSON object and a line feed, and then the arrays that the object announces.
MARK = b"askance "
#: The kinds of input that a request can announce, and their number formats.
INPUTS = {"clouds": "<f4", "images": "u1"}
#: What a detector may state about itself, as arguments of `serve` or as its own attributes.
ATTRIBUTES = (
    *("name", "classes", "class_names", "weights_sha256", "sha256", "fingerprint", "runtime", "on_gpu"),
    *("batch_size", "fields", "intensity_max", "intensity_open_ended", "crops_to_view"),
    *("drops_no_label_zones", "bounds_m", "sweeps", "channel_order"),
)


class Answer(NamedTuple):
    """A detector's answer on one cloud or image, as NumPy arrays."""

    boxes: Any
    scores: Any
    #: None if `scores` has a column for each class.
    labels: Any


def owner_of(detector: Any) -> Any:
    """The object behind a bound method or a partial."""
    if isinstance(detector, functools.partial):
        return owner_of(detector.func)
    return detector.__self__ if inspect.ismethod(detector) else detector


def read_attributes(detector: Any, names: Any = ATTRIBUTES) -> dict[str, Any]:
    """Those of `names` that are set on the detector, on the object behind it, or on that object's `card`."""
    owner, stated = owner_of(detector), {}
    card = getattr(owner, "card", None)
    for name in names:
        # A loaded detector's fingerprint does not cover a wrapper that copies its card.
        inherited = name == "fingerprint" and getattr(card, "made_by_askance", False)
        holders = (detector, owner) if inherited else (detector, card, owner)
        values = (getattr(holder, name, None) for holder in holders)
        value = next((value for value in values if value is not None), None)
        if value is not None and not callable(value):
            stated[name] = str(value) if name == "fingerprint" else value
    return stated


def _as_array(column: Any) -> Any:
    if hasattr(column, "cpu"):
        column = column.detach().cpu()
        # NumPy has no bfloat16.
        return (column.double() if column.is_floating_point() else column).numpy()
    return np.asarray(column)


def read_answer(answer: Any) -> Answer:
    """From a tuple, a mapping or an object's attributes, which may be arrays, lists or tensors."""
    names = (*Answer._fields, "velocities")
    if hasattr(answer, "boxes"):
        columns = [getattr(answer, name, None) for name in names]
    elif hasattr(answer, "keys"):
        columns = [answer.get(name) for name in names]
    else:
        columns = list(answer) if isinstance(answer, (tuple, list)) and len(answer) <= 3 else []
    boxes, scores, labels, velocities = (
        None if column is None else _as_array(column) for column in [*columns, *[None] * 4][:4]
    )
    if boxes is None or scores is None:
        raise TypeError(
            f"it is a {type(answer).__name__}; give boxes, scores and labels as a tuple, or under those names"
        )
    try:
        if velocities is not None and boxes.shape[1:] == (7,):
            boxes = np.column_stack([boxes, velocities])
        return Answer(boxes.astype(float), scores.astype(float), None if labels is None else labels.ravel())
    except (TypeError, ValueError) as error:
        raise ValueError(f"its boxes or scores are not arrays of numbers: {error}") from error


def send(stream: IO[bytes], header: dict[str, Any], arrays: list[Any]) -> None:
    text = json.dumps(header, default=lambda value: value.tolist() if hasattr(value, "tolist") else None)
    stream.write(MARK + text.encode() + b"\n")
    for array in arrays:
        stream.write(array.reshape(-1).data)
    stream.flush()


def receive_array(stream: Any, shape: tuple[int, ...], dtype: str) -> Any:
    array = np.empty(shape, dtype)
    if stream.readinto(array.reshape(-1).data) < array.nbytes:
        raise EOFError("a message was cut short")
    return array


def _encoded(answer: Answer) -> tuple[dict[str, Any], Any]:
    """The answer's part of the reply's header, and its table: a row for each box, followed by its scores."""
    boxes, scores, labels = answer
    if len(boxes) != len(scores) or (labels is not None and len(labels) != len(boxes)):
        raise ValueError("the detector gave different numbers of boxes, scores and labels")
    if not len(boxes):
        return {"columns": 5, "labels": []}, np.empty(0)
    rows = np.ascontiguousarray(np.column_stack([boxes, scores]), "<f8")
    if labels is None:
        return {"columns": rows.shape[1], "rows": len(rows)}, rows
    names = labels if labels.dtype.kind in "iuf" else labels.astype(str)
    return {"columns": rows.shape[1], "labels": names.tolist()}, rows


def _private_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Take over standard input and output. What the detector prints from now on goes to standard error."""
    sys.stdout.flush()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return requests, replies


def _for_inference(detector: Any) -> None:
    """Turn off PyTorch's gradients, and the training mode of the modules that the detector is or holds."""
    torch, owner = sys.modules.get("torch"), owner_of(detector)
    if torch is None:
        return
    torch.set_grad_enabled(False)
    held = [owner, *getattr(owner, "__dict__", {}).values(), *getattr(owner, "__globals__", {}).values()]
    for part in [*held, *(cell.cell_contents for cell in getattr(owner, "__closure__", None) or ())]:
        if isinstance(part, torch.nn.Module):
            part.eval()


def serve(detector: Any, **attributes: Any) -> None:
    """Answer Askance until it closes the connection. `attributes` takes the names in ATTRIBUTES."""
    unknown = sorted(set(attributes) - set(ATTRIBUTES))
    if unknown:
        raise TypeError(f"serve() takes {', '.join(ATTRIBUTES)}; not {', '.join(unknown)}")
    _for_inference(detector)
    stated = {**read_attributes(detector), **attributes}
    requests, replies = _private_streams()
    # Whatever was printed while loading may not have ended its line.
    replies.write(b"\n")
    send(replies, {"protocol": PROTOCOL, "inputs": list(INPUTS), **stated}, [])
    for line in requests:
        [(kind, shapes)] = json.loads(line[len(MARK) :]).items()
        inputs = [receive_array(requests, shape, INPUTS[kind]) for shape in shapes]
        answers = [_encoded(read_answer(answer)) for answer in detector(inputs)]
        send(replies, {"detections": [header for header, _ in answers]}, [rows for _, rows in answers])


def sample_points(points: Any, count: int, keep_beyond_m: float | None = None) -> Any:
    """`count` of a float32 cloud's points, for a network that takes a fixed number. Too few are repeated.

    They are chosen by a hash of their positions. A random draw would change all over the cloud whenever an
    attack changed one object, and the objects that this lost would count as the attack's.
    """
    bits = np.ascontiguousarray(points[:, :3]).view(np.uint32)
    keys = (bits * np.array([0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D], np.uint32)).sum(axis=1, dtype=np.uint32)
    order = np.argsort(keys, kind="stable")
    near = np.linalg.norm(points[order, :3], axis=1) < (keep_beyond_m or np.inf)
    if len(order) - near.sum() < count:
        order = order[~near | (near.cumsum() <= count - (~near).sum())]
    return points[np.resize(order, count)]


def _serve_factory(target: str) -> None:
    """Serve `module:factory` as Askance would run `python:module:factory`."""
    module, _, factory = target.rpartition(":")
    path = Path(module).resolve()
    folder, module = (path.parent, path.stem) if module.endswith(".py") else (Path.cwd(), module)
    sys.path.insert(0, str(folder))
    detector = getattr(importlib.import_module(module), factory)()
    serve(detector, name=read_attributes(detector).get("name", target))


if __name__ == "__main__":
    if len(sys.argv) != 2 or ":" not in sys.argv[1]:
        sys.exit(__doc__)
    _serve_factory(sys.argv[1])
