"""Finds what a GPU needs among NVIDIA's own packages, for the native module.

The extra `cuda` installs them. Without them, the CUDA Toolkit's files are used.
"""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path


def _find(name: str) -> str:
    # `nvidia` is a namespace package, so its parts may lie in several folders.
    paths = (Path(folder, "nvidia/cu13", name) for folder in sys.path)
    return next((str(path) for path in paths if os.path.isfile(path)), "")


def find_libdevice() -> bytes:
    """Its path, which is empty if no package has it."""
    return os.fsencode(_find("nvvm/libdevice/libdevice.10.bc"))


@cache
def load_cublas() -> None:
    """The first library of this name that a process loads serves the CUDA device."""
    name = "libcublas.so.13"
    with suppress(OSError):
        ctypes.CDLL(name, os.RTLD_NOLOAD)
        return
    if path := _find(f"lib/{name}"):
        ctypes.CDLL(path)
