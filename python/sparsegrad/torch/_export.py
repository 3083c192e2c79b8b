"""Writes a model as MLIR, with its weights and example inputs beside it."""

import inspect
import operator
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import fx

from .._bridge import private
from .._bridge.gpu import draw_seed
from .._bridge.private import pytree
from .._native import Error
from .._values import Unsupported, Value, format_type
from ._backend import call_afresh
from ._captured import Captured, Obstacles, Piece, find_whole_obstacle, get_example
from ._division import delay_assembly
from ._importer import Importer
from ._trace import Trace, trace
from ._training import Variable, write_training


@dataclass
class _Capture:
    traced: Trace
    # What the trace's module was given, and what it gave.
    inputs: Sequence[Any] = ()
    results: Sequence[Any] = ()


def _fix_all_but_counts(captured: fx.GraphModule) -> None:
    """Leaves the number of rows dynamic, and of an edge list its number of columns."""
    counts, others = set(), []
    for x in map(get_example, captured.graph.find_nodes(op="placeholder")):
        sizes = list(x.shape) if torch.is_tensor(x) else [x]
        if torch.is_tensor(x) and sizes:
            is_edge_list = x.ndim == 2 and not x.is_floating_point() and sizes[0] == 2
            counts.add(str(sizes.pop(1 if is_edge_list else 0)))
        others += sizes
    for size in others:
        if str(size) not in counts:
            operator.index(size)


def _check(obstacles: Obstacles) -> None:
    for fallback in obstacles.refused.values():
        file, line = fallback.place
        raise Unsupported(
            f"{fallback.op} at {file}:{line} cannot be compiled: {fallback.reason}"
        )


def _capture(model: Any, args: Sequence[Any]) -> tuple[_Capture, Any]:
    captures = []

    def keep(module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        if reason := find_whole_obstacle(module, inputs):
            raise Unsupported(reason)
        if delay_assembly(module.graph):
            raise Unsupported("it needs a whole sparse tensor, as a result for example")
        captured = Captured(module)
        _check(captured.find_obstacles())
        _fix_all_but_counts(module)
        piece, obstacles = Piece(captured, list(captured.modes)), Obstacles()
        # An argument that is only returned, or gives only a size, is an input too.
        placeholders = module.graph.find_nodes(op="placeholder")
        piece.inputs = list(dict.fromkeys([*placeholders, *piece.inputs]))
        traced = trace(piece, obstacles)
        _check(obstacles)
        if traced is None:
            raise Unsupported("it returns something that is no tensor or number")
        captures.append(capture := _Capture(traced))

        def run(*arguments: Any) -> Any:
            values = dict(zip(placeholders, arguments, strict=True))
            for node in module.graph.find_nodes(op="get_attr"):
                values[node] = operator.attrgetter(node.target)(module)
            capture.inputs = [values[node] for node in piece.inputs]
            # On copies, so that exporting updates no running statistics.
            copies = list(capture.inputs)
            for k in traced.mutated:
                copies[k] = copies[k].clone()
            capture.results = piece.run_eagerly(*copies)
            values.update(zip(piece.outputs, capture.results, strict=True))
            return fx.map_arg(module.graph.output_node().args[0], values.__getitem__)

        return run

    with torch.random.fork_rng([]):
        try:
            returned = call_afresh(model, keep, True, *args)
        except private.BackendFailed as error:
            raise error.inner_exception from None
    if not captures:
        raise Unsupported("it computes no tensor")
    return captures[0], returned


def _name_tensors(model: Any, args: Sequence[Any]) -> dict[int, str]:
    """By `id`: the arguments in their order, and then the model's own tensors."""
    named = {}
    bound = inspect.signature(getattr(model, "forward", model)).bind(*args).arguments
    for name, argument in bound.items():
        # PyG's `Data` is no container that PyTorch knows.
        tree = argument.to_dict() if hasattr(argument, "to_dict") else argument
        for path, leaf in pytree.tree_leaves_with_path(tree):
            named[id(leaf)] = ".".join([name, *re.findall(r"\w+", pytree.keystr(path))])
    if isinstance(model, torch.nn.Module):
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            named.setdefault(id(tensor), name)
    return named


def _choose_names(
    capture: _Capture, known: dict[int, str]
) -> dict[fx.Node, tuple[str, torch.Tensor]]:
    """For the graph's tensors, in the order of `known`, names that files can have."""
    order = {key: k for k, key in enumerate(known)}
    pairs = zip(
        capture.traced.module.graph.find_nodes(op="placeholder"),
        capture.inputs,
        strict=True,
    )
    chosen, taken = {}, {"seed", "loss"}
    for node, x in sorted(pairs, key=lambda pair: order.get(id(pair[1]), len(order))):
        if torch.is_tensor(x):
            name = re.sub(r"[^\w.]", "_", known.get(id(x), "constant"), flags=re.ASCII)
            while name.lower() in taken:
                name += "_"
            taken.add(name.lower())
            chosen[node] = name, x
    return chosen


def _write(model: Any, args: Sequence[Any], folder: Path) -> Path:
    capture, returned = _capture(model, args)
    graph = capture.traced.module.graph
    tensors = _choose_names(capture, _name_tensors(model, args))
    obstacles = Obstacles()
    importer = Importer(
        "main", graph, lambda node: tensors.get(node, [node.name])[0], obstacles
    )
    for node in tensors:
        importer.read(node)
    importer.add_all()
    _check(obstacles)
    if obstacles:
        raise Unsupported("it computes a number that cannot be compiled")
    if set(importer.b.derived) - {importer.b.seed}:
        raise Unsupported("it takes a Pattern")

    inputs, outputs = graph.find_nodes(op="placeholder"), graph.output_node().args[0]
    sources = {
        id(x): node
        for x, node in zip(
            [*capture.inputs, *capture.results], [*inputs, *outputs], strict=False
        )
    }
    leaves = [x for x in pytree.tree_leaves(returned) if torch.is_tensor(x)]
    results: list[Value] = [importer.read_stored(sources[id(x)]) for x in leaves]
    results += map(importer.read_stored, outputs[len(capture.results) :])
    updated = [tensors[inputs[k]][0] for k in capture.traced.mutated]
    names = [""] * len(leaves) + updated

    arrays = {name: x.numpy(force=True) for name, x in tensors.values()}
    if importer.b.seed is not None:
        arrays["seed"] = np.array(draw_seed())
    weights = {
        name
        for name, x in tensors.values()
        if isinstance(x, torch.nn.Parameter) and x.requires_grad
    }
    variables = [
        Variable(name, value.shape, value.element, name in weights)
        for name, value in zip(arrays, importer.b.parameters, strict=True)
    ]
    types = [format_type(result.shape, result.element) for result in results]
    has_loss = bool(leaves) and results[0].shape == [] and results[0].is_float
    text = importer.b.native.finish(
        [result.raw for result in results], names, False
    ).decode()
    if has_loss and weights:
        body = text.rstrip().removesuffix("}")
        text = body + write_training(variables, types, names) + "}\n"

    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    path = folder / "model.mlir"
    path.write_text(text, encoding="utf-8")
    return path


def export(
    model: Any, args: Sequence[Any] | torch.Tensor, folder: str | os.PathLike[str]
) -> Path:
    """Writes `folder/model.mlir`, and a `.npy` file for each parameter of its `@main`.

    Those are the tensors among `args`, and then the model's weights and buffers. The
    numbers of nodes and edges stay dynamic. If the model's first result is a scalar,
    `@train` minimises it. Gives the path of the program.
    """
    try:
        return _write(model, [args] if torch.is_tensor(args) else args, Path(folder))
    except Unsupported as reason:
        raise Error(f"cannot export the model, because {reason}") from None
