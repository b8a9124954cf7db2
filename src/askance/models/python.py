"""The `python:` adapter: calls a user's detector in this process."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from askance.arrays import Array
from askance.errors import InputError
from askance.models.metadata import Metadata, Sensor
from askance.models.torch_modules import evaluating
from askance.models.worker import Answer, owner_of, read_answer, read_attributes


@contextmanager
def calling(model: Any, name: str) -> Iterator[None]:
    """Wrap a call of a user's model. It runs in evaluation mode, and what it raises counts as bad input."""
    try:
        with evaluating(model):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{name} raised {type(error).__name__}: {error} (ASKANCE_DEBUG=1 shows the traceback)"
        ) from error


def read_metadata(model: Any, sensor: Sensor, name: str) -> Metadata:
    with calling(model, name):
        return Metadata.of(read_attributes(model), sensor, name)


class PythonModel:
    """`function` takes a list of clouds or images. `name` is used if it states none."""

    def __init__(self, function: Any, sensor: Sensor, name: str | None = None) -> None:
        owner = owner_of(function)
        name = name or str(getattr(owner, "__name__", type(owner).__name__))
        if not callable(function):
            raise InputError(f"{name} is a {type(function).__name__}, which cannot be called")
        self.function, self.metadata = function, read_metadata(function, sensor, name)
        self.name = self.metadata.name or name
        self.origin: object = name, getattr(inspect.getmodule(owner), "__file__", None)

    def __call__(self, inputs: Sequence[Array], /) -> list[Answer]:
        torch = sys.modules.get("torch")
        with calling(self.function, self.name), nullcontext() if torch is None else torch.no_grad():
            # Copies, since some detectors normalise their input in place, or draw on it.
            answers = list(self.function([array.copy() for array in inputs]))
            if len(answers) != len(inputs):
                raise InputError(f"{self.name} gave {len(answers)} answers for a batch of {len(inputs)}")
            try:
                return [read_answer(answer) for answer in answers]
            except (TypeError, ValueError) as error:
                raise InputError(f"{self.name} gave a faulty answer: {error}") from error
