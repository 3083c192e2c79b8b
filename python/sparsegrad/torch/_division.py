"""Divides a captured graph into compiled pieces, and the nodes between them.

A piece is traced and imported. Where that meets obstacles, it is split at all of them,
and each smaller piece is tried in its turn.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import fx

from .._bridge import private
from .._progress import showing_progress
from ._captured import (
    Captured,
    Fallback,
    Modes,
    Obstacles,
    Piece,
    Place,
    as_target,
    choose_place,
    find_place,
    find_whole_obstacle,
    get_name,
)
from ._gradients import require_gradient
from ._index_types import strip_index_types, take_off
from ._parts import Part, compile_piece
from ._sparse import assemble
from ._subgraphs import compile_subgraphs

_Function = Callable[..., Any]


@dataclass
class Compilation:
    """What has become of the graphs that a backend was given."""

    parts: list[Part] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    # The calls that belong in PyTorch, such as views.
    left: list[tuple[Place, str]] = field(default_factory=list)
    # Where Dynamo ended a graph, and why.
    breaks: list[tuple[Place, str]] = field(default_factory=list)


def _divide(captured: Captured, compilation: Compilation) -> dict[Piece, _Function]:
    functions: dict[Piece, _Function] = {}

    def split(piece: Piece, obstacles: Obstacles) -> list[Piece]:
        compilation.fallbacks += obstacles.refused.values()
        compilation.left += [
            (find_place(node), get_name(node))
            for node in sorted(obstacles.left)
            if "stack_trace" in node.meta
        ]
        return piece.split(obstacles)[::-1]

    pending = split(Piece(captured, list(captured.modes)), captured.find_obstacles())
    while pending:
        piece, obstacles = pending.pop(), Obstacles()
        if compiled := compile_piece(piece, obstacles):
            part, functions[piece] = compiled
            compilation.parts.append(part)
        else:
            pending += split(piece, obstacles)
    return functions


def run_graph(function: _Function, *arguments: Any) -> Any:
    """In a graph, no `with` statement switches a mode back after an exception."""
    modes = Modes.get()
    try:
        return function(*arguments)
    except BaseException:
        modes.set()
        raise


def _join(captured: Captured, functions: dict[Piece, _Function]) -> _Function:
    """The captured graph, with a call in place of each piece's last node."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    pieces = {node: piece for piece in functions for node in piece.nodes}
    for node in captured.module.graph.nodes:
        if (piece := pieces.get(node)) is None:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        elif node is piece.nodes[-1]:
            arguments = tuple(map(copies.__getitem__, piece.inputs))
            results = graph.call_function(as_target(functions[piece]), arguments)
            for k, output in enumerate(piece.outputs):
                copies[output] = graph.call_function(operator.getitem, (results, k))
    return fx.GraphModule(captured.module, graph).forward  # type: ignore[no-any-return]


def delay_assembly(graph: fx.Graph) -> list[fx.Node]:
    """Makes each real sparse tensor just before its first use, if it has one."""
    for node in graph.find_nodes(op="call_function", target=assemble):
        if node.users:
            min(node.users).prepend(node)
        else:
            graph.erase_node(node)
    return list(graph.find_nodes(op="call_function", target=assemble))


def _hoist_leaves(graph: fx.Graph) -> list[fx.Node]:
    """Has arguments require gradients from the start, so that no function ends there.
    Gives the nodes that it moves."""
    calls = graph.find_nodes(op="call_function", target=require_gradient)
    moved = [
        node
        for node in calls
        if node.args[0].op == "placeholder" and min(node.args[0].users) is node
    ]
    for node in moved:
        max(graph.find_nodes(op="placeholder")).append(node)
    return moved


def _compile(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    compilation: Compilation,
    is_whole: bool,
) -> _Function:
    reason = find_whole_obstacle(module, list(map(take_off, inputs)))
    glue = None if reason else strip_index_types(module, is_whole)
    if glue is None:
        place = find_place(module.graph.output_node().prev)
        reason = reason or "it makes an EdgeIndex or an Index whose size varies"
        compilation.fallbacks.append(Fallback("a whole graph", place, reason))
        return module.forward  # type: ignore[no-any-return]
    glue += delay_assembly(module.graph) + _hoist_leaves(module.graph)
    captured = Captured(module)
    captured.glue.update(glue)
    pairs = zip(module.graph.find_nodes(op="placeholder"), inputs, strict=False)
    captured.owned = {node: x for node, x in pairs if private.is_owned(x)}
    compile_subgraphs(captured, lambda inner: _compile(inner, (), compilation, False))
    module.recompile()
    function = _join(captured, _divide(captured, compilation))
    # Compiled code must not keep the model's tensors alive.
    captured.owned = dict.fromkeys(captured.owned)
    return function


def compile_captured(
    module: fx.GraphModule, inputs: Sequence[Any], compilation: Compilation
) -> _Function:
    if (end := getattr(module, "compile_subgraph_reason", None)) and end.graph_break:
        place = choose_place([(f.filename, f.lineno) for f in end.user_stack])
        compilation.breaks.append((place, end.reason.strip().partition("\n")[0]))
    with showing_progress("tracing the model"):
        function = _compile(module, inputs, compilation, True)
    return as_target(partial(run_graph, function))
