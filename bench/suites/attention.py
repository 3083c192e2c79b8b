"""A graph attention layer and its gradients, beside PyTorch Geometric's GATConv."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import inputs
import numpy as np
import torch
from harness import PROGRAMS, Bench, Table, Voxels, check, random_array
from torch_geometric.nn import GATConv

HEADS, WIDTH = 8, 8


def peak_bytes(call: Callable[[], Any]) -> int:
    """The most that PyTorch's allocator held for `call`."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(max(accumulate(event.nbytes() for event in events)))


def compare(bench: Bench, matrix: Any) -> dict[str, float]:
    nodes = matrix.shape[0]
    entries = np.stack(matrix.tocoo().coords).astype(np.int64)
    layer = GATConv(HEADS * WIDTH, WIDTH, HEADS, add_self_loops=False, bias=False)
    x = torch.tensor(random_array(nodes, HEADS * WIDTH), requires_grad=True)
    g = torch.tensor(random_array(nodes, HEADS * WIDTH, seed=1))
    leaves = (x, layer.lin.weight, layer.att_src, layer.att_dst)
    edges = torch.from_numpy(entries).flip(0)

    def arrange(tensors: Any) -> list[Any]:
        x, weight, source, target = (tensor.detach().numpy() for tensor in tensors)
        return [x, weight.T, source[0], target[0]]

    def step() -> tuple[Any, Any]:
        y = layer(x, edges)
        return y, torch.autograd.grad(y, leaves, g)

    def verify(theirs: tuple[Any, Any]) -> None:
        check("result", ours.outputs["result0"].reshape(g.shape), theirs[0].detach())
        for i, gradient in enumerate(arrange(theirs[1]), 1):
            check(f"gradient {i}", ours.outputs[f"grad{i}"], gradient, 1e-3)

    mask = np.ones((matrix.nnz, HEADS), np.float32)
    ours = bench.run(
        PROGRAMS / "attention.mlir",
        [Voxels(entries, mask, (nodes, nodes, HEADS)), *arrange(leaves)],
        wrt=(1, 2, 3, 4),
        cotangents=[g.numpy().reshape(nodes, HEADS, WIDTH)],
        expected_ms=matrix.nnz / 4e4,
    )
    their_ms, their_bytes = bench.time(step, verify), peak_bytes(step)
    return {
        "SparseGrad": ours.ms,
        "GATConv": their_ms,
        "vs its time": their_ms / ours.ms,
        "SparseGrad, MB": ours.peak_bytes / 1e6,
        "GATConv, MB": their_bytes / 1e6,
        "vs its memory": their_bytes / ours.peak_bytes,
    }


def run(bench: Bench) -> None:
    table = Table("A GAT layer with 8 heads of 8 features, forward and backward")
    graphs = inputs.matrices(bench)
    for name, load in (
        graphs or {"power law": lambda: inputs.power_law_graph(500_000)}
    ).items():
        if bench.wants(name) and (matrix := load()).shape[0] == matrix.shape[1]:
            table.add(name, compare(bench, matrix))
    table.print()
