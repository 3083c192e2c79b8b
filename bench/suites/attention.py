"""A graph attention layer and its gradients, beside PyTorch Geometric's GATConv."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import accumulate
from string import Template
from typing import Any

import inputs
import numpy as np
import torch
from harness import PROGRAMS, Bench, Peers, Run, Voxels, check_outputs, random_array
from peers.pytorch import compiled, step, vary
from tables import Figure, Table
from torch_geometric.nn import GATConv

FEATURES = 64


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
    heads, width = layer.heads, layer.out_channels
    program = Template((PROGRAMS / "attention.mlir.in").read_text())
    entries = np.stack(matrix.tocoo().coords).astype(np.int64)
    x = vary(torch.tensor(random_array(nodes, FEATURES), requires_grad=True))
    g = torch.tensor(random_array(nodes, FEATURES, seed=1))
    leaves = (x, layer.lin.weight, layer.att_src, layer.att_dst)
    edges = vary(torch.from_numpy(entries).flip(0), 1)
    steps = {
        mode: partial(step, function, (x, edges), leaves, g)
        for mode, function in layers.items()
    }

    def verify(ours: Run, theirs: Any) -> None:
        check_outputs(ours, "result0", [theirs[0].reshape(nodes, heads, width)])

    def peers(ours: Run) -> Peers:
        # In f32, PyG can round a score to the other side of the leaky ReLU's kink.
        exact, wide = deepcopy(layer).double(), x.detach().double().requires_grad_()
        wanted = (wide, exact.lin.weight, exact.att_src, exact.att_dst)
        gradients = torch.autograd.grad(exact(wide, edges), wanted, g.double())
        check_outputs(ours, "grad1 grad2 grad3 grad4", arrange(*gradients), 1e-3)
        return {m: bench.peer(f, partial(verify, ours)) for m, f in steps.items()}

    mask = np.ones((matrix.nnz, heads), np.float32)
    call = bench.call(
        program.substitute(H=heads, F=width),
        [Voxels(entries, mask, (nodes, nodes, heads)), *arrange(*leaves)],
        wrt=(1, 2, 3, 4),
        cotangents=[g.numpy().reshape(nodes, heads, width)],
    )
    ours, row = bench.compare(table, name, call, peers)
    row["SparseGrad, MB"] = Figure(ours.peak_bytes / 1e6)
    for mode in steps:
        if mode in row:
            row[f"{mode}, MB"] = Figure(peak_bytes(steps[mode]) / 1e6)


def run(bench: Bench) -> None:
    torch.manual_seed(0)
    for key, heads in (("attention", 8), ("one-head", 1)):
        title = f"A GAT layer of {heads} x {FEATURES // heads}, forward and backward"
        table = bench.add_table(key, title, "eager")
        layer = GATConv(
            FEATURES, FEATURES // heads, heads, add_self_loops=False, bias=False
        )
        layers = {"eager": layer, "compiled": compiled(layer)}
        for name, load in inputs.matrices_or_generated(bench).items():
            if (
                bench.wants(table, name)
                and (matrix := load()).shape[0] == matrix.shape[1]
            ):
                compare(bench, table, name, matrix, layers)
