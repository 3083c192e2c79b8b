"""What a call costs from C++ and from Python, and a layer in a PyTorch loop."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import scipy.sparse
import torch
from harness import (
    PROGRAMS,
    ROOT,
    Bench,
    Peers,
    Run,
    check_outputs,
    random_array,
    run_command,
)
from peers.pytorch import step
from tables import OURS, Table

PROGRAM = PROGRAMS / "embedding.mlir"
WIDTH = 64


def time_small_calls(bench: Bench) -> None:
    table = bench.add_table("calls", "A call of a 4x4 sparse product, in microseconds")
    if not bench.wants(table, ""):
        return
    matrix = scipy.sparse.csr_array(np.eye(4, dtype=np.float32))
    call = bench.call(PROGRAM, [matrix, random_array(4, 4)], entry="small")

    def time_round(build: Path) -> dict[str, float]:
        script = [sys.executable, str(ROOT / "bench/small_calls.py")]
        python = json.loads(run_command([*script, build, PROGRAM]))
        # sgrad-run times the C++ call, with its argument checks.
        return {"C++": 1000 * bench.run(call, build, 20_000).median_ms, **python}

    sides = {name: partial(time_round, build) for name, build in bench.builds.items()}
    results = bench.alternate(sides)
    for case in results[OURS][0]:
        times = {name: [r[case] for r in rounds] for name, rounds in results.items()}
        table.rows[case] = bench.make_row(times)


def compare_layer(bench: Bench, table: Table, name: str, matrix: Any) -> None:
    rows, columns = matrix.shape
    arrays = [random_array(columns, WIDTH), random_array(WIDTH, WIDTH)]
    g = random_array(rows, WIDTH, seed=1)

    def peers(ours: Run) -> Peers:
        import sparsegrad

        layer = sparsegrad.compile(PROGRAM).layer
        graph = sparsegrad.Pattern(matrix).with_values(matrix.data)
        leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
        train = partial(step, layer, (graph, *leaves), leaves, torch.tensor(g))
        verify = partial(check_outputs, ours, "result0 grad1 grad2")
        return {"in PyTorch": bench.peer(train, verify)}

    operands = [matrix, *arrays]
    call = bench.call(PROGRAM, operands, entry="layer", wrt=(1, 2), cotangents=[g])
    bench.compare(table, name, call, peers)


def run(bench: Bench) -> None:
    sys.path.insert(0, str(bench.build / "python"))
    time_small_calls(bench)
    title = f"A GCN layer of width {WIDTH}, forward and backward"
    table = bench.add_table("layer-in-pytorch", title)
    for name, load in inputs.matrices_or_generated(bench).items():
        if bench.wants(table, name):
            compare_layer(bench, table, name, load())
