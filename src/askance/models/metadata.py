"""Reads what a user's detector states about itself, in either sensor's spelling."""

import functools
import inspect
from typing import Any


def owner_of(model: Any) -> Any:
    """The object behind a bound method or a partial."""
    if isinstance(model, functools.partial):
        return owner_of(model.func)
    return model.__self__ if inspect.ismethod(model) else model


def is_user_code(code: object) -> bool:
    """Whether a function, class or object was defined outside Askance, as a user's subclass is."""
    owner = owner_of(code)
    defined = owner if inspect.isroutine(owner) or inspect.isclass(owner) else type(owner)
    # functools.wraps copies `__module__` to a wrapper, but not the wrapper's globals.
    module = getattr(defined, "__globals__", {}).get("__name__", defined.__module__)
    return not str(module).startswith("askance.")


def stated_fingerprint(code: object) -> str | None:
    """The `fingerprint` that user code states. One inherited from a built-in detector does not count."""
    owner = owner_of(code)
    stated = getattr(code, "fingerprint", getattr(owner, "fingerprint", None))
    card = getattr(owner, "card", None)
    if stated is None and not getattr(card, "made_by_askance", False):
        stated = getattr(card, "fingerprint", None)
    return None if stated is None or callable(stated) else str(stated) or None
