"""Random message-passing models under the backend, against eager mode in f64.

SGRAD_FIRST is the first seed, and SGRAD_PROGRAMS the number of models.
"""

import os
import warnings

import pytest
import sparsegrad.torch
import torch
from random_models import Model, Reverse
from torch.utils.checkpoint import checkpoint

FIRST = int(os.environ.get("SGRAD_FIRST", 0))
COUNT = int(os.environ.get("SGRAD_PROGRAMS", 24))

# The numbers of nodes and edges.
GRAPHS = {
    "repeats": (9, 203),
    "hub": (61, 1103),
    "thin": (131, 37),
    "sorted": (43, 307),
}
TINY_GRAPHS = {"no edge": (7, 0), "one edge": (7, 1), "one node": (1, 11)}


def make_inputs(model, graph):
    """The floats are f32, so that each precision starts from the same numbers."""
    nodes, count = (GRAPHS | TINY_GRAPHS)[graph]
    edges = torch.randint(nodes, (2, count))
    if graph == "hub":
        edges[torch.rand(2, count) < 0.5] = 3
    if graph == "sorted":
        edges = edges[:, edges[1].argsort()]
    floats = [
        torch.randn(nodes, model.node_width),
        torch.randn(nodes, 3) + 1e4,
        torch.randn(count, model.edge_width),
        *(torch.randn(shape) / shape[-1] ** 0.5 for shape in model.weight_shapes),
    ]
    return floats, edges


def observe(function, floats, edges, dtype, order):
    """What a user can see, by name. A gradient may be None."""
    x, pos, attr = (t.to(dtype, copy=True).requires_grad_() for t in floats[:3])
    weights = [torch.nn.Parameter(t.to(dtype, copy=True)) for t in floats[3:]]
    state = torch.ones(len(x), dtype=dtype)
    for t in x, pos, attr:
        torch._dynamo.mark_static(t, 1)
    weighted = edges, edges.sum(0).cos().float().to(dtype), (len(x), len(x))
    adj = torch.sparse_coo_tensor(*weighted, check_invariants=True).to_sparse_csr()
    results = function(x, pos, attr, edges, adj, state, weights)
    seen = {f"result {k}": y for k, y in enumerate(results)} | {"state": state}
    # A third result is not part of the loss.
    waves = [torch.arange(y.numel()).view(y.shape).sin().to(dtype) for y in results[:2]]
    loss = sum((y * wave).sum() for y, wave in zip(results, waves, strict=False))
    sources = {"x": x, "pos": pos, "attr": attr}
    sources |= {f"w[{k}]": w for k, w in enumerate(weights)}
    sources |= {name: y for name, y in seen.items() if y.requires_grad}
    first = torch.autograd.grad(
        loss, list(sources.values()), allow_unused=True, create_graph=order > 1
    )
    seen |= {f"gradient of {name}": g for name, g in zip(sources, first, strict=True)}
    if order > 1:
        penalty = sum(g.sin().sum() for g in first[:2] if g is not None) + 0 * x.sum()
        second = torch.autograd.grad(
            penalty, [x, pos, *weights], materialize_grads=True
        )
        seen |= {f"second derivative {k}": g for k, g in enumerate(second)}
    return {name: y if y is None else y.detach().double() for name, y in seen.items()}


def measure(found, exact):
    """Each error, in terms of the exact norm."""
    assert {name: y is None or y.shape for name, y in found.items()} == {
        name: y is None or y.shape for name, y in exact.items()
    }
    return {
        name: float(((found[name] - y).norm() / (y.norm() + 1)).nan_to_num(torch.inf))
        for name, y in exact.items()
        if y is not None
    }


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_model(seed):
    model = Model(seed)
    scope = {"F": torch.nn.functional, "Reverse": Reverse, "checkpoint": checkpoint}
    exec(model.source, scope := scope | {"torch": torch})
    eager, rng = scope["model"], model.rng
    dtype = rng.choice([torch.float32, torch.float64])
    order = 2 if rng.random() < 0.3 and model.is_smooth else 1
    is_symbolic = rng.random() < 0.6
    graphs = list(GRAPHS) if is_symbolic else [rng.choice(list(GRAPHS))]
    if rng.random() < 0.25:
        graphs = [rng.choice(list(TINY_GRAPHS))]
    if graphs[0] in TINY_GRAPHS and "embedding" in model.source:
        # PyTorch itself cannot take the second derivative of an empty lookup.
        order = 1
    print(model.source, dtype, f"{order=} {is_symbolic=}")

    torch.compiler.reset()
    torch.manual_seed(seed)
    compiled = sparsegrad.torch.compile(
        eager,
        fullgraph=model.is_whole,
        dynamic=is_symbolic,
        options={"fallback": not model.is_whole},
    )
    epsilon = torch.finfo(dtype).eps
    for graph in graphs:
        floats, edges = make_inputs(model, graph)
        exact = observe(eager, floats, edges, torch.float64, order)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "SparseGrad")
            errors = measure(observe(compiled, floats, edges, dtype, order), exact)
        usual = measure(observe(eager, floats, edges, dtype, order), exact)
        excess = {n: e for n, e in errors.items() if e > 10 * usual[n] + 100 * epsilon}
        # Near a kink or a tie, rounding alone moves a result as far. The coordinates
        # stay, since their differences are exact.
        for _ in range(8 if excess else 0):
            moved = [
                t.double()
                * (1 + (k != 1) * 2 * epsilon * torch.randn(t.shape).double())
                for k, t in enumerate(floats)
            ]
            drift = measure(observe(eager, moved, edges, torch.float64, order), exact)
            excess = {n: e for n, e in excess.items() if e > 10 * drift[n]}
        assert not excess, f"on the graph '{graph}'"
