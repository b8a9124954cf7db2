"""Finds the PyTorch modules that a user's detector holds, to run them in evaluation mode."""

import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import CodeType
from typing import Any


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
def evaluating(model: Any) -> Iterator[None]:
    """Keep modules that came in training mode from updating their batch-norm statistics."""
    training = [part for module in held_modules(model) for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


def _names_in(code: CodeType) -> Iterator[str]:
    """The global names that a function uses, also within its comprehensions and inner functions."""
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)
