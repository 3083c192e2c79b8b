"""The models of the suite `models`, as people write them, and their inputs."""

from functools import partial
from itertools import pairwise
from typing import Any

import inputs
import numpy as np
import torch
from torch import nn
from torch_geometric import nn as geometric

CLASSES = 10
# A model's arguments, and then the class of each row of its result.
Batch = tuple[torch.Tensor, ...]


def label(rows: int, *arguments: torch.Tensor) -> Batch:
    return *arguments, torch.randint(CLASSES, (rows,))


def make_network(scale: int) -> list[Batch]:
    """One graph of 10,000 nodes and 400,000 edges, with hubs."""
    matrix = inputs.power_law_graph(400_000 * scale)
    edges = torch.from_numpy(np.stack(matrix.tocoo().coords)).long()
    x = torch.randn(matrix.shape[0], 128)
    return [label(len(x), x, edges[:, torch.randperm(matrix.nnz)])]


def make_molecules(scale: int) -> list[Batch]:
    """Eight batches of 256 chains of 10 to 40 atoms."""
    batches, count = [], 256 * scale
    for _ in range(8):
        owners = torch.arange(count).repeat_interleave(torch.randint(10, 41, (count,)))
        first = (owners[:-1] == owners[1:]).nonzero()[:, 0]
        bonds = torch.stack([first, first + 1])
        edges = torch.cat([bonds, bonds.flip(0)], 1)
        atoms, kinds = torch.randint(30, owners.shape), torch.randint(4, edges[0].shape)
        batches.append(label(count, atoms, edges, kinds, owners, torch.empty(count)))
    return batches


def make_mesh(points: int, neighbours: int, scale: int) -> list[Batch]:
    """Points in a cube, each with edges from its nearest."""
    positions = torch.rand(scale, points, 3)
    nearest = [
        torch.cdist(part, part).topk(neighbours, largest=False).indices + k * points
        for k, part in enumerate(positions)
    ]
    targets = torch.arange(scale * points).repeat_interleave(neighbours)
    edges = torch.stack([torch.cat(nearest).flatten(), targets])
    return [label(scale * points, positions.flatten(0, 1), edges)]


def make_clouds(scale: int) -> list[Batch]:
    """Two clouds of 1,024 points."""
    return [label(2 * scale, torch.randn(2 * scale, 1024, 3))]


def make_mlp(*widths: int, norm: bool = False) -> Any:
    layers = [nn.Linear(widths[0], widths[1]), nn.ReLU(), nn.Linear(*widths[1:])]
    return nn.Sequential(*layers, *[nn.LayerNorm(widths[-1])] * norm)


def make_shared_mlp(*widths: int) -> Any:
    """On [batch, channels, points, neighbours]."""
    layers: list[Any] = []
    for before, after in pairwise(widths):
        convolution = nn.Conv2d(before, after, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(after), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers)


def find_neighbours(centres: Any, points: Any, count: int) -> Any:
    closeness = 2 * centres @ points.mT - points.square().sum(2)[:, None]
    return closeness.topk(count).indices


def pick_rows(rows: Any, indices: Any) -> Any:
    return rows[torch.arange(len(rows)).view(-1, 1, 1), indices]


class Perceptron(nn.Module):
    """It ignores the graph, and so shows what dense products alone gain."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.layers = geometric.MLP([128] * depth + [CLASSES], norm=None)

    def forward(self, x: Any, edges: Any) -> Any:
        return self.layers(x)


class HalfSage(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.layers = geometric.GraphSAGE(128, 128, depth, CLASSES)

    def forward(self, x: Any, edges: Any) -> Any:
        with torch.autocast("cpu", torch.bfloat16):
            return self.layers(x, edges).float()


class Molecules(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.atoms, self.bonds = nn.Embedding(30, 128), nn.Embedding(4, 128)
        self.layers = nn.ModuleList(
            geometric.GINEConv(make_mlp(128, 128, 128)) for _ in range(depth)
        )
        self.head = nn.Linear(128, CLASSES)

    def forward(
        self, atoms: Any, edges: Any, kinds: Any, owners: Any, molecules: Any
    ) -> Any:
        x, bonds = self.atoms(atoms), self.bonds(kinds)
        for layer in self.layers:
            x = layer(x, edges, bonds).relu()
        return self.head(geometric.global_mean_pool(x, owners, len(molecules)))


class MeshGraphNet(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        make = partial(make_mlp, norm=True)
        self.nodes, self.edges = make(3, 64, 64), make(3, 64, 64)
        self.messages = nn.ModuleList(make(192, 64, 64) for _ in range(depth))
        self.updates = nn.ModuleList(make(128, 64, 64) for _ in range(depth))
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


class Dgcnn(nn.Module):
    """Each layer finds the 20 nearest neighbours of each point's features."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        widths = [3] + [64] * depth
        self.layers = nn.ModuleList(
            make_shared_mlp(2 * before, after) for before, after in pairwise(widths)
        )
        self.head = nn.Linear(64, CLASSES)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            others = pick_rows(x, find_neighbours(x, x, 20))
            centres = x.unsqueeze(2).expand_as(others)
            pairs = torch.cat([others - centres, centres], 3).permute(0, 3, 1, 2)
            x = layer(pairs).max(3).values.mT
        return self.head(x.mean(1))


class PointNet2(nn.Module):
    """Each level groups 32 neighbours around the first of its points, since those are
    in random order."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        widths = [0] + [128] * (depth - 1)
        self.levels = nn.ModuleList(
            make_shared_mlp(before + 3, 64, 64, after)
            for before, after in pairwise(widths)
        )
        self.head = nn.Linear(128, CLASSES)

    def forward(self, points: Any) -> Any:
        x = None
        for level in self.levels:
            centres = points[:, : 512 if x is None else 256]
            near = find_neighbours(centres, points, 32)
            grouped = pick_rows(points, near) - centres.unsqueeze(2)
            if x is not None:
                grouped = torch.cat([grouped, pick_rows(x, near)], 3)
            points, x = centres, level(grouped.permute(0, 3, 1, 2)).max(3).values.mT
        assert x is not None
        return self.head(x.amax(1))


def make_pna(depth: int) -> Any:
    return geometric.PNA(
        3,
        64,
        depth,
        CLASSES,
        aggregators=["mean", "min", "max", "std"],
        scalers=["identity", "amplification", "attenuation"],
        deg=torch.tensor([0] * 16 + [1]),
    )
