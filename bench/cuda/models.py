"""Times training steps of PyG's models under SparseGrad, eager mode and Inductor.

Prints a line of JSON for each model; `make gpu-check` makes a table of them. A step
has the loss, the gradients and Adam's update. Fails if the sides' gradients disagree.
"""

import argparse
import copy
import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from torch.utils.benchmark import Timer
from torch_geometric import nn

WIDTH, CLASSES, EDGES_A_NODE = 64, 16, 16
MODELS: dict[str, Callable[..., Any]] = {
    "GCN": nn.GCN,
    "SAGE": nn.GraphSAGE,
    "GIN": nn.GIN,
    "GAT": partial(nn.GAT, heads=4),
}
BACKENDS = {"eager_ms": None, "ms": "sparsegrad", "inductor_ms": "inductor"}


def make_step(model: Any, backend: str | None, nodes: int) -> Callable[[], Any]:
    """The step gives its gradients. Each side gets the same graph."""
    torch.manual_seed(0)
    x, labels = torch.randn(nodes, WIDTH), torch.randint(CLASSES, (nodes,))
    # A few nodes have most of the edges, at either end.
    skewed = torch.rand(2, EDGES_A_NODE * nodes, dtype=torch.float64) ** 2
    edges = torch.stack([torch.randperm(nodes)[(s * nodes).long()] for s in skewed])
    device = next(model.parameters()).device
    x, labels, edges = (tensor.to(device) for tensor in (x, labels, edges))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    forward = (
        torch.compile(model, backend=backend, fullgraph=True) if backend else model
    )

    def step() -> Any:
        optimizer.zero_grad()
        cross_entropy(forward(x, edges), labels).backward()
        optimizer.step()
        return [parameter.grad for parameter in model.parameters()]

    return step


def compare(name: str, nodes: int, device: str) -> None:
    torch.compiler.reset()
    model = MODELS[name](WIDTH, WIDTH, num_layers=2, out_channels=CLASSES).to(device)
    steps = {
        side: make_step(copy.deepcopy(model), backend, nodes)
        for side, backend in BACKENDS.items()
    }
    gradients = {
        side: torch.nn.utils.parameters_to_vector(step())
        for side, step in steps.items()
    }
    expected = gradients["eager_ms"]
    for side, found in gradients.items():
        if not (found - expected).norm() <= 5e-3 * expected.norm():
            sys.exit(f"error: {name} under {BACKENDS[side]} differs from eager mode")
    # The timer waits for the GPU.
    times = {
        side: 1000 * Timer("step()", globals={"step": step}).blocked_autorange().median
        for side, step in steps.items()
    }
    print(
        json.dumps({"name": name, "edges": EDGES_A_NODE * nodes, **times}), flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--nodes", type=int, default=200_000)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    torch.manual_seed(0)
    for name in options.models:
        compare(name, options.nodes, options.device)


if __name__ == "__main__":
    main()
