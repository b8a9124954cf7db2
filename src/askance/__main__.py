"""Starts the command line in a process of its own."""

import gc
import os
import sys

from askance.cli.signals import stop_requested, stopping_on_signals


def run() -> None:
    # Libraries make millions of objects as they import. Collecting among those costs a second, most at exit.
    gc.set_threshold(200_000)
    # After `>&-`, the next file to be opened would receive what is printed.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: PTH123, SIM115
    try:
        with stopping_on_signals():
            from askance.cli.main import main

            main()
    finally:
        gc.freeze()
        if stop_requested():
            sys.exit(130)


if __name__ == "__main__":
    run()
