"""Tells a user at a terminal that a long wait is a compilation."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Seconds before the first line, and between its updates.
_PATIENCE = 1.0


@contextmanager
def showing_progress(what: str) -> Iterator[None]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    start, done = time.monotonic(), threading.Event()

    def show() -> None:
        line = ""
        while not done.wait(_PATIENCE):
            line = f"SparseGrad: {what}, {time.monotonic() - start:.0f} s"
            print(line, end="\r", file=sys.stderr, flush=True)
        if line:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
