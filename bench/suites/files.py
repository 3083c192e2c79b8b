"""Reading a Matrix Market file into CSR, beside scipy.io.mmread and tocsr.

Each figure is that of a whole process, less what it takes for a one-entry file.
"""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import inputs
import numpy as np
import scipy.io
from harness import Array, Bench, check, random_array, run_command
from tables import OURS, median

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


def measure(
    command: Sequence[str | Path], large: Path, tiny: Path, is_peer: bool = False
) -> Array:
    """The sum that the command prints, its time in ms and its peak in MB."""
    launch = [sys.executable, "-S", "-c", MEASURE, *command]
    whole, overhead = (
        np.array(run_command([*launch, path], is_peer=is_peer).split()[-3:], float)
        for path in (large, tiny)
    )
    return np.asarray((whole - overhead) * [1, 1000, 1024 / 1e6])


def run(bench: Bench) -> None:
    program, tiny, large = (
        bench.scratch / name for name in ("f.mlir", "a.mtx", "b.mtx")
    )
    program.write_text(PROGRAM)
    tiny.write_text("%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 0\n")
    flags = [str(program), f"--threads={bench.threads}", "--input"]
    sides = {
        name: partial(measure, [build / "bin/sgrad-run", *flags], large, tiny)
        for name, build in bench.builds.items()
    }
    if not bench.against:
        command = [sys.executable, "-c", SCIPY]
        sides["SciPy"] = partial(measure, command, large, tiny, is_peer=True)

    table = bench.add_table("files", "Reading a .mtx file into CSR")
    for order in ("rows", "columns"):
        if not bench.wants(table, case := f"10 million entries, by {order}"):
            continue
        matrix = inputs.power_law_graph(10_000_000)
        matrix.data = random_array(matrix.nnz) + 1
        scipy.io.mmwrite(large, matrix if order == "rows" else matrix.T)
        results = {n: np.array(r).T for n, r in bench.alternate(sides).items()}
        row = bench.make_row({name: ms for name, (_, ms, _) in results.items()})
        for name, (sums, _, peaks) in results.items():
            check(f"the sum of the values in {name}", results[OURS][0], sums)
            row[f"{name}, MB"] = median(peaks)
        table.rows[case] = row
