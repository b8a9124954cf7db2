"""Errors whose cause is on the user's side. Any other exception is a fault of ours."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input or usage. The message names the cause and, where there is one, the fix."""


#: What code raises when the data that it walks has another structure than it expects.
MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


@contextmanager
def as_input_error(message: str, *kinds: type[Exception]) -> Iterator[None]:
    """Wrap the parsing of outside data: errors of these `kinds` become "`message`: their own text"."""
    try:
        yield
    except InputError:
        raise
    except kinds as error:
        # A KeyError's own text is only the key.
        cause = str(error) if str(error) and not isinstance(error, KeyError) else repr(error)
        raise InputError(f"{message}: {cause}") from error


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the import of an optional dependency, so that its absence names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs the '{extra}' extra ({error.name} is not installed). "
            f'In an Askance checkout, run: pip install ".[{extra}]"'
        ) from error
