"""Text for the terminal. File and class names are users' text, and may hold escape codes."""

import re
import sys
from collections.abc import Iterable

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with control characters, other than tabs and line ends, spelt out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def print_note(note: str) -> None:
    print(f"Note: {printable(note)}", file=sys.stderr)


def counted(count: int, noun: str) -> str:
    """Such as "1 frame" or "1,200 frames"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_list(texts: Iterable[str]) -> list[str]:
    """A lone string is one item, and not its letters."""
    return [texts] if isinstance(texts, str) else list(texts)
