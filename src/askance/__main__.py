"""Starts the command line in a process of its own."""

import gc
import signal


def run() -> None:
    # Libraries make millions of objects as they import. Collecting among those costs a second, most at exit.
    gc.set_threshold(200_000)
    # A cancelled job then keeps its finished work and clears up, as it does after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from askance.cli.main import main

    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
