"""Tables of attacks, perturbations, squeezers, distances and checks, to which users can add their own."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from askance.errors import InputError
from askance.models.specs import call_factory

Entry = TypeVar("Entry")

#: `python:module:factory`, where the module is a name or the path of a `.py` file.
PYTHON_PREFIX = "python:"


class Registry(dict[str, Entry]):
    """Entries by name. `what` is the noun for one entry in messages, such as "squeezer".

    Worker processes have only the built-in entries. An object that is sent to them must therefore hold
    the entry itself, and not its name.
    """

    def __init__(self, what: str, entries: Mapping[str, Entry] = {}) -> None:
        super().__init__(entries)
        self.what = what

    def register(self, name: str, entry: Entry) -> None:
        """Add `entry` under a new `name`."""
        # Colons, commas and plus signs separate the parts of an attack's or a recipe's text.
        if not re.fullmatch(r"[A-Za-z][\w-]*", name) or name == "python":
            raise InputError(f"{name!r} cannot name a {self.what}; use letters, digits, _ and -")
        if name in self:
            raise InputError(f"there is already a {self.what} called {name!r}")
        self[name] = entry

    def find(self, name: str) -> Entry:
        """The entry registered under `name`."""
        if name not in self:
            raise InputError(
                f"unknown {self.what} {name!r}; choose from {', '.join(self)}, or python:module:factory"
            )
        return self[name]


def from_python(text: str, expected: type[Any] | tuple[type[Any], ...], what: str) -> Any:
    """What the factory in `python:module:factory` returns, which must be an instance of `expected`."""
    made, _ = call_factory(text.removeprefix(PYTHON_PREFIX))
    if not isinstance(made, expected):
        raise InputError(f"{text} must return {what}, not {type(made).__name__}")
    return made
