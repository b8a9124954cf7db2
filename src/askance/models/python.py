"""The `python:` adapter: calls a user's detector in this process."""

import functools
import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from types import CodeType
from typing import Any

from askance.arrays import Array
from askance.errors import InputError
from askance.models.contract import Metadata, Sensor
from askance.models.worker import Answer, owner_of, read_answer, read_attributes


def _names_in(code: CodeType) -> Iterator[str]:
    """The global names that a function uses, also within its comprehensions and inner functions."""
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def held_modules(model: Any) -> list[Any]:
    """`model` if it is a module, else those among its attributes, arguments, closure and globals."""
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    owner = getattr(model, "__self__", model)
    if isinstance(owner, torch.nn.Module):
        return [owner]
    held = list(getattr(owner, "__dict__", {}).values())
    if isinstance(owner, functools.partial):
        held += [*held_modules(owner.func), *owner.args, *owner.keywords.values()]
    for function in filter(inspect.isfunction, [owner, *vars(type(owner)).values()]):
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # A variable that was never assigned.
                held.append(cell.cell_contents)
        held += map(function.__globals__.get, _names_in(function.__code__))
    return list(dict.fromkeys(part for part in held if isinstance(part, torch.nn.Module)))


@contextmanager
def calling(model: Any, name: str) -> Iterator[None]:
    """Wrap a call of a user's model. It runs in evaluation mode, and what it raises counts as bad input."""
    training = []
    try:
        # Modules that came in training mode would update their batch-norm statistics.
        parts = [part for module in held_modules(model) for part in module.modules()]
        # An ultralytics.YOLO has no `training` of its own.
        training = [part for part in parts if vars(part).get("training")]
        for part in training:
            part.training = False
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{name} raised {type(error).__name__}: {error} (ASKANCE_DEBUG=1 shows the traceback)"
        ) from error
    finally:
        for part in training:
            part.training = True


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
