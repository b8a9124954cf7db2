"""Serve a LiDAR detector to Askance from any environment with Python 3.7 or later and NumPy.

A detector takes a list of (points, fields) float32 arrays, and gives `(boxes, scores, labels)` for each:
boxes are (N, 7) x, y, z of the centre, length, width, height and yaw, or (N, 9) with a velocity; labels are
class names. Either end your own script with

    from askance_worker import serve
    serve(detector, classes=["Car"], intensity_max=1)

or let this file call a function that returns the detector:

    askance lidar audit DATA --model "cmd:/other/env/bin/python askance_worker.py my_module:load" --out out

This file is part of Askance, under the Apache License 2.0.
"""

from __future__ import annotations

import importlib
import json
import mmap
import os
import sys
from pathlib import Path
from typing import IO, Any

import numpy as np

PROTOCOL = 1
#: Every message is this, a JSON object and a line feed, and then the arrays that the object announces.
MARK = b"askance "
#: Holds DESCRIPTOR:TOKEN of an inherited file that begins with the token. Clouds may come through it.
SHARED_FILE = "ASKANCE_SHARED_FILE"
#: What a detector may state about itself, as arguments of `serve` or as its own attributes.
CARD = (
    "name",
    "classes",
    "fields",
    "intensity_max",
    "crops_to_view",
    "weights_sha256",
    "runtime",
    "batch_size",
)

_COLUMNS = ("boxes", "scores", "labels")


def send(stream: IO[bytes], header: dict[str, Any], arrays: list[Any]) -> None:
    stream.write(MARK + json.dumps(header, default=lambda value: value.tolist()).encode() + b"\n")
    for array in arrays:
        stream.write(array.reshape(-1).data)
    stream.flush()


def receive_array(stream: Any, shape: tuple[int, int], dtype: str) -> Any:
    array = np.empty(shape, dtype)
    if stream.readinto(array.reshape(-1).data) < array.nbytes:
        raise EOFError("a message was cut short")
    return array


def _rows_and_labels(answer: Any) -> tuple[Any, list[str]]:
    """Rows of a box and its score."""
    velocities = getattr(answer, "velocities", None)
    if isinstance(answer, dict):
        answer = [answer[name] for name in _COLUMNS]
    elif hasattr(answer, "boxes"):
        answer = [getattr(answer, name) for name in _COLUMNS]
    boxes, scores, labels = (
        part.detach().cpu().double().numpy() if hasattr(part, "cpu") else part for part in answer
    )
    if not len(boxes) == len(scores) == len(labels):
        raise ValueError(
            f"the detector gave {len(boxes)} boxes, {len(scores)} scores and {len(labels)} labels"
        )
    columns = [boxes, scores] if velocities is None else [boxes, velocities, scores]
    rows = np.column_stack(columns) if len(boxes) else np.empty((0, 8))
    return np.ascontiguousarray(rows, "<f8"), [str(label) for label in np.asarray(labels).tolist()]


def _private_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Take over standard input and output. What the detector prints from now on goes to standard error."""
    sys.stdout.flush()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return requests, replies


class SharedFile:
    """A file in memory that both processes map, which carries large clouds faster than a pipe."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._values = descriptor, np.empty(0, "<f4")

    @classmethod
    def inherited(cls) -> SharedFile | None:
        """None behind ssh or a container, where the descriptor is closed or is another file."""
        descriptor, _, token = os.environ.pop(SHARED_FILE, "").partition(":")
        try:
            ours = token and os.pread(int(descriptor), len(token), 0) == token.encode()
        except (OSError, ValueError, AttributeError):
            return None
        return cls(int(descriptor)) if ours else None

    def clouds(self, shapes: list[tuple[int, ...]]) -> list[Any]:
        """Views of clouds that lie one after another from the start of the file, which grows to hold them."""
        ends = np.cumsum([0, *(rows * columns for rows, columns in shapes)]).tolist()
        if ends[-1] > len(self._values):
            size = max(os.fstat(self.descriptor).st_size, 8 * ends[-1]) // 4 * 4
            os.ftruncate(self.descriptor, size)
            self._values = np.frombuffer(mmap.mmap(self.descriptor, size), "<f4")
        return [
            self._values[ends[index] : ends[index + 1]].reshape(shape) for index, shape in enumerate(shapes)
        ]


def _for_inference(detector: Any) -> None:
    """Turn off PyTorch's gradients, and the training mode of the modules that the detector is or holds."""
    torch, owner = sys.modules.get("torch"), getattr(detector, "__self__", detector)
    if torch is None:
        return
    torch.set_grad_enabled(False)
    held = [owner, *getattr(owner, "__dict__", {}).values(), *getattr(owner, "__globals__", {}).values()]
    for part in [*held, *(cell.cell_contents for cell in getattr(owner, "__closure__", None) or ())]:
        if isinstance(part, torch.nn.Module):
            part.eval()


def serve(detector: Any, **card: Any) -> None:
    """Answer Askance until it closes the connection. `card` takes the names in CARD."""
    if set(card) - set(CARD):
        raise TypeError(f"serve() takes {', '.join(CARD)}; not {', '.join(sorted(set(card) - set(CARD)))}")
    _for_inference(detector)
    own = getattr(detector, "card", detector)
    stated = {name: card.get(name, getattr(own, name, None)) for name in CARD}
    shared, (requests, replies) = SharedFile.inherited(), _private_streams()
    # Whatever was printed while loading may not have ended its line.
    replies.write(b"\n")
    greeting = {key: value for key, value in stated.items() if value is not None}
    send(replies, {"protocol": PROTOCOL, "shared_file": shared is not None, **greeting}, [])
    for line in requests:
        shapes = json.loads(line[len(MARK) :])["clouds"]
        if shared is None:
            clouds = [receive_array(requests, shape, "<f4") for shape in shapes]
        else:
            clouds = [cloud.copy() for cloud in shared.clouds(shapes)]
        answers = [_rows_and_labels(answer) for answer in detector(clouds)]
        found = [{"columns": rows.shape[1], "labels": labels} for rows, labels in answers]
        send(replies, {"detections": found}, [rows for rows, _ in answers])


def _serve_factory(target: str) -> None:
    """Serve `module:factory` as Askance would run `python:module:factory`."""
    module, _, factory = target.rpartition(":")
    path = Path(module).resolve()
    folder, module = (path.parent, path.stem) if module.endswith(".py") else (Path.cwd(), module)
    sys.path.insert(0, str(folder))
    detector = getattr(importlib.import_module(module), factory)()
    stated = getattr(getattr(detector, "card", detector), "name", None)
    serve(detector, name=stated or target)


if __name__ == "__main__":
    if len(sys.argv) != 2 or ":" not in sys.argv[1]:
        sys.exit(__doc__)
    _serve_factory(sys.argv[1])
