"""Reading a Matrix Market file into CSR, beside scipy.io.mmread and tocsr.

Each figure is that of a whole process, less what it takes for a one-entry file.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import inputs
import numpy as np
import scipy.io
from harness import Array, Bench, Table, check, random_array, run_command

PROGRAM = """
!a = tensor<?x?xf32, #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>>
func.func @main(%a: !a) -> tensor<f32> {
  %sum = sgrad.sum %a : (!a) -> tensor<f32>
  return %sum : tensor<f32>
}"""
SCIPY = "import sys, scipy.io; print(scipy.io.mmread(sys.argv[1]).tocsr().data.sum())"
# A child's peak starts at its parent's size, so a small process stands between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure(command: Sequence[str | Path]) -> Array:
    """The sum that it prints, and the least of three runs' ms and peak MB."""
    runs = [
        run_command([sys.executable, "-S", "-c", MEASURE, *command]).split()[-3:]
        for _ in range(3)
    ]
    return np.asarray(np.array(runs, float).min(0) * [1, 1000, 1024 / 1e6])


def run(bench: Bench) -> None:
    program, tiny, large = (
        bench.scratch / name for name in ("f.mlir", "a.mtx", "b.mtx")
    )
    program.write_text(PROGRAM)
    tiny.write_text("%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 0\n")
    readers: list[list[str | Path]] = [
        [bench.tool, program, f"--threads={bench.threads}", "--input"],
        [sys.executable, "-c", SCIPY],
    ]
    table = Table("Reading a .mtx file into CSR")
    for millions, order in [(2, "rows"), (20, "rows"), (2, "columns"), (20, "columns")]:
        case = f"{millions} million entries, by {order}"
        if not bench.wants(case):
            continue
        matrix = inputs.power_law_graph(millions * 1_000_000)
        matrix.data = random_array(matrix.nnz) + 1
        scipy.io.mmwrite(large, matrix if order == "rows" else matrix.T)
        ours, theirs = (measure([*r, large]) - measure([*r, tiny]) for r in readers)
        check("the sum of the values", ours[0], theirs[0])
        table.add(
            case,
            {
                "SparseGrad": ours[1],
                "SciPy": theirs[1],
                "vs its time": theirs[1] / ours[1],
                "SparseGrad, MB": ours[2],
                "SciPy, MB": theirs[2],
            },
        )
    table.print()
