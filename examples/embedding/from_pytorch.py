"""Trains a PyTorch model with two compiled graph layers on a generated graph.

    python from_pytorch.py
    torchrun --nproc-per-node 2 from_pytorch.py

Under torchrun, DistributedDataParallel averages the gradients of processes that
each learn from their own share of the nodes.
"""

import argparse
import os
from pathlib import Path

import sparsegrad
import torch
import torch.distributed as dist
from torch import nn

NODES, FEATURES, CLASSES = 1200, 16, 4


class GraphLayer(nn.Module):
    compiled = sparsegrad.compile(Path(__file__).with_name("layer.mlir"))

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) / inputs**0.5)

    def forward(self, graph: sparsegrad.Sparse, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.compiled.layer(graph, x, self.weight)
        return y


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = GraphLayer(FEATURES, 32), GraphLayer(32, 32)
        self.head = nn.Linear(32, CLASSES)

    def forward(self, graph: sparsegrad.Sparse, x: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.head(self.second(graph, self.first(graph, x)))
        return scores


def make_problem(
    degree: int = 8,
) -> tuple[sparsegrad.Sparse, torch.Tensor, torch.Tensor]:
    """Each node has noisy features, and neighbours of its own class."""
    labels = torch.arange(NODES) % CLASSES
    rows = torch.arange(NODES).repeat(degree)
    columns = (rows + CLASSES * torch.randint(NODES, rows.shape)) % NODES
    # The graph is checked, sorted and planned here, once for all calls.
    pattern = sparsegrad.Pattern.from_indices(
        torch.stack([rows, columns]), (NODES, NODES)
    )
    x = torch.randn(CLASSES, FEATURES)[labels] + 3 * torch.randn(NODES, FEATURES)
    return pattern.with_values(torch.full(rows.shape, 1 / degree)), x, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--save-gradients", type=Path, help="those of the last step")
    args = parser.parse_args()

    torch.manual_seed(0)
    graph, x, labels = make_problem()
    model: nn.Module = Network()
    rank, processes = 0, 1
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        rank, processes = dist.get_rank(), dist.get_world_size()
        model = nn.parallel.DistributedDataParallel(model)
    share = torch.arange(NODES).tensor_split(processes)[rank]

    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(args.steps):
        optimizer.zero_grad()
        scores = model(graph, x)
        torch.autograd.backward(
            nn.functional.cross_entropy(scores[share], labels[share])
        )
        optimizer.step()

    if rank == 0:
        print(f"accuracy: {(scores.argmax(1) == labels).float().mean():.3f}")
        if args.save_gradients:
            torch.save([p.grad for p in model.parameters()], args.save_gradients)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
