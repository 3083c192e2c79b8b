"""What a call costs from C++ and from Python, and a layer in a PyTorch loop."""

import statistics
import sys
import time
import timeit
from typing import Any

import inputs
import numpy as np
import scipy.sparse
import torch
from harness import PROGRAMS, Bench, Table, check, random_array

PROGRAM = PROGRAMS / "embedding.mlir"
WIDTH = 64


def time_small_calls(bench: Bench, package: Any) -> None:
    """sgrad-run times the C++ call, with its argument checks."""
    table = Table("A call of a 4x4 sparse product, in microseconds")
    small = package.compile(PROGRAM).small
    matrix = scipy.sparse.csr_array(np.eye(4, dtype=np.float32))
    graph, x = package.Pattern(matrix).with_values(matrix.data), random_array(4, 4)
    tensor, leaf = torch.tensor(x), torch.tensor(x, requires_grad=True)
    native = bench.run(PROGRAM, [matrix, x], entry="small", expected_ms=0.001)
    table.add("C++", {"time": 1000 * native.ms})
    for case, call in {
        "NumPy, with a Pattern": lambda: small(graph, x),
        "NumPy, with a SciPy array": lambda: small(matrix, x),
        "PyTorch": lambda: small(graph, tensor),
        "PyTorch, recorded by autograd": lambda: small(graph, leaf),
    }.items():
        check(case, call().tolist(), native.outputs["result0"])  # type: ignore[no-untyped-call]
        seconds = statistics.median(timeit.repeat(call, number=1000, repeat=9))
        table.add(case, {"time": 1000 * seconds})
    table.print()


def time_layer(bench: Bench, package: Any, matrix: Any) -> dict[str, float]:
    """Between calls, PyTorch's threads do work of their own, which is not timed."""
    rows, columns = matrix.shape
    arrays = [random_array(columns, WIDTH), random_array(WIDTH, WIDTH)]
    g = torch.tensor(random_array(rows, WIDTH, seed=1))
    alone = bench.run(
        PROGRAM,
        [matrix, *arrays],
        entry="layer",
        wrt=(1, 2),
        cotangents=[g.numpy()],
        expected_ms=matrix.nnz / 2e5,
    )
    layer = package.compile(PROGRAM).layer
    graph = package.Pattern(matrix).with_values(matrix.data)
    x, weight = (torch.tensor(array, requires_grad=True) for array in arrays)
    spare, times = torch.empty_like(g), []
    for _ in range(1 + bench.count_calls(alone.ms)):
        torch.tanh(g, out=spare)
        start = time.perf_counter()
        gradients = torch.autograd.grad(layer(graph, x, weight), (x, weight), g)
        times.append(1000 * (time.perf_counter() - start))
        if len(times) == 1:
            check("the weight's gradient", gradients[1], alone.outputs["grad2"])
        del gradients
    inside = statistics.median(times[1:])
    return {
        "sgrad-run": alone.ms,
        "in PyTorch": inside,
        "vs sgrad-run": alone.ms / inside,
    }


def run(bench: Bench) -> None:
    sys.path.insert(0, str(bench.tool.parent.parent / "python"))
    import sparsegrad

    if bench.wants("call"):
        time_small_calls(bench, sparsegrad)
    table = Table(f"A GCN layer of width {WIDTH}, forward and backward")
    graphs = inputs.matrices(bench)
    for name, load in (
        graphs or {"power law": lambda: inputs.power_law_graph(500_000)}
    ).items():
        if bench.wants(name):
            table.add(name, time_layer(bench, sparsegrad, load()))
    table.print()
