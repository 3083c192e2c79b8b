"""Trains MeshGraphNet on one mesh, which is divided among the processes of `torchrun`.

It learns where heat has gone after a few steps of diffusion along the edges. Run again,
with any number of processes, it goes on from its checkpoint.
"""

import argparse
import os
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import sparsegrad.distributed
import sparsegrad.torch
import torch
import torch.distributed as dist
from sparsegrad.distributed import Part
from torch import Tensor, nn


def make_mlp(inputs: int, width: int) -> nn.Module:
    layers = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width)
    return nn.Sequential(*layers, nn.LayerNorm(width))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.message = make_mlp(3 * width, width)
        self.update = make_mlp(2 * width, width)

    def send(self, x: Tensor, e: Tensor, edges: Tensor) -> Tensor:
        return e + self.message(torch.cat([e, x[edges[0]], x[edges[1]]], 1))

    def forward(
        self, x: Tensor, inner: Tensor, outer: Tensor, part: Part
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`inner` has the features of the interior edges, and `outer` of the rest."""
        interior = part.edge_index[:, : part.num_interior]
        boundary = part.edge_index[:, part.num_interior :]
        halo = part.start_exchange(x)
        inner = self.send(x, inner, interior)
        total = torch.zeros_like(x).index_add(0, interior[1], inner)
        outer = self.send(halo.wait(), outer, boundary)
        total = total.index_add(0, boundary[1], outer)
        return x + self.update(torch.cat([x, total], 1)), inner, outer


class MeshGraphNet(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.nodes, self.edges = make_mlp(1, width), make_mlp(4, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.head = nn.Linear(width, 1)

    def forward(self, heat: Tensor, geometry: Tensor, part: Part) -> Tensor:
        x = self.nodes(heat)
        inner = self.edges(geometry[: part.num_interior])
        outer = self.edges(geometry[part.num_interior :])
        for block in self.blocks:
            x, inner, outer = block(x, inner, outer, part)
        return self.head(x)


def make_torus(side: int) -> tuple[Tensor, Tensor]:
    """The vertices and the triangles."""
    grid = torch.arange(side * side).view(side, side)
    u, v = (2 * torch.pi / side * k.flatten() for k in (grid // side, grid % side))
    radius = 2 + v.cos()
    vertices = torch.stack([radius * u.cos(), radius * u.sin(), v.sin()], 1)
    across = grid.roll((1, 1), (0, 1))
    faces = [torch.stack([grid, grid.roll(1, dim), across], 2) for dim in (0, 1)]
    return vertices, torch.cat(faces).view(-1, 3)


def list_edges(faces: Tensor, count: int) -> Tensor:
    """Both directions of each side, once, sorted by target."""
    a, b = faces.flatten(), faces.roll(1, 1).flatten()
    keys = torch.cat([a * count + b, b * count + a]).unique()
    return torch.stack([keys % count, keys // count])


def measure_edges(positions: Tensor, part: Part) -> Tensor:
    """Each edge's vector and length, in units of the whole mesh's mean length."""
    source, target = part.edge_index
    vectors = part.exchange(positions)[source] - positions[target]
    lengths = vectors.norm(dim=1, keepdim=True)
    return torch.cat([vectors, lengths], 1) / part.mean(lengths)


def diffuse(heat: Tensor, lengths: Tensor, part: Part) -> Tensor:
    source, target = part.edge_index
    weights = (-lengths).exp()
    totals = 1 + part.in_degree(weights)
    for _ in range(2):
        heat = heat.index_add(0, target, weights * part.exchange(heat)[source]) / totals
    return heat


def read_checkpoint(path: Path) -> Any:
    """Only the first process's machine needs the file."""
    found = [None]
    if dist.get_rank() == 0 and path.exists():
        found[0] = torch.load(path)
    dist.broadcast_object_list(found)
    return found[0]


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """A process that dies meanwhile leaves the last checkpoint whole."""
    draft = path.with_name(f"{path.name}.tmp")
    with draft.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def train(options: argparse.Namespace) -> None:
    if options.mesh:
        arrays = np.load(options.mesh)
        vertices = torch.from_numpy(arrays["vertices"]).float()
        faces = torch.from_numpy(arrays["faces"]).long()
    else:
        vertices, faces = make_torus(options.side)
    count, is_first = len(vertices), dist.get_rank() == 0
    part = sparsegrad.distributed.partition(list_edges(faces, count), count)
    geometry = measure_edges(vertices[part.nodes], part)
    if is_first:
        print(part.report, flush=True)

    torch.manual_seed(0)
    network = MeshGraphNet(options.width, options.depth)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.003)
    done = 0
    if state := read_checkpoint(options.checkpoint):
        network.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
        if is_first:
            print(f"resuming after step {done}", flush=True)
    model = nn.parallel.DistributedDataParallel(
        network if options.eager else sparsegrad.torch.compile(network, fullgraph=True)
    )

    for step in range(done + 1, options.steps + 1):
        # A node's heat does not depend on which process owns it.
        generator = torch.Generator().manual_seed(step)
        heat = torch.randn(count, 1, generator=generator)[part.nodes]
        expected = diffuse(heat, geometry[:, 3:], part)
        optimizer.zero_grad()
        loss = part.mean((model(heat, geometry, part) - expected).square())
        loss.backward()
        optimizer.step()
        if is_first and (step % options.every == 0 or step == options.steps):
            state = {"model": network.state_dict(), "optimizer": optimizer.state_dict()}
            write_checkpoint(options.checkpoint, state | {"step": step})
            print(f"step {step}: loss {loss.item():.6f}", flush=True)


def parse_arguments(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mesh", type=Path, help="a .npz with vertices and faces; by default a torus")
    add("--side", type=int, default=64, help="the torus has side x side vertices")
    add("--width", type=int, default=32)
    add("--depth", type=int, default=2)
    add("--steps", type=int, default=100)
    add("--checkpoint", type=Path, default=Path("mesh-checkpoint.pt"))
    add("--every", type=int, default=20, help="steps between checkpoints")
    add("--timeout", type=float, default=300, help="seconds to wait for a process")
    add("--eager", action="store_true", help="do not compile the model")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    options = parse_arguments()
    dist.init_process_group("gloo", timeout=timedelta(seconds=options.timeout))
    train(options)
    dist.destroy_process_group()
