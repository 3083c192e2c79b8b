"""Whole training steps of PyTorch models: forward, loss, backward and Adam."""

import copy
import os
import sys
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import inputs
import numpy as np
import torch
from harness import Bench
from tables import OURS
from torch import nn
from torch_geometric import nn as geometric

from suites.pyg import verify

CLASSES = 10
# A model's arguments, and then the class of each row of its result.
Batch = tuple[torch.Tensor, ...]


def label(rows: int, *arguments: torch.Tensor) -> Batch:
    return *arguments, torch.randint(CLASSES, (rows,))


def make_network() -> list[Batch]:
    """One graph of 10,000 nodes and 400,000 edges, with hubs."""
    matrix = inputs.power_law_graph(400_000)
    edges = torch.from_numpy(np.stack(matrix.tocoo().coords)).long()
    x = torch.randn(matrix.shape[0], 128)
    return [label(len(x), x, edges[:, torch.randperm(matrix.nnz)])]


def make_molecules() -> list[Batch]:
    """Eight batches of 256 chains of 10 to 40 atoms."""
    batches = []
    for _ in range(8):
        owners = torch.arange(256).repeat_interleave(torch.randint(10, 41, (256,)))
        first = (owners[:-1] == owners[1:]).nonzero()[:, 0]
        bonds = torch.stack([first, first + 1])
        edges = torch.cat([bonds, bonds.flip(0)], 1)
        atoms, kinds = torch.randint(30, owners.shape), torch.randint(4, edges[0].shape)
        batches.append(label(256, atoms, edges, kinds, owners))
    return batches


def make_cloud(points: int, neighbours: int) -> list[Batch]:
    """Points in a cube, each with edges from its nearest."""
    positions = torch.rand(points, 3)
    nearest = torch.cdist(positions, positions).topk(neighbours, largest=False).indices
    targets = torch.arange(points).repeat_interleave(neighbours)
    return [label(points, positions, torch.stack([nearest.flatten(), targets]))]


def make_mlp(*widths: int, norm: bool = False) -> Any:
    layers = [nn.Linear(widths[0], widths[1]), nn.ReLU(), nn.Linear(*widths[1:])]
    return nn.Sequential(*layers, *[nn.LayerNorm(widths[-1])] * norm)


class Perceptron(nn.Module):
    """It ignores the graph, and so shows what dense products alone gain."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = geometric.MLP([128, 128, 128, CLASSES], norm=None)

    def forward(self, x: Any, edges: Any) -> Any:
        return self.layers(x)


class Molecules(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.atoms, self.bonds = nn.Embedding(30, 128), nn.Embedding(4, 128)
        self.layers = nn.ModuleList(
            geometric.GINEConv(make_mlp(128, 128, 128)) for _ in range(3)
        )
        self.head = nn.Linear(128, CLASSES)

    def forward(self, atoms: Any, edges: Any, kinds: Any, owners: Any) -> Any:
        x, bonds = self.atoms(atoms), self.bonds(kinds)
        for layer in self.layers:
            x = layer(x, edges, bonds).relu()
        return self.head(geometric.global_mean_pool(x, owners, 256))


class MeshGraphNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        make = partial(make_mlp, norm=True)
        self.nodes, self.edges = make(3, 64, 64), make(3, 64, 64)
        self.messages = nn.ModuleList(make(192, 64, 64) for _ in range(3))
        self.updates = nn.ModuleList(make(128, 64, 64) for _ in range(3))
        self.head = nn.Linear(64, CLASSES)

    def forward(self, positions: Any, edges: Any) -> Any:
        source, target = edges
        x, e = self.nodes(positions), self.edges(positions[source] - positions[target])
        for message, update in zip(self.messages, self.updates, strict=True):
            e = e + message(torch.cat([e, x[source], x[target]], 1))
            x = x + update(
                torch.cat([x, torch.zeros_like(x).index_add(0, target, e)], 1)
            )
        return self.head(x)


class Whole(nn.Module):
    """Where Inductor's graph breaks, Dynamo gives up a `forward` for all backends."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *arguments: Any) -> Any:
        return self.model(*arguments)


MODELS: dict[str, tuple[Callable[[], Any], Callable[[], list[Batch]]]] = {
    "GCN": (lambda: geometric.GCN(128, 128, 3, CLASSES), make_network),
    "GraphSAGE": (lambda: geometric.GraphSAGE(128, 128, 3, CLASSES), make_network),
    "GAT": (lambda: geometric.GAT(128, 64, 2, CLASSES, heads=4), make_network),
    "GINE on molecules": (Molecules, make_molecules),
    "MeshGraphNet": (MeshGraphNet, partial(make_cloud, 5000, 6)),
    "EdgeCNN on points": (
        lambda: geometric.EdgeCNN(3, 64, 3, CLASSES),
        partial(make_cloud, 4096, 16),
    ),
    "an MLP, with no graph": (Perceptron, make_network),
}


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


def run(bench: Bench) -> None:
    if bench.against or bench.as_it_comes:
        return
    sys.path.insert(0, str(bench.build / "python"))
    os.environ["SPARSEGRAD_CACHE_DIR"] = str(bench.scratch / "cache")
    import sparsegrad.torch

    table = bench.add_table("models", "Whole training steps")
    for case, (make_model, make_batches) in MODELS.items():
        if not bench.wants(table, case):
            continue
        torch.compiler.reset()
        torch.manual_seed(0)
        model, batches = make_model(), make_batches()
        compilers: dict[str, Callable[[Any], Any]] = {
            OURS: lambda model: sparsegrad.torch.compile(Whole(model)),
            "eager": lambda model: model,
            # With `fullgraph`, that of PyTorch 2.10 fails on the self loops.
            "Inductor": partial(torch.compile, dynamic=len(batches) > 1),
        }
        check = partial(verify, make_step(copy.deepcopy(model), batches)())
        sides = {
            name: bench.peer(make_step(compiler(copy.deepcopy(model)), batches), check)
            for name, compiler in compilers.items()
        }
        table.rows[case] = bench.make_row(bench.alternate(sides))
