"""Compiles sparse models written in MLIR, for NumPy, SciPy and PyTorch."""

from . import _openmp  # noqa: F401
from ._donation import donate
from ._module import Function, Module, compile, synchronize
from ._native import Error, Rulebook
from ._neighbors import farthest_points, knn, neighbor_list, radius
from ._ops import aggregate, attention, masked_matmul, matmul, softmax
from ._pattern import Pattern, Sparse

__version__ = "0.2.0"

__all__ = [
    "Error",
    "Function",
    "Module",
    "Pattern",
    "Rulebook",
    "Sparse",
    "aggregate",
    "attention",
    "compile",
    "donate",
    "farthest_points",
    "knn",
    "masked_matmul",
    "matmul",
    "neighbor_list",
    "radius",
    "softmax",
    "synchronize",
]
