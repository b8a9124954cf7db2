"""A detector in another process, and so in any environment. `worker.py` is the other end."""

import functools
import json
import os
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from askance.arrays import Floats
from askance.errors import InputError
from askance.io.children import Child
from askance.io.documents import validated
from askance.lidar.boxes import Detections
from askance.lidar.detectors import worker
from askance.lidar.detectors.protocol import DetectorCard
from askance.lidar.scene import XYZI
from askance.limits import MAX_BOXES_PER_FRAME, MAX_FRAME_TEXT_BYTES

TIMEOUT_VARIABLE = "ASKANCE_COMMAND_TIMEOUT"
_USUAL_TIMEOUT_S = 180.0
_ADVICE = f"if it is only slow, set {TIMEOUT_VARIABLE} to more seconds"


class _Greeting(BaseModel):
    name: str | None = None
    classes: tuple[str, ...] | None = None
    fields: Annotated[tuple[str, ...], Field(min_length=3)] = XYZI
    intensity_max: Annotated[FiniteFloat, Field(gt=0)] | None = None
    crops_to_view: bool = False
    weights_sha256: str | None = None
    runtime: str | None = None
    batch_size: Annotated[int, Field(ge=1, le=1024)] = 1


class _Found(BaseModel):
    columns: Literal[8, 10]
    labels: Annotated[list[str], Field(max_length=MAX_BOXES_PER_FRAME)]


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


def _greet(output: deque[bytes], _requests: IO[bytes], replies: IO[bytes]) -> _Greeting:
    greeting = _header(replies, output, skip_noise=True)
    if (version := greeting.get("protocol")) != worker.PROTOCOL:
        raise ValueError(
            f"it speaks protocol {version!r}, and this Askance {worker.PROTOCOL}; copy the worker anew"
        )
    return validated(_Greeting, greeting, "its greeting")


def _ask(
    clouds: list[Floats], output: deque[bytes], requests: IO[bytes], replies: IO[bytes]
) -> list[Detections]:
    worker.send(requests, {"clouds": [cloud.shape for cloud in clouds]}, clouds)
    answers = validated(_Reply, _header(replies, output), "its reply").detections
    if len(answers) != len(clouds):
        raise ValueError(f"{len(answers)} answers for {len(clouds)} clouds")
    tables = [worker.receive_array(replies, (len(found.labels), found.columns), "<f8") for found in answers]
    return [
        Detections.checked(rows[:, :-1], rows[:, -1].copy(), found.labels, source="its reply")
        for rows, found in zip(tables, answers, strict=True)
    ]


def _timeout_s() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or str(_USUAL_TIMEOUT_S)
    if not text.replace(".", "", 1).isdecimal() or float(text) == 0:
        raise InputError(f"{TIMEOUT_VARIABLE} must be a number of seconds above 0, not {text!r}")
    return float(text)


class CommandDetector:
    """Runs `command` until closed. After a failure, or in another process, the next call starts it again."""

    def __init__(self, command: str) -> None:
        self._command, self._folder = command, Path.cwd()
        self._child: Child | None = None
        self.card = self._start()

    def _start(self) -> DetectorCard:
        child = Child(self._command, str(self._folder) if self._folder.is_dir() else None)
        greeting = child.talk(functools.partial(_greet, child.output), _timeout_s(), _ADVICE)
        self._child = child
        return DetectorCard(**greeting.model_dump() | {"name": greeting.name or self._command})

    def __call__(self, clouds: Sequence[Floats], /) -> list[Detections]:
        if self._child is None and self._start() != self.card:
            self.close()
            raise InputError(f"the command {self._command!r} describes another detector than it did at first")
        child, self._child = self._child, None
        assert child is not None
        exchange = functools.partial(
            _ask, [np.ascontiguousarray(cloud, "<f4") for cloud in clouds], child.output
        )
        found = child.talk(exchange, _timeout_s(), _ADVICE)
        self._child = child
        return found

    def close(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_child": None}
