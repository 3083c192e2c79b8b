"""Divides a captured graph into compiled pieces, and the nodes between them.

A piece is traced and imported. Where that meets obstacles, it is split at all of them,
and each smaller piece is tried in its turn.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import fx

from ._captured import (
    Captured,
    Fallback,
    Modes,
    Obstacles,
    Piece,
    find_place,
)
from ._parts import Part, compile_piece
from ._subgraphs import restore_subgraphs

_Function = Callable[..., Any]


@dataclass
class Compilation:
    """What has become of the graphs that a backend was given."""

    parts: list[Part] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)


def _divide(captured: Captured, compilation: Compilation) -> dict[Piece, _Function]:
    functions: dict[Piece, _Function] = {}

    def split(piece: Piece, obstacles: Obstacles) -> list[Piece]:
        compilation.fallbacks += obstacles.refused.values()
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


def _as_target(function: _Function) -> _Function:
    """A graph can call only what has a module and a name."""

    def compiled(*arguments: Any) -> Any:
        return function(*arguments)

    return compiled


def _restoring_modes(function: _Function) -> _Function:
    """In a graph, no `with` statement switches a mode back after an exception."""

    def run(*arguments: Any) -> Any:
        modes = Modes.get()
        try:
            return function(*arguments)
        except BaseException:
            modes.set()
            raise

    return run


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
            results = graph.call_function(_as_target(functions[piece]), arguments)
            for k, output in enumerate(piece.outputs):
                copies[output] = graph.call_function(operator.getitem, (results, k))
    whole: _Function = fx.GraphModule(captured.module, graph).forward
    return _restoring_modes(whole) if captured.has_switches else whole


def compile_captured(
    module: fx.GraphModule, inputs: Sequence[Any], compilation: Compilation
) -> _Function:
    restore_subgraphs(module)
    captured = Captured(module)
    if reason := captured.find_whole_obstacle(inputs):
        place = find_place(module.graph.output_node().prev)
        compilation.fallbacks.append(Fallback("a whole graph", place, reason))
        return module.forward  # type: ignore[no-any-return]
    return _join(captured, _divide(captured, compilation))
