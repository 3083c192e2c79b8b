"""Imports a graph of ATen nodes as one function."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx

from .._bridge import private
from .._values import HALVES, Unsupported, Value, format_type
from . import (  # noqa: F401
    _distinct,
    _fused,
    _indexing,
    _own,
    _pointwise,
    _random,
    _reductions,
    _shapes,
    _voxels,
    _windows,
)
from ._captured import SYMBOLIC, Obstacles, find_place, get_example
from ._gradients import list_differentiated
from ._rows import map_rows
from ._table import Context, aten, find_rule, get_element, get_sizes, get_stored_element
from ._tensor_products import find_polynomials

# Half types are kept in f32 between ops, and rounded only around these.
_PRODUCTS = (aten.addmm, aten.baddbmm, aten.bmm, aten.mm)
# These work on each element, but lack PyTorch's tag for that.
_ON_ELEMENTS = (aten._to_copy, aten.hardswish, aten.leaky_relu, aten.native_dropout)


def get_traced(node: fx.Node) -> Any:
    return node.meta.get("val")


def is_free(node: fx.Node) -> bool:
    """Whether `node` is a view or a size. Whoever needs one computes it, so PyTorch
    gets real views, and no function is compiled for them alone."""
    if node.op != "call_function":
        return bool(node.op == "get_attr")
    if node.target is operator.getitem:
        return is_free(node.all_input_nodes[0])
    if isinstance(get_traced(node), SYMBOLIC):
        reads = node.target is aten._local_scalar_dense.default
        return not reads or node.args[0].op == "placeholder"
    return bool(getattr(node.target, "is_view", False))


def _get_shape(traced: torch.Tensor) -> list[int | None]:
    return [n if isinstance(n, int) else None for n in get_sizes(traced)]


def _list_arguments(node: fx.Node) -> list[Any]:
    if not isinstance(node.target, private.OpOverload):
        return list(node.args)
    omitted = private.get_parameters(node.target)[len(node.args) :]
    return [*node.args, *(node.kwargs.get(a.name, a.default_value) for a in omitted)]


def _find_strangers(graph: fx.Graph, device: torch.device) -> set[fx.Node]:
    """The nodes whose results are needed on another device. One on the CPU that only
    serves work on the GPU, as a list that indexes does, is computed there instead."""
    strangers, at_home = set(), set()
    for node in reversed(graph.nodes):
        results = private.pytree.tree_leaves(get_traced(node))
        places = {x.device for x in results if torch.is_tensor(x)} - {device}
        if not places:
            if node.op != "output" and any(map(torch.is_tensor, results)):
                at_home.add(node)
        elif places == {torch.device("cpu")} and at_home.issuperset(node.users):
            at_home.add(node)
        else:
            strangers.add(node)
    return strangers


class Importer:
    """A node that it cannot import is added to the obstacles. It is then read as a
    parameter, so that one pass finds them all."""

    def __init__(
        self,
        name: str,
        graph: fx.Graph,
        get_name: Callable[[fx.Node], str],
        obstacles: Obstacles,
        owned: Mapping[fx.Node, torch.Tensor | None] = {},
    ) -> None:
        """`owned` is as for `find_polynomials`."""
        devices = (getattr(get_traced(node), "device", None) for node in graph.nodes)
        self.device = next(
            (d for d in devices if d and d.type == "cuda"), torch.device("cpu")
        )
        self.b = Context(name, self.device)
        self._strangers = _find_strangers(graph, self.device)
        self.num_ops = 0
        self._graph, self._get_name, self._obstacles = graph, get_name, obstacles
        self._values: dict[fx.Node, Any] = {}
        self._sources: dict[Value, fx.Node] = {}
        self._differentiated = list_differentiated(graph)
        self._polynomials = find_polynomials(graph, owned)

    @property
    def constants(self) -> set[fx.Node]:
        """The nodes whose values are part of the function."""
        return {x for p in self._polynomials.values() if p for x in p.constants}

    @property
    def inputs(self) -> list[fx.Node | None]:
        """For each parameter its node, or None for one that is derived."""
        return [self._sources.get(parameter) for parameter in self.b.parameters]

    def add_all(self) -> None:
        for node in self._graph.nodes:
            if node.op == "call_function" and not is_free(node):
                self.num_ops += node.target is not operator.getitem
                if self._polynomials.get(node, True):
                    self._try_to_add(node)

    def _try_to_add(self, node: fx.Node) -> bool:
        try:
            self._define(node, self._build(node))
        except Unsupported as reason:
            origin = node.meta["origin"]
            is_own = origin.target is torch.ops.sparsegrad.call
            if is_own or isinstance(get_example(origin), SYMBOLIC):
                self._obstacles.left.add(origin)
            else:
                self._obstacles.refuse(origin, str(reason), node.target)
        return node in self._values

    def read(self, node: fx.Node) -> Any:
        if node not in self._values:
            self._define(node, self._find(node))
        return self._values[node]

    def _define(self, node: fx.Node, value: Any) -> None:
        if node not in self._values:
            is_input = node in self._differentiated
            self._values[node] = value.isolate() if is_input else value

    def read_stored(self, node: fx.Node, is_attached: bool = True) -> Value:
        """In the type that PyTorch expects."""
        value: Value = self.read(node) if is_attached else self.read(node).detach()
        element = get_stored_element(get_traced(node))
        return value.to(element) if element in HALVES else value

    def _find(self, node: fx.Node) -> Any:
        traced = get_traced(node)
        if node.op == "get_attr":
            return self._add_constant(getattr(node.graph.owning_module, node.target))
        if isinstance(traced, torch.SymInt):
            # One value for equal sizes lets the compiler see that they are.
            for source in node.graph.find_nodes(op="placeholder"):
                for dim, size in enumerate(getattr(get_traced(source), "shape", ())):
                    if isinstance(size, torch.SymInt) and (
                        private.get_formula(size) == private.get_formula(traced)
                    ):
                        return self._describe(
                            self.b.index(self.read(source).size(dim)), traced
                        )
        if is_free(node) and self._try_to_add(node):
            return self._values[node]
        return self._add_parameter(node)

    def _add_parameter(self, node: fx.Node) -> Value:
        traced = get_traced(node)
        is_tensor = torch.is_tensor(traced)
        if not (is_tensor or type(traced) in (bool, int, float, *SYMBOLIC)):
            raise Unsupported("one of its arguments is no tensor or number")
        if is_tensor and (
            traced.layout != torch.strided
            or traced.device.type not in ("cpu", self.device.type)
        ):
            raise Unsupported("one of its arguments is sparse, or on another device")
        element = get_stored_element(traced)
        kind = format_type(_get_shape(traced) if is_tensor else None, element)
        is_index = is_tensor and element[0] == "i" and traced.ndim > 0
        value = self.b.parameter(kind, self._get_name(node), is_index)
        self._sources[value] = node
        return self._describe(value.to(get_element(traced)), traced)

    def _add_constant(self, tensor: Any) -> Value:
        if not isinstance(tensor, torch.Tensor):
            raise Unsupported("one of its arguments is no tensor or number")
        kind = format_type(tensor.shape, get_element(tensor))
        with private.without_modes():
            listed = tensor.flatten().tolist()
        numbers = listed if tensor.is_floating_point() else list(map(int, listed))
        return self._describe(
            Value(self.b, self.b.native.constant(kind, numbers)), tensor
        )

    def _build(self, node: fx.Node) -> Any:
        traced = get_traced(node)
        if node.target is operator.getitem:
            item = self.read(node.all_input_nodes[0])[node.args[1]]
            return self._describe(item, traced)
        if polynomial := self._polynomials.get(node):
            operands = {source: self.read(source) for source in polynomial.sources}
            self.b.native.set_location(*find_place(node.meta["origin"]))
            return self._describe(
                polynomial.build(self.b, operands.__getitem__), traced
            )
        rule = find_rule(node.target)
        if rule is None:
            raise Unsupported("it has no rule")
        results = traced if isinstance(traced, tuple | list) else [traced]
        if node in self._strangers:
            raise Unsupported("its result is on another device")
        arguments = fx.map_arg(tuple(_list_arguments(node)), self.read)

        self.b.traced, self.b.num_results = next(iter(results), None), len(results)
        self.b.native.set_location(*find_place(node.meta["origin"]))
        packet = getattr(node.target, "overloadpacket", None)

        def apply(*operands: Any) -> Any:
            if packet in _PRODUCTS:
                operands = tuple(map(self.b.round, operands))
            result = rule(self.b, *operands)
            rounds = packet in _PRODUCTS or packet is aten._to_copy
            return self.b.round(result) if rounds else result

        tags = getattr(node.target, "tags", ())
        try:
            if packet in _ON_ELEMENTS or torch.Tag.pointwise in tags:
                built = map_rows(apply, arguments, self.b.traced.shape)
            else:
                built = apply(*arguments)
        except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
            # Such as a dimension of a tensor that has none.
            raise Unsupported("its rule does not cover these arguments") from error
        if not isinstance(built, list):
            return built if traced is None else self._describe(built, traced)
        for user in node.users:
            if built[user.args[1]] is None:
                raise Unsupported("one of its by-products is used")
        return built

    def _describe(self, value: Value, traced: Any) -> Value:
        """Gives `value` the static sizes that PyTorch knows, since only a static 1
        broadcasts."""
        if isinstance(traced, torch.Tensor):
            if (value.element, value.rank) != (get_element(traced), traced.ndim):
                raise Unsupported("its rule does not cover these types")
            pairs = zip(value.shape or (), _get_shape(traced), strict=True)
            shape = [known if size is None else size for size, known in pairs]
            if shape != value.shape:
                value = value.op("tensor.cast", type=format_type(shape, value.element))
        value.traced = traced
        return value
