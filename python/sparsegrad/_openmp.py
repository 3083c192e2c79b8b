"""Chooses the process's OpenMP library, before the native module would.

The first library of this name that a process loads serves all who ask for it later.
PyTorch may need a newer one than the system's or the wheel's, so its own comes first.
"""

import ctypes
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_NAME = "libgomp.so.1"


def _load() -> None:
    # The bare name finds one that is loaded, then conda's, then the system's.
    candidates = [_NAME, str(Path(__file__).parent / "openmp" / _NAME)]
    if "torch" not in sys.modules and (torch := find_spec("torch")) and torch.origin:
        candidates.insert(0, str(Path(torch.origin).parent / "lib" / _NAME))
    for candidate in candidates:
        with suppress(OSError):
            ctypes.CDLL(candidate)
            return


_load()
