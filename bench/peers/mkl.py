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
        if inspect:
            kind, layout = (
                ("mv", ()) if x.ndim == 1 else ("mm", (_ROW_MAJOR, x.shape[1]))
            )
            hint = (_NON_TRANSPOSE, self.general, *layout, _EXPECTED_CALLS)
            _call(f"set_{kind}_hint", self.handle, *hint)
            _call("optimize", self.handle)

    def __call__(self) -> Array:
        lhs = (_NON_TRANSPOSE, c_float(1), self.handle, self.general)
        if self.x.ndim == 1:
            _call("s_mv", *lhs, self.x, c_float(0), self.out)
        else:
            width = self.x.shape[1]
            rhs = (_ROW_MAJOR, self.x, width, width)
            _call("s_mm", *lhs, *rhs, c_float(0), self.out, width)
        return self.out

    def __del__(self) -> None:
        _library.mkl_sparse_destroy(self.handle)


class Matrix:
    """A CSR matrix that MKL holds, for products of two."""

    def __init__(self, source: Any = None) -> None:
        # MKL only points to the arrays that it is given.
        self.source = source
        self.handle = c_void_p()

    @classmethod
    def of(cls, matrix: Any) -> "Matrix":
        result, offsets = cls(matrix), matrix.indptr
        arrays = (offsets, offsets[1:], matrix.indices, matrix.data)
        _call("s_create_csr", byref(result.handle), 0, *matrix.shape, *arrays)
        return result

    def export(self) -> tuple[Array, Array, Array]:
        """The offsets, columns and values, which live as long as this does."""
        base, rows, columns = c_int(), c_int(), c_int()
        begins, ends, indices = (ctypes.POINTER(c_int)() for _ in range(3))
        values = ctypes.POINTER(c_float)()
        outputs = (base, rows, columns, begins, ends, indices, values)
        _call("s_export_csr", self.handle, *map(byref, outputs))
        offsets = np.insert(np.ctypeslib.as_array(ends, (rows.value,)), 0, 0)
        shape = (int(offsets[-1]),)
        view = np.ctypeslib.as_array
        return offsets, view(indices, shape), view(values, shape)

    def __del__(self) -> None:
        _library.mkl_sparse_destroy(self.handle)


def multiply(lhs: Matrix, rhs: Matrix, sort: bool) -> Matrix:
    """Unless asked to `sort`, MKL leaves each row's columns in any order."""
    product = Matrix()
    _call("spmm", _NON_TRANSPOSE, lhs.handle, rhs.handle, byref(product.handle))
    if sort:
        _call("order", product.handle)
    return product
