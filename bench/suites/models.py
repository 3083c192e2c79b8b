"""Whole training steps of PyTorch models: forward, loss, backward and Adam."""

import copy
import os
import sys
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import networks
import torch
from harness import Bench
from networks import CLASSES, Batch, make_clouds, make_mesh, make_network
from tables import OURS, Figure, Table
from torch import nn
from torch_geometric import nn as geometric

from suites.pyg import measure_peak, verify

# A model by its number of layers, and its inputs by a multiple of their edges.
MODELS: dict[str, tuple[Callable[[int], Any], Callable[[int], list[Batch]]]] = {
    "GCN": (lambda depth: geometric.GCN(128, 128, depth, CLASSES), make_network),
    "GraphSAGE": (
        lambda depth: geometric.GraphSAGE(128, 128, depth, CLASSES),
        make_network,
    ),
    "GraphSAGE in bf16": (networks.HalfSage, make_network),
    "GAT": (
        lambda depth: geometric.GAT(128, 64, depth - 1, CLASSES, heads=4),
        make_network,
    ),
    "GINE": (networks.Molecules, networks.make_molecules),
    "MeshGraphNet": (networks.MeshGraphNet, partial(make_mesh, 5000, 6)),
    "EdgeCNN": (
        lambda depth: geometric.EdgeCNN(3, 64, depth, CLASSES),
        partial(make_mesh, 4096, 16),
    ),
    "PNA": (networks.make_pna, partial(make_mesh, 2048, 16)),
    "DGCNN": (networks.Dgcnn, make_clouds),
    "PointNet++": (networks.PointNet2, make_clouds),
    "an MLP, with no graph": (networks.Perceptron, make_network),
}
DEPTH = 3
# These multiply on their edges, so they could gain from depth or size by luck.
SCALED = "GINE", "MeshGraphNet", "PNA", "DGCNN", "PointNet++"


class Whole(nn.Module):
    """Where Inductor's graph breaks, Dynamo gives up a `forward` for all backends."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *arguments: Any) -> Any:
        return self.model(*arguments)


def make_step(model: Any, batches: list[Batch]) -> Callable[[], list[torch.Tensor]]:
    """A step takes the next batch, and gives its loss and gradients."""
    weights = list(model.parameters())
    optimizer = torch.optim.Adam(weights, 1e-4, fused=True)
    stream = cycle(batches)

    def step() -> list[torch.Tensor]:
        *arguments, classes = next(stream)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(*arguments), classes)
        loss.backward()
        optimizer.step()
        return [loss.detach(), *(weight.grad for weight in weights)]

    return step


def verify_in_f64(model: Any, batch: Batch) -> None:
    """Many batch norms in a row make f32's rounding as large as the results."""
    import sparsegrad.torch

    wide = [tuple(x.double() if x.is_floating_point() else x for x in batch)]
    eager, ours = (copy.deepcopy(model).double() for _ in range(2))
    compiled = sparsegrad.torch.compile(Whole(ours))
    verify(make_step(eager, wide)(), make_step(compiled, wide)())


def compare(
    bench: Bench,
    table: Table,
    case: str,
    model: Any,
    batches: list[Batch],
    is_deep: bool,
) -> None:
    import sparsegrad.torch

    if is_deep:
        verify_in_f64(model, batches[0])
    torch.compiler.reset()
    devices = sparsegrad.torch._parts._DEVICES
    devices.clear()
    compilers: dict[str, Callable[[Any], Any]] = {
        OURS: lambda model: sparsegrad.torch.compile(Whole(model)),
        "eager": lambda model: model,
    }
    if table.key != "models-scaled":
        # With `fullgraph`, that of PyTorch 2.10 fails on the self loops.
        compilers["Inductor"] = partial(torch.compile, dynamic=len(batches) > 1)
    steps = {
        name: make_step(compiler(copy.deepcopy(model)), batches)
        for name, compiler in compilers.items()
    }
    expected = make_step(copy.deepcopy(model), batches)()
    # In bf16, eager mode's own gradients are about this far from those in f32.
    tolerance = 0.1 if isinstance(model, networks.HalfSage) else 2e-2
    check = (
        (lambda _: None) if is_deep else partial(verify, expected, tolerance=tolerance)
    )
    sides = {name: bench.peer(step, check) for name, step in steps.items()}
    row = table.rows[case] = bench.make_row(bench.alternate(sides))
    our_bytes = measure_peak(steps[OURS]) + devices[False].open().peak_bytes
    row["vs eager, memory"] = Figure(measure_peak(steps["eager"]) / our_bytes)


def run(bench: Bench) -> None:
    if bench.against or bench.as_it_comes:
        return
    sys.path.insert(0, str(bench.build / "python"))
    os.environ["SPARSEGRAD_CACHE_DIR"] = str(bench.scratch / "cache")

    def add(table: Table, case: str, depth: int = DEPTH, scale: int = 1) -> None:
        if bench.wants(table, case):
            make_model, make_batches = MODELS[case.split(": ")[0]]
            torch.manual_seed(0)
            model, batches = make_model(depth), make_batches(scale)
            compare(bench, table, case, model, batches, is_deep=depth > DEPTH)

    # Without the instructions, PyTorch emulates bf16 very slowly.
    has_bf16 = torch.cpu._is_avx512_bf16_supported()
    names = [name for name in MODELS if has_bf16 or "bf16" not in name]
    table = bench.add_table("models", "Whole training steps")
    for name in names:
        add(table, name)
    table = bench.add_table("models-scaled", "Deeper models and larger inputs")
    for name in SCALED:
        add(table, f"{name}: 30 layers", depth=30)
        add(table, f"{name}: 10x the edges", scale=10)
    torch.set_num_threads(1)
    table = bench.add_table("models-serial", "Whole training steps on one thread")
    for name in names:
        add(table, name)
