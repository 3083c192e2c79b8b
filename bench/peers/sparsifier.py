"""Upstream MLIR's sparsifier, with static sizes, OpenMP and this processor's
vector instructions."""

import ctypes
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from string import Template
from typing import Any

from harness import PROGRAMS, Array, Bench, run_command
from machine import llvm_tools

_PASSES = (
    "--inline",
    "--symbol-dce",
    "--linalg-generalize-named-ops",
    "--sparsification-and-bufferization=parallelization-strategy=dense-outer-loop",
    "--sparse-storage-specifier-to-llvm",
    "--canonicalize",
    "--convert-linalg-to-loops",
    "--convert-scf-to-openmp",
    "--canonicalize",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-func-to-llvm=use-bare-ptr-memref-call-conv",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
)


def compile_product(
    bench: Bench, matrix: Any, x: Array, out: Array
) -> Callable[[], Array]:
    """A function that writes `matrix @ x` to `out`."""
    rows, columns = matrix.shape
    source = Template((PROGRAMS / "sparsifier.mlir.in").read_text()).substitute(
        N=rows, OFFSETS=rows + 1, M=columns, E=matrix.nnz, F=x.shape[1]
    )
    arrays = [matrix.indptr, matrix.indices, matrix.data, x, out]
    return compile_function(bench, source, "product", arrays)


def compile_function(
    bench: Bench, source: str, name: str, arrays: list[Array]
) -> Callable[[], Array]:
    """Calls the function `name` on `arrays`, and gives the last, which it writes."""
    # The loader knows a library by its path, so each needs a new one.
    library = Path(tempfile.mkdtemp(dir=bench.scratch)) / "product.so"
    peers = f"{sys.base_prefix}/lib"
    native = ("-O3", "-mcpu=native", f"-mtriple={_triple()}")
    stages: list[list[str | Path]] = [
        [llvm_tools() / "mlir-opt", *_PASSES],
        [llvm_tools() / "mlir-translate", "--mlir-to-llvmir"],
        [llvm_tools() / "opt", "-S", *native],
        [llvm_tools() / "llc", *native, "-fp-contract=fast", "-relocation-model=pic"],
        ["cc", "-shared", "-xassembler", "-", "-o", library, f"-L{peers}", "-lomp"],
    ]
    for stage in stages:
        source = run_command(stage, source)
    function = ctypes.CDLL(str(library))[name]

    def call() -> Array:
        function(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))
        return arrays[-1]

    return call


@cache
def _triple() -> str:
    return run_command([llvm_tools() / "llvm-config", "--host-target"]).strip()
