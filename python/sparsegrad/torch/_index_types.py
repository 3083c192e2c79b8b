"""Takes PyG's `EdgeIndex` and `Index` out of a captured graph.

Each is a tensor of integers with notes on its size and order. Dynamo has followed the
branches on those, so most nodes can take the bare tensor. The class is put back on for
its own methods, and for the graph's results.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from .._bridge import private
from .._bridge.private import pytree
from ._captured import SYMBOLIC, get_example

_CLASSES = "torch_geometric.edge_index", "torch_geometric.index"


def is_index_type(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and type(x).__module__ in _CLASSES


def take_off(x: Any) -> Any:
    return x._data if is_index_type(x) else x


def _get_notes(example: Any) -> Any:
    return example.__tensor_flatten__()[1]


def _has_constant_notes(example: Any) -> bool:
    notes = pytree.tree_leaves(_get_notes(example))
    return not any(isinstance(note, SYMBOLIC) for note in notes)


def _make_dresser(example: Any) -> Callable[[Any], Any]:
    kind, notes = type(example), _get_notes(example)

    def put_on(x: torch.Tensor) -> Any:
        return kind.__tensor_unflatten__({"_data": x}, notes, x.shape, x.stride())

    return put_on


def _multiply(
    edges: Any,
    other: Any,
    input_value: Any = None,
    other_value: Any = None,
    reduce: str = "sum",
    transpose: bool = False,
) -> Any:
    """`EdgeIndex.matmul`, whose own steps a tracer cannot follow."""
    from torch_geometric.utils import scatter

    is_valid = (
        (edges.is_sorted_by_col if transpose else edges.is_sorted_by_row)
        and other_value is None
        and reduce in ("sum", "add", "mean", "min", "amin", "max", "amax")
    )
    # The original also has the words for each mistake.
    if is_index_type(other) or not is_valid:
        return edges.matmul(other, input_value, other_value, reduce, transpose)
    rows, columns = edges._data[int(transpose)], edges._data[1 - transpose]
    terms = other.index_select(0, columns)
    terms = terms if input_value is None else terms * input_value.view(-1, 1)
    return scatter(terms, rows, 0, edges.get_sparse_size(int(transpose)), reduce)


class _Member:
    """A method or an attribute of the class. It works on a copy of the notes, since
    Dynamo fails if the tensors that an `EdgeIndex` caches change under it."""

    def __init__(self, example: Any, name: str, is_method: bool) -> None:
        self._put_on, self._is_method = _make_dresser(example), is_method
        self.__name__ = name
        self.has_constant_notes = _has_constant_notes(example)

    def __call__(self, x: torch.Tensor, *args: Any, **named: Any) -> Any:
        x = self._put_on(take_off(x))
        if self.__name__ == "matmul":
            return _multiply(x, *args, **named)
        found = getattr(x, self.__name__)
        return found(*args, **named) if self._is_method else found


def redirect_member(node: fx.Node) -> None:
    """For Dynamo, if `node` uses a member that the class defines."""
    if node.op == "call_method" or node.target is getattr:
        example, is_method = get_example(node.args[0]), node.op == "call_method"
        name = node.target if is_method else node.args[1]
        is_own = not hasattr(torch.Tensor, name) or name == "matmul"
        if is_own and is_index_type(example):
            node.op, node.target = "call_function", _Member(example, name, is_method)
            node.args = node.args if is_method else node.args[:1]


def _giving_bare(function: Callable[..., Any]) -> Callable[..., Any]:
    def bare(*args: Any, **named: Any) -> Any:
        return pytree.tree_map(take_off, function(*args, **named))

    return bare


def strip_index_types(module: fx.GraphModule, is_whole: bool) -> list[fx.Node] | None:
    """Gives the nodes that it adds, which PyTorch is to run. Gives None, and changes
    nothing, if the notes that are needed vary from call to call."""
    graph, output = module.graph, module.graph.output_node()
    members = [node.target for node in graph.nodes if type(node.target) is _Member]
    results = [x for x in output.all_input_nodes if is_index_type(get_example(x))]
    results = [x for x in results if is_whole and x.op != "placeholder"]
    if not all(member.has_constant_notes for member in members) or not all(
        _has_constant_notes(get_example(node)) for node in results
    ):
        return None

    added = []
    for node in results:
        with graph.inserting_before(output):
            added.append(graph.call_function(_make_dresser(get_example(node)), (node,)))
        output.replace_input_with(node, added[-1])
    inputs = graph.find_nodes(op="placeholder")
    for node in list(graph.nodes):
        if (
            type(node.target) is _Member
            or getattr(node.target, "__module__", None) in _CLASSES
        ):
            node.target = _giving_bare(node.target)
        elif node.target is getattr and node.args[1] == "_data":
            # Dynamo adds these itself, to read a size.
            node.target, node.args = take_off, node.args[:1]
        if not any(map(is_index_type, pytree.tree_leaves(get_example(node)))):
            continue
        if node.op == "placeholder":
            with graph.inserting_after(inputs[-1]):
                added.append(bare := graph.call_function(take_off, (node,)))
            for user in set(node.users) - {bare, output}:
                user.replace_input_with(node, bare)
            bare.meta["example_value"] = take_off(get_example(node))
        else:
            node.meta["example_value"] = pytree.tree_map(take_off, get_example(node))
            private.forget_inner_tensors(node)
    return added
