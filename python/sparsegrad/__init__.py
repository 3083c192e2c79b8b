"""Compiles sparse models written in MLIR, for NumPy, SciPy and PyTorch."""

from ._module import Function, Module, compile
from ._native import Error
from ._pattern import Pattern, Sparse

__all__ = ["Error", "Function", "Module", "Pattern", "Sparse", "compile"]
