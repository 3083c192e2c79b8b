"""Times the layers of programs/edges.mlir on a GPU, beside PyTorch Geometric.

Prints a line of JSON for each layer; `make gpu-check` makes a table of them. A time
is of the forward and the backward pass. Fails if the two sides' results disagree.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sparsegrad
import torch
from torch import Tensor
from torch.utils.benchmark import Timer

BENCH = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(BENCH))
from peers import edges as layers  # noqa: E402

EDGES_A_NODE = 16


def compare(name: str, ours: Callable[..., Tensor], nodes: int, device: str) -> None:
    edges = EDGES_A_NODE * nodes
    # A few nodes have most of the edges, at either end.
    ends = [
        torch.randperm(nodes, device=device)[
            (torch.rand(edges, device=device, dtype=torch.float64) ** 2 * nodes).long()
        ]
        for _ in range(2)
    ]
    cotangent, *leaves = (
        torch.rand(shape, device=device).sub(0.5).requires_grad_()
        for shape in layers.list_shapes(name, nodes, edges)
    )

    def step(layer: Callable[..., Tensor], dtype: Any = torch.float32) -> list[Tensor]:
        inputs = [leaf.to(dtype) for leaf in leaves]
        y = layer(*ends, *inputs)
        seed = cotangent.detach().to(dtype)
        return [y.detach(), *torch.autograd.grad(y, inputs, seed)]

    sides = {"ms": ours, "pyg_ms": getattr(layers, name)}
    # By the norm, and against f64: rounding may move a maximum, and its gradient, to
    # another edge.
    exact = step(sides["pyg_ms"], torch.float64)
    for found, expected in zip(step(ours), exact, strict=True):
        if not (found - expected).norm() <= 5e-3 * expected.norm():
            sys.exit(f"error: {name} differs from PyTorch Geometric's")
    timers = {
        key: Timer("step(layer)", globals={"step": step, "layer": layer})
        for key, layer in sides.items()
    }
    times = {
        key: 1000 * timer.blocked_autorange().median for key, timer in timers.items()
    }
    print(json.dumps({"name": name, "edges": edges, **times}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200_000)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    torch.manual_seed(0)
    module = sparsegrad.compile(BENCH / "programs/edges.mlir", device=options.device)
    for name in layers.SHAPES:
        compare(name, module[name], options.nodes, options.device)


if __name__ == "__main__":
    main()
