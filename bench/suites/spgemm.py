"""The product of two sparse matrices, with its pattern, beside PyTorch and MKL."""

from functools import partial
from typing import Any

import inputs
import numpy as np
import scipy.sparse
import torch
from harness import PROGRAMS, Bench, Peers, Run, check, random_array
from peers import mkl
from tables import Table

# A product with more terms is cut to its first rows, to fit any machine's memory.
MAX_TERMS = 60_000_000


def get_factors(matrix: Any) -> tuple[Any, Any]:
    """A·A, or A·Aᵀ if A is not square."""
    matrix.data = random_array(matrix.nnz)
    rows, columns = matrix.shape
    right = matrix if rows == columns else scipy.sparse.csr_array(matrix.T)
    terms = np.cumsum(np.diff(right.indptr)[matrix.indices], dtype=np.int64)
    kept = np.searchsorted(matrix.indptr, np.searchsorted(terms, MAX_TERMS), "right")
    return scipy.sparse.csr_array(matrix[: kept - 1]), right


def to_torch(matrix: Any) -> torch.Tensor:
    arrays = (matrix.indptr, matrix.indices, matrix.data)
    return torch.sparse_csr_tensor(*map(torch.from_numpy, arrays), matrix.shape)


def compare(bench: Bench, table: Table, name: str, left: Any, right: Any) -> None:
    def peers(ours: Run) -> Peers:
        def verify(offsets: Any, columns: Any, values: Any) -> None:
            arrays = tuple(map(np.array, (values, columns, offsets)))
            product = scipy.sparse.csr_array(arrays, (left.shape[0], right.shape[1]))
            product.sort_indices()
            check(name, ours.outputs["result0"], product.data)

        def verify_torch(product: torch.Tensor) -> None:
            parts = (product.crow_indices(), product.col_indices(), product.values())
            verify(*(part.numpy() for part in parts))

        def verify_mkl(product: mkl.Matrix) -> None:
            verify(*product.export())

        factors = mkl.Matrix.of(left), mkl.Matrix.of(right)
        tensors = to_torch(left), to_torch(right)
        return {
            "PyTorch": bench.peer(partial(torch.matmul, *tensors), verify_torch),
            "MKL": bench.peer(partial(mkl.multiply, *factors, False), verify_mkl),
            "MKL, sorted": bench.peer(
                partial(mkl.multiply, *factors, True), verify_mkl
            ),
        }

    call = bench.call(PROGRAMS / "spgemm.mlir", [left, right])
    bench.compare(table, name, call, peers)


def run(bench: Bench) -> None:
    table = bench.add_table("spgemm", "Sparse x sparse")
    for name, load in inputs.matrices_or_generated(bench).items():
        if bench.wants(table, name):
            compare(bench, table, name, *get_factors(load()))
