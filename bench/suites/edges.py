"""The edge work of eight graph layers and its gradients, beside PyTorch."""

from functools import partial
from itertools import product
from typing import Any

import inputs
import numpy as np
import torch
from harness import (
    PROGRAMS,
    ROOT,
    Array,
    Bench,
    BenchError,
    Call,
    Peers,
    Run,
    check,
    random_array,
    run_command,
)
from peers import edges as layers
from peers.pytorch import compiled, step, vary
from tables import OURS, Figure, Table

FUSED_BY_DGL = ("gcn", "sage_max")


def verify(ours: Run, theirs: Any) -> None:
    """By the norm: rounding may move a maximum, and its gradient, to another edge."""
    names = ["result0", *(f"grad{i}" for i in range(2, len(theirs) + 1))]
    for name, tensor in zip(names, theirs, strict=True):
        error = np.linalg.norm(ours.outputs[name] - tensor.numpy())
        if not error <= 5e-3 * np.linalg.norm(tensor.numpy()):
            raise BenchError(f"{name} differs from PyTorch's by {error:.3g} in norm")


def make_arrays(layer: str, nodes: int, edges: int) -> list[Array]:
    """The cotangent, and then the layer's floating-point arguments."""
    shapes = layers.list_shapes(layer, nodes, edges)
    return [random_array(*shape, seed=seed) for seed, shape in enumerate(shapes)]


def make_call(bench: Bench, layer: str, ends: Array, arrays: list[Array]) -> Call:
    return bench.call(
        PROGRAMS / "edges.mlir",
        [*ends, *arrays[1:]],
        entry=layer,
        wrt=range(2, 1 + len(arrays)),
        cotangents=arrays[:1],
    )


def time_dgl(
    bench: Bench, layer: str, ends: Array, arrays: list[Array], ours: Run
) -> Figure:
    path = bench.scratch / "dgl.npz"
    np.savez(path, source=ends[0], target=ends[1], cotangent=arrays[0], x=arrays[1])
    script = ROOT / "bench/peers/dgl_edges.py"
    printed = run_command([bench.dgl, script, path, layer], is_peer=True)
    check("DGL", ours.outputs["result0"], np.load(path.with_suffix(".npy")))
    return Figure(float(printed.split()[-1]))


def compare(
    bench: Bench, table: Table, case: str, matrix: Any, functions: dict[str, Any]
) -> None:
    layer = case.split()[0]
    order = np.random.default_rng(0).permutation(matrix.nnz)
    ends = np.stack([c[order] for c in matrix.tocoo().coords[::-1]]).astype(np.int64)
    arrays = make_arrays(layer, matrix.shape[0], matrix.nnz)

    def peers(ours: Run) -> Peers:
        cotangent, *leaves = map(torch.from_numpy, arrays)
        for leaf, shape in zip(leaves, layers.SHAPES[layer][1:], strict=True):
            leaf.requires_grad_()
            if isinstance(shape[0], str):
                vary(leaf)
        arguments = [vary(torch.from_numpy(end)) for end in ends] + leaves
        return {
            mode: bench.peer(
                partial(step, function, arguments, leaves, cotangent),
                partial(verify, ours),
            )
            for mode, function in functions.items()
        }

    ours, row = bench.compare(table, case, make_call(bench, layer, ends, arrays), peers)
    if layer in FUSED_BY_DGL and "vs best" in row and bench.dgl.exists():
        row["DGL"] = time_dgl(bench, layer, ends, arrays, ours)
    row["SparseGrad, MB"] = Figure(ours.peak_bytes / 1e6)


def measure_scaling(bench: Bench) -> None:
    table = bench.add_table("edge-scaling", "Random graphs of 40 edges a node")
    for layer, edges in product(("gatv2", "edge_conv"), (2_000_000, 20_000_000)):
        if bench.wants(table, case := f"{layer}, {edges:,} edges"):
            ends = np.random.default_rng(0).integers(edges // 40, size=(2, edges))
            arrays = make_arrays(layer, edges // 40, edges)
            ours, row = bench.compare(
                table, case, make_call(bench, layer, ends, arrays)
            )
            row["ns an edge"] = Figure(1e6 * row[OURS].value / edges)
            row["bytes an edge"] = Figure(ours.peak_bytes / edges)


def run(bench: Bench) -> None:
    table = bench.add_table("edges", "Message passing, forward and backward", "eager")
    for layer in layers.SHAPES:
        function = getattr(layers, layer)
        functions = {"eager": function, "compiled": compiled(function)}
        for name, load in inputs.matrices_or_generated(bench).items():
            if bench.wants(table, case := f"{layer} {name}"):
                matrix = load()
                if matrix.shape[0] == matrix.shape[1]:
                    compare(bench, table, case, matrix, functions)
    measure_scaling(bench)
    if not bench.dgl.exists():
        print(f"\nDGL is left out: there is no {bench.dgl}")
