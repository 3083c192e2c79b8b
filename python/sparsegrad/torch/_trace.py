"""From a piece of the captured graph to a forward graph of pure ATen ops."""

import operator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from typing import Any

import torch
from torch import fx

from .._bridge import private
from .._bridge.private import get_storage
from ._autograd import Attach, Recording, Watcher, list_tensors, read_recording
from ._backward_ops import STRIDED, get_decompositions
from ._captured import (
    Obstacles,
    Piece,
    evaluate,
    get_example,
    get_name,
    is_passable,
    keeping_modes,
)
from ._gradients import (
    get_edge,
    list_edges,
    list_nodes_between,
    require_gradient,
    take_gradients,
    trace_gradients,
)
from ._lifetimes import find_unchanging
from ._pointwise import passes_gradient_at_bound


@dataclass
class Trace:
    # Each of its ops has the captured node that it comes from as `meta["origin"]`.
    module: fx.GraphModule
    # The module gives the piece's outputs, and then the new contents of these inputs.
    mutated: list[int]
    # For each output that is one of those inputs, that input.
    returned: dict[int, int]
    recording: Recording


class _Abandoned(Exception):
    """A node could not be traced."""


def _cosine_similarity(
    x1: torch.Tensor, x2: torch.Tensor, dim: int = 1, eps: float = 1e-8
) -> torch.Tensor:
    """ATen raises a small norm to `eps` in place, where autograd does not see it."""
    dtype = torch.result_type(x1, x2)
    units = []
    for x in torch.broadcast_tensors(x1.to(dtype), x2.to(dtype)):
        norm = torch.linalg.vector_norm(x, dim=dim, keepdim=True)
        units.append(x / torch.where(norm < eps, norm - norm.detach() + eps, norm))
    return (units[0] * units[1]).sum(dim)


_SPELLINGS = {
    private.get_data: torch.Tensor.detach,
    torch.cosine_similarity: _cosine_similarity,
}


def _find_fault_of_trace(node: fx.Node) -> str | None:
    """How the ATen ops that PyTorch gives for a call differ from the call."""
    name = get_name(node)
    if name == "unravel_index":
        return "cuts its sizes to 32 bits"
    if name in ("multi_margin_loss", "multilabel_margin_loss"):
        with private.without_modes():
            if passes_gradient_at_bound():
                return "has another gradient on the margin"
    return None


def _unwrap(x: Any) -> Any:
    return x.from_functional() if isinstance(x, private.FunctionalTensor) else x


def _make_fake(example: Any, needs_gradient: bool) -> Any:
    """Dynamo's fake tensors belong to another mode than the one it gives a backend."""
    if not torch.is_tensor(example):
        return example
    x = torch.empty_strided(
        example.shape, example.stride(), dtype=example.dtype, device=example.device
    )
    if needs_gradient:
        return Attach.apply(x, torch.empty((), requires_grad=True))
    private.copy_symbol(example, x)
    return x


def get_order(traced: Any) -> list[int]:
    """A tensor's dimensions, from the outermost in memory to the innermost."""
    if not torch.is_tensor(traced):
        return []
    order = list(range(traced.ndim))
    long = [dim for dim in order if private.estimate(traced.shape[dim]) > 1]
    by_stride = sorted(long, key=lambda dim: -private.estimate(traced.stride(dim)))
    for place, dim in zip(long, by_stride, strict=True):
        order[place] = dim
    return order


class _Replay:
    """Runs a piece on fake tensors, with autograd on wherever eager mode has it."""

    def __init__(self, piece: Piece, obstacles: Obstacles) -> None:
        self._piece, self._obstacles = piece, obstacles
        self._values: dict[fx.Node, Any] = {}
        # What autograd has saved.
        self._packed: list[torch.Tensor] = []
        # The leaves that the piece makes and has not differentiated, by their makers.
        self._idle_leaves: dict[fx.Node, torch.Tensor] = {}
        # For each node between an inner gradient and its inputs, the first such node.
        self._spans: dict[fx.Node, fx.Node] = {}
        self.mutated: list[int] = []
        self.returned: dict[int, int] = {}

    def __call__(self, *arguments: Any) -> list[Any]:
        piece = self._piece
        wrap = private.FunctionalTensor.to_functional
        inputs = [wrap(x) if torch.is_tensor(x) else x for x in arguments]
        starts = {
            x.grad_fn: k for k, x in enumerate(inputs) if getattr(x, "grad_fn", None)
        }
        self._values.update(zip(piece.inputs, inputs, strict=True))
        self._inputs = {id(x): k for k, x in enumerate(inputs)}
        packed = self._packed

        def pack(x: torch.Tensor) -> int:
            packed.append(x)
            return len(packed) - 1

        # These also hide the trace from the user's own hooks, such as a checkpoint's.
        hooks = torch.autograd.graph.saved_tensors_hooks(pack, packed.__getitem__)
        with hooks, Watcher(inputs, self._obstacles) as self._watcher:
            for node in piece.nodes:
                self._run(node)
        self._obstacles.left.update(self._idle_leaves)
        self._cut_at_links()

        torch.set_grad_enabled(False)
        for k, x in enumerate(inputs):
            if torch.is_tensor(x) and get_storage(x) in self._watcher.writers:
                self.mutated.append(k)
        changed = [inputs[k] for k in self.mutated]
        outputs = [self._values[node] for node in piece.outputs]
        self._find_aliases(outputs, changed)
        self.recording = read_recording(inputs, starts, outputs + changed, packed)
        # Several nodes may stand for one tensor, which must stay one.
        distinct = list({id(x): x for x in outputs}.values())
        finished = {id(x): self._finish(x, distinct) for x in distinct}
        results = [finished[id(x)] for x in outputs] + list(map(_unwrap, changed))
        self._mark_origin(piece.nodes[-1])
        return results

    def _run(self, node: fx.Node) -> None:
        watcher, modes = self._watcher, self._piece.captured.modes[node]
        modes.set()
        watcher.node, watcher.records = node, modes.grad
        if get_name(node) == "detach_":
            x = self._values[node.args[0]]
            # The last chance to see that it had a gradient.
            watcher.is_active(x)
            if id(x) in self._inputs:
                self._obstacles.left.add(node)
        if fault := _find_fault_of_trace(node):
            self._obstacles.refuse(node, f"PyTorch's trace of it {fault}")
        try:
            result = self._evaluate(node)
            private.rebind_sizes(private.find_fake_mode().shape_env, node, result)
        except Exception as error:
            cause = str(error).partition("\n")[0]
            self._obstacles.refuse(node, f"tracing its ATen ops failed: {cause}")
            raise _Abandoned from error
        if any(
            x.requires_grad and x.is_leaf and private.get_base(x) is None
            for x in list_tensors(result)
        ):
            self._obstacles.refuse(node, "it makes a leaf of autograd's graph")
        self._values[node] = result
        self._mark_origin(node)

    def _evaluate(self, node: fx.Node) -> Any:
        args, named = fx.map_arg((node.args, node.kwargs), self._values.get)
        if node.target is require_gradient:
            return self._make_leaf(node, *args)
        if node.target is take_gradients:
            return self._differentiate(node, *args)
        is_strided = node.target in STRIDED and self._has_made(args[0])
        if is_strided and (view := STRIDED[node.target](*args, **named)) is not None:
            return view
        if spelling := _SPELLINGS.get(node.target):
            return spelling(*args, **named)
        return evaluate(node, self._values)

    def _has_made(self, x: torch.Tensor) -> bool:
        inputs = list_tensors([self._values[node] for node in self._piece.inputs])
        return get_storage(x) not in map(get_storage, inputs)

    def _make_leaf(self, node: fx.Node, x: torch.Tensor) -> None:
        """PyTorch must make a leaf that anything outside the piece can see."""
        names = [name for name, value in self._values.items() if value is x]
        if id(x) in self._inputs or set(names).intersection(self._piece.outputs):
            self._obstacles.left.add(node)
            if x.requires_grad:
                return
        # The uses so far have no part in its gradient.
        self._idle_leaves[node] = leaf = x.detach().requires_grad_()
        self._values.update(dict.fromkeys(names, leaf))

    def _differentiate(
        self,
        node: fx.Node,
        outputs: list[torch.Tensor],
        cotangents: list[torch.Tensor | None],
        inputs: list[torch.Tensor],
        creates_graph: bool,
        _: bool,
    ) -> Any:
        edges, wanted = list_edges(outputs), set(map(get_edge, inputs))
        piece = self._piece
        given = {
            source: get_edge(x)
            for source in piece.inputs
            if torch.is_tensor(x := self._values[source])
        }
        # An earlier function may have computed one argument from another.
        may_be_linked = any(
            piece.captured.is_used_before(source, piece.nodes[0])
            and any(other is not source and given[other] in edges for other in given)
            for source in given
            if given[source] in wanted
        )
        if may_be_linked or not wanted <= edges:
            reason = "a part of what it differentiates is in another function"
            self._obstacles.refuse(node, reason, "autograd.grad")
        self._idle_leaves = {
            maker: x
            for maker, x in self._idle_leaves.items()
            if get_edge(x) not in wanted
        }
        self._note_span(node, inputs)
        between = list_nodes_between(outputs, inputs)
        saved = [self._packed[k] for n in between for k in private.list_saved(n)]
        self._watcher.records = True
        return trace_gradients(outputs, cotangents, inputs, creates_graph, saved)

    def _mark_origin(self, origin: fx.Node) -> None:
        nodes = reversed(private.get_proxy_mode().tracer.graph.nodes)
        for node in takewhile(lambda node: "origin" not in node.meta, nodes):
            node.meta["origin"] = origin

    def _note_span(self, last: fx.Node, inputs: list[torch.Tensor]) -> None:
        """From the first use of `inputs` to their gradient, a function must not end."""
        nodes = self._piece.nodes[: self._piece.nodes.index(last) + 1]
        first = next(
            node
            for node in nodes
            for source in node.all_input_nodes
            if any(self._values[source] is x for x in inputs)
        )
        start = self._spans.get(first, first)
        self._spans.update(dict.fromkeys(nodes[nodes.index(first) :], start))

    def _is_exposed(self, node: fx.Node) -> bool:
        return self._piece.captured.is_exposed(node) or any(
            user.target is take_gradients and user not in self._spans
            for user in node.users
        )

    def _cut_at_links(self) -> None:
        """A function is one node to autograd. So it must end where it would go on to
        compute with a tensor whose gradient the user can see."""
        piece, writers = self._piece, self._watcher.writers
        exposed = {
            id(x): x
            for node, x in self._values.items()
            if getattr(x, "grad_fn", None) and self._is_exposed(node)
        }
        # The storages of those that the current function has made, and is done with.
        finished: set[int] = set()
        made = set(self._inputs)
        for node, following in zip_longest(piece.nodes, piece.nodes[1:]):
            results = list_tensors(self._values[node])
            read = list_tensors([self._values[n] for n in node.all_input_nodes])
            storages = {get_storage(x) for x in read if x.requires_grad}
            computes = node in writers.values() or any(
                x.requires_grad and get_storage(x) not in storages for x in results
            )
            if computes and piece.captured.modes[node].grad and storages & finished:
                self._obstacles.cuts.add(self._spans.get(node, node))
                finished.clear()
            # It can end after the last gradient of a span.
            can_end = node not in self._spans or following not in self._spans
            for x in exposed.values() if can_end else ():
                is_new = id(x) not in made and any(x is y for y in results)
                writer = writers.get(get_storage(x))
                if (is_new and not (writer and writer > node)) or writer is node:
                    finished.add(get_storage(x))
            made.update(map(id, results))

    def _find_aliases(self, outputs: list[Any], changed: list[torch.Tensor]) -> None:
        """A view of a changed input must be made of the caller's tensor itself."""
        storages = set(map(get_storage, changed))
        for k, x in enumerate(outputs):
            if not torch.is_tensor(x) or get_storage(x) not in storages:
                continue
            if id(x) in self._inputs:
                self.returned[k] = self._inputs[id(x)]
            else:
                maker = next(node for node, y in self._values.items() if y is x)
                self._obstacles.left.add(maker)

    def _finish(self, x: Any, outputs: list[Any]) -> Any:
        if not torch.is_tensor(x) or id(x) in self._inputs:
            return _unwrap(x)
        is_stopped = self._watcher.is_active(x) and x.grad_fn is None
        writer = self._watcher.writers.get(get_storage(x))
        # A change in place keeps the strides, but its pure form need not.
        if writer and get_order(x) != get_order(_unwrap(x)):
            if list(map(get_storage, list_tensors(outputs))).count(get_storage(x)) > 1:
                self._obstacles.refuse(
                    writer, "it changes a transposed result in place"
                )
            x = torch.empty_permuted(
                x.shape, get_order(x), dtype=x.dtype, device=x.device
            ).copy_(x)
        return _unwrap(x.detach() if is_stopped else x)


def trace(piece: Piece, obstacles: Obstacles) -> Trace | None:
    """Adds to `obstacles`. Gives None if one of them has kept it from finishing."""
    for node in piece.inputs:
        for user in set(piece.nodes).intersection(node.users):
            if is_passable(node):
                break
            if user.target is operator.getitem or not is_passable(user):
                obstacles.left.add(user)
            else:
                obstacles.refuse(user, "one of its arguments is no tensor or number")
    obstacles.left.update(node for node in piece.outputs if not is_passable(node))
    if obstacles:
        return None

    replay = _Replay(piece, obstacles)

    def run(*arguments: Any) -> list[Any]:
        with ExitStack() as stack:
            for context in private.list_functional_contexts():
                stack.enter_context(context)
            return replay(*arguments)

    mode = private.find_fake_mode()
    with (
        keeping_modes(),
        torch.inference_mode(False),
        mode,
        private.python_dispatcher(),
    ):
        arguments = [
            _make_fake(
                get_example(node),
                piece.records and piece.captured.may_need_gradient(node),
            )
            for node in piece.inputs
        ]
        try:
            # Without a table, a newer `make_fx` turns `detach` into `alias`.
            table = get_decompositions()
            module = private.make_fx(run, decomposition_table=table)(*arguments)
        except _Abandoned:
            mode.shape_env.pending_fresh_unbacked_symbols.clear()
            return None
    inputs, results = find_unchanging(piece.captured, piece.inputs, piece.outputs)
    replay.recording.changeable_inputs -= inputs
    replay.recording.changeable_results -= results
    module.graph.eliminate_dead_code()
    return Trace(module, replay.mutated, replay.returned, replay.recording)
