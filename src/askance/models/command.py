"""The `cmd:` adapter: runs a user's detector in another process. `worker.py` is the other end."""

import functools
import json
import os
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from askance.arrays import Array
from askance.errors import InputError
from askance.io.documents import validated
from askance.limits import MAX_BOXES_PER_FRAME, MAX_FRAME_TEXT_BYTES, MAX_NAME_CHARACTERS
from askance.models import worker
from askance.models.child_process import Child
from askance.models.contract import Metadata, Sensor
from askance.models.worker import Answer

TIMEOUT_VARIABLE = "ASKANCE_COMMAND_TIMEOUT"
_USUAL_TIMEOUT_S = 180.0
_ADVICE = f"if it is only slow, set {TIMEOUT_VARIABLE} to more seconds"
_INPUT_OF = {"lidar": "clouds", "camera": "images"}
#: The columns of a row that holds a box and its score.
_COLUMNS = {"lidar": (8, 10), "camera": (5,)}
# YOLOv5's raw output at 1,280 pixels has 8.6 million.
_MOST_NUMBERS = 50_000_000


class _Found(BaseModel):
    columns: Annotated[int, Field(ge=5)]
    labels: (
        Annotated[
            list[Annotated[str, Field(max_length=MAX_NAME_CHARACTERS)]] | list[int] | list[float],
            Field(max_length=MAX_BOXES_PER_FRAME),
        ]
        | None
    ) = None
    #: Without labels, the number of rows. Each is a camera's box, and then a score for every class.
    rows: Annotated[int, Field(ge=0)] | None = None

    def read(self, replies: IO[bytes], sensor: Sensor) -> Answer:
        count = self.rows if self.labels is None else len(self.labels)
        if count is None or count * self.columns > _MOST_NUMBERS:
            raise ValueError("it announces no labels, or too many numbers")
        if self.labels and self.columns not in _COLUMNS[sensor]:
            raise ValueError(f"{self.columns} columns are not a {sensor} box and its score")
        table = worker.receive_array(replies, (count, self.columns), "<f8")
        if self.labels is None:
            return Answer(table[:, :4], table[:, 4:], None)
        return Answer(table[:, :-1] if count else np.empty(0), table[:, -1].copy(), np.array(self.labels))


class _Reply(BaseModel):
    detections: list[_Found]


def worker_source() -> str:
    """The file that users copy into their detector's environment as `askance_worker.py`."""
    return Path(worker.__file__).read_text("utf-8")


def _header(replies: IO[bytes], output: deque[bytes], *, skip_noise: bool = False) -> Any:
    while line := replies.readline(MAX_FRAME_TEXT_BYTES):
        if line.startswith(worker.MARK + b"{"):
            try:
                return json.loads(line.removeprefix(worker.MARK))
            except RecursionError as error:
                raise ValueError("it is nested too deeply") from error
        output.append(line[-1000:])
        if not skip_noise:
            raise ValueError("it wrote something else to standard output")
    raise EOFError


def _timeout_s() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or str(_USUAL_TIMEOUT_S)
    if not text.replace(".", "", 1).isdecimal() or float(text) == 0:
        raise InputError(f"{TIMEOUT_VARIABLE} must be a number of seconds above 0, not {text!r}")
    return float(text)


class _Connection:
    """One run of the command."""

    def __init__(self, command: str, folder: Path, sensor: Sensor) -> None:
        self.child, self._sensor = Child(command, str(folder) if folder.is_dir() else None), sensor
        self.metadata = self.child.talk(self._greet, _timeout_s(), _ADVICE)

    def _greet(self, _requests: IO[bytes], replies: IO[bytes]) -> Metadata:
        greeting = _header(replies, self.child.output, skip_noise=True)
        if (version := greeting.get("protocol")) != worker.PROTOCOL:
            raise ValueError(f"it speaks protocol {version!r}, not {worker.PROTOCOL}; copy the worker anew")
        kind = _INPUT_OF[self._sensor]
        if kind not in validated(list[str], greeting.get("inputs", ["clouds"]), "its inputs"):
            raise ValueError(f"it takes no {kind}; copy the worker anew with `askance {self._sensor} worker`")
        return Metadata.of(greeting, self._sensor, "its greeting")

    def _ask(self, inputs: Sequence[Array], requests: IO[bytes], replies: IO[bytes]) -> list[Answer]:
        kind = _INPUT_OF[self._sensor]
        arrays = [np.ascontiguousarray(array, worker.INPUTS[kind]) for array in inputs]
        worker.send(requests, {kind: [array.shape for array in arrays]}, arrays)
        answers = validated(_Reply, _header(replies, self.child.output), "its reply").detections
        if len(answers) != len(inputs):
            raise ValueError(f"{len(answers)} answers for {len(inputs)} {kind}")
        return [found.read(replies, self._sensor) for found in answers]

    def detect(self, inputs: Sequence[Array]) -> list[Answer]:
        return self.child.talk(functools.partial(self._ask, inputs), _timeout_s(), _ADVICE)


class CommandModel:
    """Runs `command` until closed. After a failure, or in another process, the next call starts it again."""

    def __init__(self, command: str, sensor: Sensor) -> None:
        self._start = command, Path.cwd(), sensor
        self._connection: _Connection | None = _Connection(*self._start)
        self.metadata = self._connection.metadata
        self.name = self.metadata.name or command
        self.origin: object = self._start

    def __call__(self, inputs: Sequence[Array], /) -> list[Answer]:
        connection, self._connection = self._connection or _Connection(*self._start), None
        if connection.metadata != self.metadata:
            raise InputError(f"{self.name} reported different metadata after it was restarted")
        answers = connection.detect(inputs)
        self._connection = connection
        return answers

    def close(self) -> None:
        if self._connection is not None:
            self._connection.child.close()
            self._connection = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_connection": None}
