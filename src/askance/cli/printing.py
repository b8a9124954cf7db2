"""What commands print: JSON for programs, tables for people, and notes on standard error."""

import ctypes
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TypeVar

import typer

from askance.text import print_note, printable

Item = TypeVar("Item")


def print_json(document: object, *, one_line: bool = False) -> None:
    typer.echo(json.dumps(document, indent=None if one_line else 2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1) -> None:
    """Aligned columns, never cut to fit: the first `text_columns` to the left, numbers to the right."""
    lines = [list(map(printable, line)) for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        typer.secho("  ".join(cells).rstrip(), bold=line is lines[0])


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print_note(note)


@contextmanager
def quiet_stdout() -> Iterator[None]:
    """Send what users' detectors, their native libraries and child processes print to standard error."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)


def quietly(items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`. Whatever is printed while the next one is computed goes to standard error."""
    while True:
        with quiet_stdout():
            item = next(items, None)
        if item is None:
            return
        yield item
