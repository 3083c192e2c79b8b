"""What autograd would make of a piece, learnt by letting it record the trace.

No list of the ways to stop a gradient is needed. Each ATen op shows which of its
arguments autograd follows, and the recorded graph shows what each result reaches.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from .._bridge import private
from .._bridge.private import get_storage, pytree
from ._captured import Obstacles, list_doubtful_sizes
from ._table import aten, find_rule

_SQUEEZED = (
    "a squeeze has met a size of 1 that depends on data, which changes the rank that "
    "was traced; name the dimension to squeeze, or compile without fullgraph=True"
)


def list_tensors(tree: Any) -> list[torch.Tensor]:
    return list(filter(torch.is_tensor, pytree.tree_leaves(tree)))


def _wants_sparse_gradient(packet: Any, args: Sequence[Any]) -> bool:
    position = {aten.embedding: 4, aten._embedding_bag: 5}.get(packet, len(args))
    return position < len(args) and bool(args[position])


class Attach(torch.autograd.Function):
    """Makes a tensor need a gradient, without making it a leaf, which could not be
    changed in place."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, leaf: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(x)
        return x


class Watcher(private.DispatchMode):
    """Sees each ATen op after autograd has, and detaches the arguments that autograd
    takes for constants. It also notes the ops that must stay in PyTorch."""

    # The captured node that is running, and whether autograd is on for it.
    node: fx.Node
    records: bool

    def __init__(self, inputs: Sequence[Any], obstacles: Obstacles) -> None:
        super().__init__()
        self._inputs = {id(x) for x in inputs}
        self._obstacles = obstacles
        # Storages whose contents have a gradient in the trace, unless it is stopped.
        self._active: set[int] = set()
        # By storage: the node that last wrote it, and a view of it that has no rule.
        self.writers: dict[int, fx.Node] = {}
        self._odd_views: dict[int, tuple[fx.Node, Any]] = {}
        # So that no other storage takes the number of one above.
        self._alive: list[Any] = []

    def is_active(self, x: torch.Tensor) -> bool:
        if x.requires_grad:
            self._activate(x)
        return get_storage(x) in self._active

    def _activate(self, x: torch.Tensor) -> None:
        if x.is_floating_point():
            self._active.add(get_storage(x))
            self._alive.append(x)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), named: Any = None
    ) -> Any:
        named = named or {}
        if op in private.FunctionalTensor.metadata_fns:
            return op(*args, **named)
        self._check(op, args)
        if torch.Tag.inplace_view in op.tags:
            return op(*args, **named)
        # The kernel of a custom op runs with autograd off.
        records = torch.is_grad_enabled() if op.namespace == "aten" else self.records
        given = dict(
            zip([p.name for p in private.get_parameters(op)], args, strict=False)
        )
        given |= named
        is_followed = records and any(x.requires_grad for x in list_tensors(given))

        def is_stopped(x: torch.Tensor) -> bool:
            return self.is_active(x) and not (records and x.requires_grad)

        def stop(x: torch.Tensor) -> torch.Tensor:
            return aten.detach.default(x) if is_stopped(x) else x

        for parameter in private.get_parameters(op):
            if (name := parameter.name) not in given:
                continue
            if not (parameter.alias_info and parameter.alias_info.is_write):
                given[name] = pytree.tree_map_only(torch.Tensor, stop, given[name])
                continue
            for x in list_tensors(given[name]):
                self._note_write(x, is_stopped(x))
                if is_followed:
                    self._activate(x)

        values = list(given.values())
        result = op(*values[: len(args)], **{name: given[name] for name in named})
        if is_followed and isinstance(result, tuple):
            # Autograd may not follow a by-product, such as a norm's mean.
            for x in list_tensors(result):
                self._activate(x)
        if op.is_view and not find_rule(op):
            self._odd_views[get_storage(args[0])] = self.node, op
            self._alive.append(args[0])
        return result

    def _note_write(self, x: torch.Tensor, is_stopped: bool) -> None:
        self.writers[get_storage(x)] = self.node
        self._alive.append(x)
        if is_stopped:
            reason = "it changes a tensor in place where autograd does not see it"
            self._obstacles.refuse(self.node, reason)
        if view := self._odd_views.get(get_storage(x)):
            self._obstacles.refuse(view[0], "it has no rule", view[1])

    def _check(self, op: Any, args: Sequence[Any]) -> None:
        obstacles, packet = self._obstacles, op.overloadpacket
        if op.namespace not in ("aten", "prim") and not find_rule(op):
            # It may have an effect, so it runs even if its result is not used.
            obstacles.refuse(self.node, "it has no rule", op)
        elif packet in (aten.set_, aten.resize_, aten.resize_as_, aten.as_strided_):
            obstacles.refuse(self.node, "it has no rule", op)
        elif torch.Tag.inplace_view in op.tags and id(args[0]) in self._inputs:
            obstacles.left.add(self.node)
        elif self.records and _wants_sparse_gradient(packet, args):
            # A function takes the rows, so that no step has the size of the table.
            if args[0].requires_grad:
                obstacles.left.add(self.node)
        elif packet in (aten.squeeze, aten.squeeze_):
            for size in list_doubtful_sizes(*args):
                aten._assert_scalar(size != 1, _SQUEEZED)


def _count_elements(x: torch.Tensor) -> int:
    return math.prod(map(private.estimate, x.shape))


@dataclass
class Recording:
    """Autograd's graph, in terms of a piece's inputs and results."""

    # For each result, the inputs that its gradient reaches.
    reaches: list[frozenset[int]]
    # The inputs that some saved tensor depends on, and so the gradients can.
    curved: frozenset[int]
    # Those that may be changed in place before the backward pass.
    changeable_inputs: set[int]
    changeable_results: set[int]


def _list_ancestors(tensors: Sequence[Any]) -> set[Any]:
    nodes, pending = set(), [getattr(x, "grad_fn", None) for x in tensors]
    while pending:
        if (node := pending.pop()) and node not in nodes:
            nodes.add(node)
            pending += [source for source, _ in node.next_functions]
    return nodes


def read_recording(
    inputs: Sequence[Any],
    starts: dict[Any, int],
    results: Sequence[Any],
    packed: Sequence[torch.Tensor],
) -> Recording:
    """`starts` has the node of autograd with which each input began. The nodes have
    saved their tensors as positions in `packed`."""

    def find_reached(tensors: Sequence[Any]) -> frozenset[int]:
        return frozenset(starts[n] for n in _list_ancestors(tensors) if n in starts)

    reaches = [find_reached([result]) for result in results]
    kept = [packed[k] for n in _list_ancestors(results) for k in private.list_saved(n)]
    saved = {get_storage(x): x for x in kept}

    def find_unsaved(values: Sequence[Any]) -> set[int]:
        return {
            k
            for k, x in enumerate(values)
            if torch.is_tensor(x) and get_storage(x) not in saved
        }

    # A frozen table of which few rows are read is too large to be copied in each call.
    budget = sum(map(_count_elements, [*saved.values(), *list_tensors(results)]))
    reached = frozenset().union(*reaches)
    affordable = {
        k
        for k in find_unsaved(inputs)
        if k in reached or _count_elements(inputs[k]) <= budget
    }
    return Recording(reaches, find_reached(kept), affordable, find_unsaved(results))
