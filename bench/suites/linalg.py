"""linalg.generic on sparse tensors, beside upstream's sparsifier on the same ops."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from string import Template
from typing import Any

import inputs
import numpy as np
import scipy.sparse
from harness import PROGRAMS, Array, Bench, Peers, Run, Voxels, check, random_array
from peers import sparsifier
from tables import OURS, Table, divide

# The sparsifier's loops over narrower rows do not vectorise.
WIDTH, BLOCK = 64, 4
# Blocks take 16 times the entries of the matrix that places them.
MAX_BLOCKS = 600_000


@dataclass
class Case:
    """A function of linalg.mlir.in, and its operands."""

    entry: str
    sparse: Any
    # The sparse operand as `sparse_tensor.assemble` takes it.
    arrays: list[Array]
    dense: list[Array]
    result_shape: tuple[int, ...]

    def write_program(self, is_ours: bool) -> str:
        """With static sizes, as suits the sparsifier."""
        sizes = dict(zip("IJK", (*self.sparse.shape, 1), strict=False))
        lengths = [*map(len, self.arrays[:-1]), 1, 1]
        sizes |= {f"L{i}": length for i, length in enumerate(lengths)}
        text = (PROGRAMS / "linalg.mlir.in").read_text()
        preamble, *sections = text.split("// -----\n")
        [section] = (part for part in sections if f"@{self.entry}(" in part)
        template = Template(
            preamble + (section.split("\n// Theirs.")[0] if is_ours else section)
        )
        return template.substitute(sizes, E=len(self.arrays[-1]), F=WIDTH, B=BLOCK)


def list_arrays(matrix: Any) -> list[Array]:
    indices = [array.astype(np.int32) for array in (matrix.indptr, matrix.indices)]
    return [*indices, matrix.data.ravel()]


def list_matrix_cases(matrix: Any) -> Iterator[Case]:
    rows, columns = matrix.shape
    arrays, x = list_arrays(matrix), random_array(columns, WIDTH)
    yield Case("spmv", matrix, arrays, [random_array(columns)], (rows,))
    yield Case("spmm", matrix, arrays, [x], (rows, WIDTH))
    mask = scipy.sparse.csr_array(
        (np.ones_like(matrix.data), *arrays[1::-1]), matrix.shape
    )
    yield Case("sddmm", mask, arrays, [random_array(rows, WIDTH, seed=1), x], ())
    if matrix.nnz <= MAX_BLOCKS:
        data = random_array(matrix.nnz, BLOCK, BLOCK)
        shape = rows * BLOCK, columns * BLOCK
        blocks = scipy.sparse.bsr_array((data, matrix.indices, matrix.indptr), shape)
        x = random_array(shape[1], WIDTH)
        yield Case("bsr", blocks, list_arrays(blocks), [x], (shape[0], WIDTH))


def make_mttkrp(matrix: Any, depth: int = 1000, per_fibre: int = 3) -> Case:
    """A tensor with a fibre of a few entries at each of the matrix's."""
    gaps = np.random.default_rng(0).integers(
        1, depth // per_fibre, (matrix.nnz, per_fibre)
    )
    last = gaps.cumsum(1, np.int32).ravel()
    fibres = matrix.tocoo()
    coords = [np.repeat(fibres.row, per_fibre), np.repeat(fibres.col, per_fibre), last]
    tensor = Voxels(np.stack(coords), random_array(len(last)), (*matrix.shape, depth))
    offsets = np.arange(matrix.nnz + 1, dtype=np.int32) * per_fibre
    arrays = [*list_arrays(matrix)[:2], offsets, last, tensor.data]
    factors = [random_array(size, WIDTH) for size in tensor.shape[1:]]
    return Case("mttkrp", tensor, arrays, factors, (matrix.shape[0], WIDTH))


def make_peers(bench: Bench, case: Case, ours: Run) -> Peers:
    *levels, values = case.arrays
    out = np.empty(case.result_shape or values.shape, np.float32)
    arrays = [*levels, values, *case.dense, out]
    call = sparsifier.compile_function(
        bench, case.write_program(False), "theirs", arrays
    )
    verify = partial(check, "sparsifier", ours.outputs["result0"])
    return {"sparsifier": bench.peer(call, verify)}


def measure(
    bench: Bench, forward: Table, backward: Table, name: str, case: Case
) -> None:
    operands = [
        bench.save(f"a{i}", x) for i, x in enumerate([case.sparse, *case.dense])
    ]
    describe = partial(bench.call, case.write_program(True), operands, entry=case.entry)
    ours, _ = bench.compare(forward, name, describe(), partial(make_peers, bench, case))

    cotangent = random_array(*case.result_shape) if case.result_shape else case.sparse
    calls = {OURS: describe()}
    for i in range(len(operands)):
        calls[f"with gradient {i}"] = describe(wrt=[i], cotangents=[cotangent])
    sides = {key: bench.program_side(call, ours) for key, call in calls.items()}
    times = bench.make_row(bench.alternate(sides))
    slowest = max((times[key] for key in calls), key=lambda figure: figure.value)
    backward.rows[name] = {key: times[key] for key in calls}
    backward.rows[name]["most, in forward passes"] = divide(slowest, times[OURS])


def run(bench: Bench) -> None:
    forward = bench.add_table("linalg", "linalg.generic on sparse tensors")
    backward = bench.add_table(
        "linalg-gradients", "The same, with one operand's gradient"
    )
    for name, load in inputs.matrices_or_generated(bench).items():
        matrix = load()
        for case in (*list_matrix_cases(matrix), make_mttkrp(matrix)):
            if bench.wants(forward, label := f"{case.entry} {name}"):
                measure(bench, forward, backward, label, case)
