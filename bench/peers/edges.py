"""The functions of programs/edges.mlir, as PyTorch Geometric's layers compute them."""

from typing import Any

import torch
from torch.nn.functional import leaky_relu
from torch_geometric.utils import scatter, softmax

# The shapes of each layer's result and then of its floating-point arguments.
Shape = tuple[int | str, ...]
X: Shape = ("nodes", 64)
HEADS: Shape = ("nodes", 4, 16)
SHAPES: dict[str, list[Shape]] = {
    "gcn": [X, X],
    "sage_max": [X, X],
    "gine": [X, X, ("edges", 64)],
    "gatv2": [HEADS, HEADS, HEADS, (4, 16)],
    "transformer": [HEADS, HEADS, HEADS, HEADS, ("edges", 4, 16)],
    "res_gated": [X, X, X, X],
    "edge_conv": [X, X, (128, 64), (64,), (64, 64), (64,)],
    "pna": [("nodes", 256), X, (128, 64), (64,)],
}


def list_shapes(layer: str, nodes: int, edges: int) -> list[list[int]]:
    counts: dict[Any, int] = {"nodes": nodes, "edges": edges}
    return [[int(counts.get(size, size)) for size in shape] for shape in SHAPES[layer]]


def _reduce(messages: Any, target: Any, like: Any, kind: str = "sum") -> Any:
    return scatter(messages, target, 0, like.size(0), kind)


def _attend(scores: Any, values: Any, target: Any, like: Any) -> Any:
    weights = softmax(scores, target, num_nodes=like.size(0))
    return _reduce(values * weights.unsqueeze(-1), target, like)


def gcn(source: Any, target: Any, x: Any) -> Any:
    scale = (1 + _reduce(x.new_ones(target.size(0)), target, x)).rsqrt()
    norm = scale[source] * scale[target]
    return _reduce(x.index_select(0, source) * norm.view(-1, 1), target, x)


def sage_max(source: Any, target: Any, x: Any) -> Any:
    return _reduce(x.index_select(0, source), target, x, "max")


def gine(source: Any, target: Any, x: Any, e: Any) -> Any:
    return x + _reduce((x.index_select(0, source) + e).relu(), target, x)


def gatv2(source: Any, target: Any, left: Any, right: Any, a: Any) -> Any:
    x_j = left.index_select(0, source)
    scores = (leaky_relu(right.index_select(0, target) + x_j, 0.2) * a).sum(-1)
    return _attend(scores, x_j, target, right)


def transformer(source: Any, target: Any, q: Any, k: Any, v: Any, e: Any) -> Any:
    scores = (q.index_select(0, target) * (k.index_select(0, source) + e)).sum(-1) / 4
    return _attend(scores, v.index_select(0, source) + e, target, q)


def res_gated(source: Any, target: Any, k: Any, q: Any, v: Any) -> Any:
    gate = (k.index_select(0, target) + q.index_select(0, source)).sigmoid()
    return _reduce(gate * v.index_select(0, source), target, k)


def edge_conv(
    source: Any, target: Any, x: Any, w1: Any, b1: Any, w2: Any, b2: Any
) -> Any:
    x_i, x_j = x.index_select(0, target), x.index_select(0, source)
    hidden = torch.addmm(b1, torch.cat([x_i, x_j - x_i], 1), w1).relu()
    return _reduce(torch.addmm(b2, hidden, w2), target, x, "max")


def pna(source: Any, target: Any, x: Any, w: Any, b: Any) -> Any:
    both = torch.cat([x.index_select(0, target), x.index_select(0, source)], 1)
    m = torch.addmm(b, both, w)
    mean, least, most = (_reduce(m, target, x, k) for k in ("mean", "min", "max"))
    std = ((_reduce(m * m, target, x, "mean") - mean * mean).relu() + 1e-5).sqrt()
    return torch.cat([mean, least, most, std], 1)
