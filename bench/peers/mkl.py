"""MKL's inspector-executor sparse product."""

import ctypes
import sys
from ctypes import byref, c_float, c_int, c_void_p
from typing import Any

import numpy as np
from harness import Array, BenchError

_NON_TRANSPOSE, _GENERAL, _ROW_MAJOR = 10, 20, 101
_EXPECTED_CALLS = 10_000

_library = ctypes.CDLL(f"{sys.base_prefix}/lib/libmkl_rt.so.2")


class _Description(ctypes.Structure):
    _fields_ = (("type", c_int), ("mode", c_int), ("diagonal", c_int))


def _call(name: str, *arguments: Any) -> None:
    status = getattr(_library, f"mkl_sparse_{name}")(
        *(
            c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else a
            for a in arguments
        )
    )
    if status:
        raise BenchError(f"mkl_sparse_{name} failed with status {status}")


class Product:
    """A CSR matrix times `x`, into a reused array. Inspecting the matrix pays
    only if the product is repeated."""

    def __init__(self, matrix: Any, x: Array, out: Array, inspect: bool = True) -> None:
        self.matrix, self.x, self.out = matrix, x, out
        self.handle = c_void_p()
        self.general = _Description(_GENERAL, 0, 0)
        offsets = matrix.indptr
        arrays = (offsets, offsets[1:], matrix.indices, matrix.data)
        _call("s_create_csr", byref(self.handle), 0, *matrix.shape, *arrays)
        hint = (_NON_TRANSPOSE, self.general, _ROW_MAJOR, x.shape[1], _EXPECTED_CALLS)
        if inspect:
            _call("set_mm_hint", self.handle, *hint)
            _call("optimize", self.handle)

    def __call__(self) -> Array:
        width = self.x.shape[1]
        lhs = (_NON_TRANSPOSE, c_float(1), self.handle, self.general)
        rhs = (_ROW_MAJOR, self.x, width, width)
        _call("s_mm", *lhs, *rhs, c_float(0), self.out, width)
        return self.out

    def __del__(self) -> None:
        _library.mkl_sparse_destroy(self.handle)
