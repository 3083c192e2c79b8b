"""Gradients that a model takes itself, such as forces, which become `sgrad.vjp`.

Dynamo puts `take_gradients` in its graph for `torch.autograd.grad`. Traced to ATen ops,
that is one op of ours, and PyTorch's backward pass never runs. Where the way from the
inputs to the outputs is not all in one compiled function, the node runs as it stands.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from .._bridge import private
from .._bridge.private import pytree
from .._values import Value
from ._table import Context, rule

Tensors = Sequence[torch.Tensor]
Cotangents = Sequence[torch.Tensor | None]
# A node of autograd's graph, and the position of one of its forward results.
Edge = tuple[Any, int]

torch.library.define(
    "sparsegrad::gradients",
    "(Tensor[] outputs, Tensor[] cotangents, Tensor[] inputs) -> Tensor[]",
)
GRADIENTS = torch.ops.sparsegrad.gradients.default


def _describe_gradients(
    outputs: Tensors, cotangents: Tensors, inputs: Tensors
) -> list[torch.Tensor]:
    return [x.new_empty(x.shape) for x in inputs]


torch.library.register_fake(GRADIENTS, _describe_gradients)


@rule(GRADIENTS)
def _build_gradients(
    b: Context, outputs: list[Value], cotangents: list[Value], inputs: list[Value]
) -> list[Value]:
    seeds = [g.to(y.element) for g, y in zip(cotangents, outputs, strict=True)]
    return b.gradients(outputs, seeds, inputs)


def list_differentiated(graph: fx.Graph) -> set[fx.Node]:
    """The nodes of a graph of ATen ops whose gradients it takes."""
    calls = graph.find_nodes(op="call_function", target=GRADIENTS)
    return {node for call in calls for node in call.args[2]}


def get_edge(x: torch.Tensor) -> Edge:
    # Finding a leaf's node takes a view of it, which belongs in no trace.
    return (x.grad_fn, x.output_nr) if x.grad_fn else (id(x), 0)


def _list_next_edges(node: Any) -> list[Edge]:
    return [
        (id(source.variable), 0) if hasattr(source, "variable") else (source, position)
        for source, position in getattr(node, "next_functions", ())
        if source
    ]


def list_edges(outputs: Tensors) -> set[Edge]:
    """Those of `outputs`, and of all tensors that their gradients reach."""
    edges: set[Edge] = set()
    pending = [get_edge(y) for y in outputs if y.requires_grad]
    while pending:
        if (edge := pending.pop()) not in edges:
            edges.add(edge)
            pending += _list_next_edges(edge[0])
    return edges


def list_nodes_between(outputs: Tensors, inputs: Tensors) -> list[Any]:
    """The nodes that autograd would run."""
    users: dict[Any, list[Any]] = {}
    for node in {node for node, _ in list_edges(outputs)}:
        for edge in _list_next_edges(node):
            users.setdefault(edge, []).append(node)
            users.setdefault(edge[0], []).append(node)
    found: dict[Any, None] = {}
    pending = [node for x in inputs for node in users.get(get_edge(x), ())]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += users.get(node, ())
    return list(found)


class _Depend(torch.autograd.Function):
    """Tells autograd what the tensors that `make` gives are computed from."""

    @staticmethod
    def forward(ctx: Any, make: Callable[[], Tensors], *sources: torch.Tensor) -> Any:
        ctx.save_for_backward(*sources)
        return tuple(make())


def trace_gradients(
    outputs: Tensors,
    cotangents: Cotangents,
    inputs: Tensors,
    creates_graph: bool,
    saved: Tensors,
) -> Tensors:
    """For fake tensors. The gradients depend on the cotangents, and on `saved`."""
    pairs = zip(outputs, cotangents, strict=True)
    seeds = [y.new_ones(y.shape) if g is None else g for y, g in pairs]

    def make() -> Tensors:
        return GRADIENTS(outputs, seeds, inputs)  # type: ignore[no-any-return]

    sources = [x for x in (*seeds, *saved) if creates_graph and x.requires_grad]
    if not sources:
        with torch.no_grad():
            return tuple(gradient.detach() for gradient in make())
    with torch.enable_grad():
        return _Depend.apply(make, *sources)  # type: ignore[no-any-return]


def take_gradients(
    outputs: Tensors,
    cotangents: Cotangents,
    inputs: Tensors,
    creates_graph: bool,
    retains_graph: bool,
) -> Tensors:
    if isinstance(outputs[0], private.FakeTensor):
        return trace_gradients(outputs, cotangents, inputs, creates_graph, outputs)
    return torch.autograd.grad(  # type: ignore[no-any-return]
        outputs,
        inputs,
        cotangents,
        retain_graph=retains_graph,
        create_graph=creates_graph,
        materialize_grads=True,
    )


def require_gradient(x: torch.Tensor) -> None:
    x.requires_grad_()


# ---------------------------------------------------------------------------------
# torch.func.grad
# ---------------------------------------------------------------------------------


def depends_on_others(x: torch.Tensor, leaves: Tensors) -> bool:
    """Whether its gradient reaches anything but `leaves`. Dynamo calls it at once."""
    ends = {edge for edge in list_edges([x]) if not _list_next_edges(edge[0])}
    return bool(ends.difference(map(get_edge, leaves)))


def grad_and_value(
    function: Callable[..., Any],
    argnums: int | tuple[int, ...],
    has_aux: bool,
    args: tuple[Any, ...],
    named: dict[str, Any],
) -> Any:
    """What Dynamo traces for `torch.func.grad`, outside any other transform."""
    records, leaves, passed = torch.is_grad_enabled(), [], list(args)

    def watch(x: torch.Tensor) -> torch.Tensor:
        if records and x.requires_grad:
            return x.clone()
        leaves.append(x.detach().requires_grad_())
        return leaves[-1]

    def release(x: torch.Tensor) -> torch.Tensor:
        return x if records and depends_on_others(x, leaves) else x.detach()

    with torch.enable_grad():
        for k in (argnums,) if isinstance(argnums, int) else argnums:
            passed[k] = pytree.tree_map(watch, args[k])
        result = function(*passed, **named)
        value = result[0] if has_aux else result
        # Dynamo leaves any mistake to the original, which has the words for it.
        if value.ndim or (has_aux and len(result) != 2):
            private.dynamo.graph_break()
        inputs, structure = pytree.tree_flatten(
            passed[argnums]
            if isinstance(argnums, int)
            else tuple(passed[k] for k in argnums)
        )
        found = torch.autograd.grad(
            value, inputs, create_graph=True, materialize_grads=True
        )
    gradients = pytree.tree_unflatten(list(found), structure)
    return pytree.tree_map(release, (gradients, result))
