"""Compiles a piece of the captured graph as one function."""

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import fx

from .._arrays import Type
from .._bridge import autograd, gpu, private
from .._bridge.private import get_storage
from .._program import Callee, Devices, Habits, Program
from .._values import Value, format_type
from ._captured import SYMBOLIC, Obstacles, Piece, as_target, get_example
from ._importer import Importer, get_traced, is_free
from ._table import aten
from ._trace import Trace, get_order, trace

# Inputs of a piece whose values may be compiled in, by their positions.
Constants = dict[int, torch.Tensor]

# All parts share one pool of memory, for as long as any of them lives.
_DEVICES: WeakValueDictionary[bool, Devices] = WeakValueDictionary()


def _describe(value: Value) -> Type:
    layout = "scalar" if value.shape is None else "dense"
    element = "i64" if value.element == "index" else value.element
    return Type(layout, element, format_type(value.shape, value.element), None)


class Part:
    """One compiled function."""

    def __init__(
        self, importer: Importer, results: list[Value], habits: Habits
    ) -> None:
        b = importer.b
        source = b.native.finish([result.raw for result in results], [], True)
        cuda = importer.device.type == "cuda"
        program = Program(source, "<graph>", cuda, 0, 0, True, False)
        self.callee = Callee(
            "forward",
            program,
            _DEVICES.setdefault(cuda, Devices(program)),
            list(map(_describe, b.parameters)),
            list(map(_describe, results)),
            habits,
        )
        self._derived = [i for i, node in enumerate(importer.inputs) if node is None]
        self.num_ops = importer.num_ops
        self.seed = next((i for i in self._derived if b.parameters[i] is b.seed), None)
        self.__name__ = "compiled"

    def __call__(self, *arguments: Any) -> list[Any]:
        arrays = list(arguments)
        plans: list[Any] = [None] * len(arguments)
        for i in self._derived:
            if type(pattern := arrays[i]) is tuple:
                plans[i], arrays[i] = pattern
        return autograd.call(self.callee, arrays, plans, False)


@dataclass
class _Root:
    """A computed node that PyTorch needs."""

    # The results that are views of it, and whether any of those is not detached.
    viewers: set[int] = field(default_factory=set)
    is_attached: bool = False


def _find_roots(results: list[Any]) -> dict[fx.Node, _Root]:
    roots: dict[fx.Node, _Root] = {}

    def visit(node: fx.Node, viewers: set[int], is_attached: bool) -> None:
        if isinstance(get_traced(node), SYMBOLIC):
            viewers, is_attached = set(), False
        if is_free(node):
            is_attached &= node.target is not aten.detach.default
            for source in node.all_input_nodes:
                visit(source, viewers, is_attached)
        elif node.op != "placeholder":
            root = roots.setdefault(node, _Root())
            root.viewers |= viewers
            root.is_attached |= is_attached

    for k, result in enumerate(results):
        if isinstance(result, fx.Node):
            visit(result, {k}, True)
    return roots


def _build_part(traced: Trace, importer: Importer, roots: dict[fx.Node, _Root]) -> Part:
    recording = traced.recording
    placeholders = traced.module.graph.find_nodes(op="placeholder")
    # The parameter of each input that has one.
    places = {
        placeholders.index(node): i
        for i, node in enumerate(importer.inputs)
        if node in placeholders
    }
    # An input that the piece changes is passed as a copy already.
    unsaved = recording.changeable_inputs.difference(traced.mutated)
    changeable = {places[k] for k in unsaved if k in places}
    results, reaches = [], []
    for k, (node, root) in enumerate(roots.items()):
        reached = frozenset().union(*(recording.reaches[j] for j in root.viewers))
        reaches.append(frozenset(places[i] for i in reached if i in places))
        order = get_order(get_traced(node))
        results.append(importer.read_stored(node, root.is_attached).permute(order))
        # Autograd cannot watch a permuted result, which has a version of its own.
        if root.viewers <= recording.changeable_results or order != sorted(order):
            changeable.add(len(importer.inputs) + k)
    curved = frozenset(places[k] for k in recording.curved if k in places)
    return Part(
        importer, results, Habits(tuple(reaches), curved, frozenset(changeable))
    )


def _permute(x: torch.Tensor, order: list[int]) -> torch.Tensor:
    """Autograd must not take it for a view, which it would let the user do less with."""
    permuted = x.permute(order)
    return aten._unsafe_view.default(permuted, permuted.shape)


def _link(
    traced: Trace, importer: Importer, part: Part, roots: list[fx.Node]
) -> Callable[..., Any]:
    """A function that stands for the trace. PyTorch makes its views and sizes."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}

    def copy(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
            # The order of a tensor's dimensions may change with its sizes.
            if node.target is aten.view.default:
                copies[node].target = aten.reshape.default
        return copies[node]

    for node in traced.module.graph.find_nodes(op="placeholder"):
        copy(node)
    assert part.callee.habits
    reached = frozenset().union(*part.callee.habits.reaches)
    arguments: dict[Value, fx.Node] = {}
    for i, node in enumerate(importer.inputs):
        parameter = importer.b.parameters[i]
        if node is None:
            make, sources = importer.b.derived[parameter]
            passed = tuple(map(arguments.__getitem__, sources))
            argument = graph.call_function(as_target(make), passed)
        elif i not in reached and node.meta["needs_gradient"]:
            argument = graph.call_method("detach", (copy(node),))
        else:
            argument = copy(node)
        arguments[parameter] = argument
    results = graph.call_function(part, tuple(arguments.values()))
    for k, node in enumerate(roots):
        result = graph.call_function(operator.getitem, (results, k))
        if not torch.is_tensor(get_traced(node)):
            result = graph.call_method("item", (result,))
        elif (order := get_order(get_traced(node))) != sorted(order):
            inverse = sorted(order, key=order.__getitem__)
            result = graph.call_function(_permute, (result, inverse))
        copies[node] = result
    copy(traced.module.graph.output_node())
    return fx.GraphModule(traced.module, graph).forward  # type: ignore[no-any-return]


def _overlap(arguments: tuple[Any, ...], mutated: list[int]) -> bool:
    storages = [torch.is_tensor(x) and get_storage(x) for x in arguments]
    counts = Counter(storages)
    return any(counts[storages[k]] > 1 for k in mutated)


def _add_effects(
    piece: Piece, traced: Trace, function: Callable[..., Any]
) -> Callable[..., Any]:
    """Sets autograd as the trace had it, and writes back the changed arguments."""
    mutated, returned, count = traced.mutated, traced.returned, len(piece.outputs)
    if not mutated and piece.records == piece.captured.modes[piece.nodes[-1]].grad:
        return function

    def run(*arguments: Any) -> list[Any]:
        if mutated and _overlap(arguments, mutated):
            return piece.run_eagerly(*arguments)
        with torch.set_grad_enabled(piece.records):
            passed = list(arguments)
            # The backward pass may need the old contents.
            for k in mutated if piece.records else ():
                passed[k] = arguments[k].clone()
            values = list(function(*passed))
            for k, value in zip(mutated, values[count:], strict=True):
                arguments[k].copy_(value)
        for k, source in returned.items():
            values[k] = arguments[source]
        return values[:count]

    return run


def _guard_dtypes(piece: Piece, function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo mispredicts the dtypes of a few calls, such as `bincount` in 2.10, and
    takes a sparse result of an `autograd.Function` for a dense one."""
    predicted = [
        (k, example.dtype)
        for k, node in enumerate(piece.inputs)
        if node.op != "placeholder" and torch.is_tensor(example := get_example(node))
    ]

    def run(*arguments: Any) -> Any:
        is_as_traced = all(
            arguments[k].dtype == dtype and arguments[k].layout == torch.strided
            for k, dtype in predicted
        )
        return (function if is_as_traced else piece.run_eagerly)(*arguments)

    return run if predicted else function


def _guard_constants(
    function: Callable[..., Any],
    constants: Constants,
    import_again: Callable[[Constants], Callable[..., Any]],
) -> Callable[..., Any]:
    """Every call compares their contents, since an edit through `.data` or NumPy leaves
    no other trace. One that has changed is an ordinary argument from then on."""
    if not constants:
        return function
    with private.without_modes():
        copies = {k: x.detach().clone() for k, x in constants.items()}
    successor = None

    def run(*arguments: Any) -> Any:
        nonlocal successor
        if successor is None and gpu.is_capturing():
            # A replay cannot choose another function.
            for k, x in copies.items():
                private.assert_async((x == arguments[k]).all())
            return function(*arguments)
        if successor is None:
            same = {k: x for k, x in copies.items() if torch.equal(x, arguments[k])}
            if len(same) == len(copies):
                return function(*arguments)
            successor = import_again(same)
        return successor(*arguments)

    return run


def _import(
    piece: Piece, traced: Trace, obstacles: Obstacles, constants: Constants
) -> tuple[Part, Callable[..., Any]] | None:
    graph = traced.module.graph
    placeholders = graph.find_nodes(op="placeholder")
    owned = {
        placeholders[k]: constants.get(k)
        for k, node in enumerate(piece.inputs)
        if node in piece.captured.owned
    }
    importer = Importer("forward", graph, operator.attrgetter("name"), obstacles, owned)
    importer.add_all()
    roots = _find_roots(graph.output_node().args[0])
    for node in roots:
        # Only a call of its own can give PyTorch a pattern.
        if not obstacles and ("pattern", importer.read(node)) in importer.b.shared:
            obstacles.left.add(node.all_input_nodes[0].meta["origin"])
    if not importer.num_ops:
        obstacles.left.update(piece.nodes)
    if obstacles:
        return None
    part = _build_part(traced, importer, roots)
    function = _add_effects(piece, traced, _link(traced, importer, part, list(roots)))

    def import_again(unchanged: Constants) -> Callable[..., Any]:
        compiled = _import(piece, traced, Obstacles(), unchanged)
        return compiled[1] if compiled else piece.run_eagerly

    used = importer.constants
    built_in = {k: x for k, x in constants.items() if placeholders[k] in used}
    return part, _guard_constants(function, built_in, import_again)


def compile_piece(
    piece: Piece, obstacles: Obstacles
) -> tuple[Part, Callable[..., Any]] | None:
    """Also gives a function from the piece's inputs to its outputs. Gives None if it
    has added to `obstacles`."""
    traced = trace(piece, obstacles)
    if traced is None:
        return None
    captured, constants = piece.captured, {}
    placeholders = traced.module.graph.find_nodes(op="placeholder")
    for k, (node, source) in enumerate(zip(placeholders, piece.inputs, strict=True)):
        needs_gradient = captured.may_need_gradient(source)
        node.meta["needs_gradient"] = piece.records and needs_gradient
        if source in captured.owned and not (needs_gradient or k in traced.mutated):
            constants[k] = captured.owned[source]
    if captured.caller_saves_arguments:
        traced.recording.changeable_inputs -= {
            k for k, node in enumerate(piece.inputs) if node.op == "placeholder"
        }
    compiled = _import(piece, traced, obstacles, constants)
    return compiled and (compiled[0], _guard_dtypes(piece, compiled[1]))
