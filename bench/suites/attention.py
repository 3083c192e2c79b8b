"""A graph attention layer and its gradients, beside PyTorch Geometric's GATConv."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import inputs
import numpy as np
import torch
from harness import PROGRAMS, Bench, Peers, Run, Voxels, check_outputs, random_array
from peers.pytorch import compiled, step, vary
from tables import Figure, Table
from torch_geometric.nn import GATConv

HEADS, WIDTH = 8, 8


def peak_bytes(call: Callable[[], Any]) -> int:
    """The most that PyTorch's allocator held for `call`."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(max(accumulate(event.nbytes() for event in events)))


def arrange(x: Any, weight: Any, source: Any, target: Any) -> list[Any]:
    """GATConv's tensors in the program's shapes."""
    return [t.detach().numpy() for t in (x, weight.T, source[0], target[0])]


def compare(
    bench: Bench, table: Table, name: str, matrix: Any, layers: dict[str, Any]
) -> None:
    nodes, layer = matrix.shape[0], layers["eager"]
    entries = np.stack(matrix.tocoo().coords).astype(np.int64)
    x = vary(torch.tensor(random_array(nodes, HEADS * WIDTH), requires_grad=True))
    g = torch.tensor(random_array(nodes, HEADS * WIDTH, seed=1))
    leaves = (x, layer.lin.weight, layer.att_src, layer.att_dst)
    edges = vary(torch.from_numpy(entries).flip(0), 1)
    steps = {
        mode: partial(step, function, (x, edges), leaves, g)
        for mode, function in layers.items()
    }

    def verify(ours: Run, theirs: Any) -> None:
        check_outputs(ours, "result0", [theirs[0].reshape(nodes, HEADS, WIDTH)])
        check_outputs(ours, "grad1 grad2 grad3 grad4", arrange(*theirs[1:]), 1e-3)

    def peers(ours: Run) -> Peers:
        return {m: bench.peer(f, partial(verify, ours)) for m, f in steps.items()}

    mask = np.ones((matrix.nnz, HEADS), np.float32)
    call = bench.call(
        PROGRAMS / "attention.mlir",
        [Voxels(entries, mask, (nodes, nodes, HEADS)), *arrange(*leaves)],
        wrt=(1, 2, 3, 4),
        cotangents=[g.numpy().reshape(nodes, HEADS, WIDTH)],
    )
    ours, row = bench.compare(table, name, call, peers)
    row["SparseGrad, MB"] = Figure(ours.peak_bytes / 1e6)
    for mode in steps:
        if mode in row:
            row[f"{mode}, MB"] = Figure(peak_bytes(steps[mode]) / 1e6)


def run(bench: Bench) -> None:
    table = bench.add_table("attention", "A GAT layer, forward and backward", "eager")
    torch.manual_seed(0)
    layer = GATConv(HEADS * WIDTH, WIDTH, HEADS, add_self_loops=False, bias=False)
    layers = {"eager": layer, "compiled": compiled(layer)}
    for name, load in inputs.matrices_or_generated(bench).items():
        if bench.wants(table, name) and (matrix := load()).shape[0] == matrix.shape[1]:
            compare(bench, table, name, matrix, layers)
