"""A detector in another process, and so in any environment. `worker.py` is the other end."""

import functools
import json
import os
import secrets
import weakref
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from askance.arrays import Floats
from askance.errors import InputError
from askance.io.documents import validated
from askance.lidar.boxes import Detections
from askance.lidar.detectors import worker
from askance.lidar.detectors.protocol import DetectorCard
from askance.lidar.detectors.stated import Stated
from askance.limits import MAX_BOXES_PER_FRAME, MAX_FRAME_TEXT_BYTES
from askance.models.child_process import Child

TIMEOUT_VARIABLE = "ASKANCE_COMMAND_TIMEOUT"
_USUAL_TIMEOUT_S = 180.0
_ADVICE = f"if it is only slow, set {TIMEOUT_VARIABLE} to more seconds"


class _Greeting(Stated):
    runtime: str | None = None
    shared_file: bool = False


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


def _timeout_s() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or str(_USUAL_TIMEOUT_S)
    if not text.replace(".", "", 1).isdecimal() or float(text) == 0:
        raise InputError(f"{TIMEOUT_VARIABLE} must be a number of seconds above 0, not {text!r}")
    return float(text)


class _Connection:
    """One run of the command."""

    def __init__(self, command: str, folder: Path) -> None:
        variables, inherited = {}, []
        if hasattr(os, "memfd_create"):
            descriptor, token = os.memfd_create("clouds"), secrets.token_hex(16)
            weakref.finalize(self, os.close, descriptor)
            os.write(descriptor, token.encode())
            variables, inherited = {worker.SHARED_FILE: f"{descriptor}:{token}"}, [descriptor]
        self.child = Child(command, str(folder) if folder.is_dir() else None, variables, inherited)
        greeting = self.child.talk(self._greet, _timeout_s(), _ADVICE)
        self._shared = worker.SharedFile(inherited[0]) if greeting.shared_file and inherited else None
        self.card = DetectorCard(
            greeting.name or command, **greeting.model_dump(exclude={"name", "shared_file"})
        )

    def _greet(self, _requests: IO[bytes], replies: IO[bytes]) -> _Greeting:
        greeting = _header(replies, self.child.output, skip_noise=True)
        if (version := greeting.get("protocol")) != worker.PROTOCOL:
            raise ValueError(f"it speaks protocol {version!r}, not {worker.PROTOCOL}; copy the worker anew")
        return validated(_Greeting, greeting, "its greeting")

    def _send(self, clouds: list[Floats], requests: IO[bytes]) -> None:
        shapes = [cloud.shape for cloud in clouds]
        if self._shared is not None:
            for place, cloud in zip(self._shared.clouds(shapes), clouds, strict=True):
                place[:] = cloud
        worker.send(requests, {"clouds": shapes}, [] if self._shared else clouds)

    def _ask(self, clouds: list[Floats], requests: IO[bytes], replies: IO[bytes]) -> list[Detections]:
        self._send(clouds, requests)
        answers = validated(_Reply, _header(replies, self.child.output), "its reply").detections
        if len(answers) != len(clouds):
            raise ValueError(f"{len(answers)} answers for {len(clouds)} clouds")
        tables = [
            worker.receive_array(replies, (len(found.labels), found.columns), "<f8") for found in answers
        ]
        return [
            Detections.checked(rows[:, :-1], rows[:, -1].copy(), found.labels, source="its reply")
            for rows, found in zip(tables, answers, strict=True)
        ]

    def detect(self, clouds: Sequence[Floats]) -> list[Detections]:
        exchange = functools.partial(self._ask, [np.ascontiguousarray(cloud, "<f4") for cloud in clouds])
        return self.child.talk(exchange, _timeout_s(), _ADVICE)


class CommandDetector:
    """Runs `command` until closed. After a failure, or in another process, the next call starts it again."""

    user_code = True

    def __init__(self, command: str) -> None:
        self._command, self._folder = command, Path.cwd()
        self._connection: _Connection | None = _Connection(command, self._folder)
        self.card = self._connection.card

    def __call__(self, clouds: Sequence[Floats], /) -> list[Detections]:
        connection, self._connection = self._connection or _Connection(self._command, self._folder), None
        if connection.card != self.card:
            raise InputError(f"the command {self._command!r} describes another detector than it did at first")
        found = connection.detect(clouds)
        self._connection = connection
        return found

    def close(self) -> None:
        if self._connection is not None:
            self._connection.child.close()
            self._connection = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_connection": None}
