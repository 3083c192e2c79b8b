"""Takes the place of `sparsegrad._native` where there is no LLVM.

Calls go through the real module's code. A program is not compiled, but found by
its file's name among the libraries that were linked from `make gpu-kit`'s objects.
"""

import ctypes
import json
from collections import namedtuple
from pathlib import Path

from . import _calls

Derivative = namedtuple("Derivative", "function wrt split results")


def __getattr__(name):
    return getattr(_calls, name)


class Engine:
    def __init__(self, stem):
        folder = Path(__file__).parent
        self.stem, self.library = stem, ctypes.CDLL(str(folder / f"lib{stem}.so"))
        self.splits = json.loads((folder / f"{stem}.json").read_text())
        self.names = list(self.splits)

    @staticmethod
    def compile(source, name, cuda, optimize, check_finite, derivative):
        engine = Engine(Path(name).stem)
        if derivative and list(derivative.wrt) != engine.splits[derivative.function]:
            raise _calls.Error(f"{derivative} was not compiled beforehand")
        return engine

    def lookup(self, name):
        symbol = ctypes.c_char.in_dll(self.library, f"{self.stem}_{name}")
        return _calls.function_at(ctypes.addressof(symbol))
