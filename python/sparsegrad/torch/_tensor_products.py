"""Finds the parts of a graph of ATen ops that are best run as `sgrad.polynomial`.

Those are products with a sparse constant, such as Clebsch-Gordan coefficients, and
products of a tiny matrix for each row. Each takes in the views, products and sums around
it, and replaces them if that is estimated to be faster. A dense matrix product stays.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import fx

from .._bridge import private
from ._contractions import Contraction, Irregular
from ._gradients import list_differentiated
from ._polynomials import Polynomial
from ._product_costs import LOOKUPS, estimate_op, estimate_polynomial
from ._table import aten, get_packet, get_sizes

# With more non-zeros, a matrix product is as fast.
_MOST_DENSITY = 1 / 3
# A matrix product whose kernel fills no register tile has two sizes of at most this.
_TINY = 16
# Beyond these, the terms of the gradients would outgrow what fusion saves.
_MOST_SUMMANDS, _MOST_VARIABLES = 8, 6

_RESHAPES = (
    aten._unsafe_view,
    aten.alias,
    aten.clone,
    aten.lift_fresh_copy,
    aten.squeeze,
    aten.unsqueeze,
    aten.view,
)


@dataclass
class _Sum:
    terms: list[Contraction]
    # Whether it has a product that a polynomial does better than the op itself.
    gains: bool = False
    # Of the ops that it stands for, as `estimate_op` counts.
    cost: float = 0

    def change(self, edit: Callable[[Contraction], None]) -> "_Sum":
        terms = [term.copy() for term in self.terms]
        for term in terms:
            edit(term)
        return _Sum(terms, self.gains, self.cost)

    def scale(self, factor: float) -> "_Sum":
        return self.change(lambda term: setattr(term, "scale", term.scale * factor))

    def count_products(self) -> float:
        return sum(term.count_products() for term in self.terms)

    @property
    def adds(self) -> bool:
        return len(self.terms) > 1 or bool(self.terms[0].summed)

    @property
    def may_cancel(self) -> bool:
        """Whether it adds numbers that it has not rounded, as a difference of positions
        does. A later factor must not be distributed over those."""
        exact = [term for term in self.terms if term.is_exact()]
        return len(exact) > 1 or any(term.adds_exact_numbers() for term in exact)


def _get_shape(node: fx.Node) -> list[Any]:
    return get_sizes(node.meta["val"])


def _is_tiny_product(node: fx.Node) -> bool:
    if node.target is not aten.bmm.default:
        return False
    sizes = [*_get_shape(node.args[0])[1:], _get_shape(node)[2]]
    return all(isinstance(n, int) for n in sizes) and sorted(sizes)[1] <= _TINY


def _read_if_sparse(x: torch.Tensor) -> NDArray[np.float64] | None:
    with private.without_modes():
        if x.count_nonzero() > _MOST_DENSITY * x.numel() or x.numel() < 2:
            return None
        return np.array(x.detach().double().flatten().numpy(force=True))


class _Finder:
    def __init__(
        self, graph: fx.Graph, owned: Mapping[fx.Node, torch.Tensor | None]
    ) -> None:
        self._owned = owned
        self._barriers = list_differentiated(graph)
        self._values: dict[fx.Node, NDArray[np.float64] | None] = {}
        self._sums: dict[fx.Node, _Sum] = {}

    def _read_constant(self, node: fx.Node) -> NDArray[np.float64] | None:
        if node not in self._values:
            x = self._owned.get(node)
            if node.op == "get_attr":
                x = getattr(node.graph.owning_module, node.target)
            is_constant = x is not None and node not in self._barriers
            self._values[node] = _read_if_sparse(x) if is_constant else None
        return self._values[node]

    def _get_leaf(self, node: Any) -> _Sum:
        traced = node.meta.get("val") if isinstance(node, fx.Node) else None
        if getattr(traced, "dtype", None) not in (torch.float32, torch.float64):
            raise Irregular
        values = self._read_constant(node)
        return _Sum([Contraction.of(node, _get_shape(node), values)])

    def _get(self, node: Any) -> _Sum:
        """As an operand of another node."""
        if not isinstance(node, fx.Node) or node in self._barriers:
            return self._get_leaf(node)
        return self._sums.get(node) or self._get_leaf(node)

    def visit(self, node: fx.Node) -> None:
        traced = node.meta.get("val")
        if node.op != "call_function" or not torch.is_tensor(traced):
            return
        operands = [x.meta.get("val") for x in node.all_input_nodes]
        if all(
            (x.dtype, x.device) == (traced.dtype, traced.device)
            for x in filter(torch.is_tensor, operands)
        ):
            with suppress(Irregular):
                if found := self._follow(node):
                    cost = found.cost + estimate_op(node)
                    self._sums[node] = replace(found, cost=cost)

    def _follow(self, node: fx.Node) -> _Sum | None:
        packet, shape, args = get_packet(node), _get_shape(node), node.args
        if packet in _RESHAPES:
            return self._get(args[0]).change(lambda term: term.reshape(shape))
        if packet is aten.expand:
            return self._get(args[0]).change(lambda term: term.expand(shape))
        if packet in (aten.permute, aten.t, aten.transpose):
            order = list(args[1]) if packet is aten.permute else list(range(len(shape)))
            if packet is not aten.permute and order:
                first, second = args[1:] or (0, -1)
                order[first], order[second] = order[second], order[first]
            return self._get(args[0]).change(lambda term: term.permute(order))
        if packet in (aten.select, aten.slice, operator.getitem):
            return self._follow_slice(node)
        if packet is aten.neg:
            return self._get(args[0]).scale(-1)
        if node.kwargs:
            return None
        if packet in (aten.mul, aten.div) and type(args[1]) in (int, float) and args[1]:
            factor = args[1] if packet is aten.mul else 1 / args[1]
            return self._get(args[0]).scale(factor)
        if packet in (aten.mul, aten.mm, aten.bmm):
            return self._follow_product(node)
        if packet in (aten.add, aten.sub) and len(args) == 2:
            x, y = (self._get(x).change(lambda term: term.expand(shape)) for x in args)
            terms = x.terms + y.scale(1 if packet is aten.add else -1).terms
            is_worth = x.gains and y.gains and len(terms) <= _MOST_SUMMANDS
            return _Sum(terms, True, x.cost + y.cost) if is_worth else None
        if node.target is aten.sum.dim_IntList and args[1] and _get_shape(args[0]):
            summed = self._get(args[0]).change(lambda term: term.sum(args[1]))
            return summed.change(lambda t: t.reshape(shape)) if summed.gains else None
        return None

    def _follow_slice(self, node: fx.Node) -> _Sum | None:
        source, *options = node.args
        shape, step = _get_shape(node), 1
        if node.target is operator.getitem:
            if get_packet(source) not in (aten.split, aten.split_with_sizes):
                return None
            dim = (*source.args, 0)[2]
            earlier = source.meta["val"][: options[0]]
            source, begin = source.args[0], sum(get_sizes(x)[dim] for x in earlier)
        else:
            defaults: list[Any] = [0, 0, None, 1]
            dim, begin, _, step = options + defaults[len(options) :]
        whole, x = _get_shape(source), self._get(source)
        if shape == whole:
            return x
        length = 1 if len(shape) < len(whole) else shape[dim]
        if not all(type(n) is int for n in (begin or 0, length, step, whole[dim])):
            return None
        begin = (begin or 0) if (begin or 0) >= 0 else max(begin + whole[dim], 0)

        def cut(term: Contraction) -> None:
            term.slice(dim, begin, length, step)
            term.reshape(shape)

        return x.change(cut) if length else None

    def _is_coefficients(self, x: _Sum) -> bool:
        """Whether it is made of a sparse constant, and perhaps of weights."""
        return all(
            term.constants and all(v.source in self._owned for v in term.variables)
            for term in x.terms
        )

    def _follow_product(self, node: fx.Node) -> _Sum | None:
        operands = [self._get(x) for x in node.args]
        gains = False
        if get_packet(node) is not aten.mul:
            gains = any(map(self._is_coefficients, operands)) or (
                _is_tiny_product(node) and not any(map(_looks_up_matrices, operands))
            )
            if not gains:
                return None
        elif any(x.terms[0].constants and not x.gains for x in operands):
            # A mask is no faster for its zeros, and `0 * inf` stays a NaN.
            return None
        stored = [
            self._get_leaf(source) if x.adds or len(x.terms[0].variables) > 2 else x
            for source, x in zip(node.args, operands, strict=True)
        ]
        fallback = None
        try:
            fallback = _multiply(node, stored, gains)
            operands = [
                y if x.may_cancel and not self._is_coefficients(x) else x
                for x, y in zip(operands, stored, strict=True)
            ]
            fused = _multiply(node, operands, gains)
        except Irregular:
            return fallback
        apart = sum(x.count_products() for x in (*operands, fallback))
        is_small = len(fused.terms) <= _MOST_SUMMANDS and all(
            len(term.variables) <= _MOST_VARIABLES for term in fused.terms
        )
        return fused if is_small and fused.count_products() <= 2 * apart else fallback

    def plan(self, node: fx.Node) -> Polynomial | None:
        """None unless that is better than the node's own op."""
        is_joined = node.target is aten.cat.default
        parts: Sequence[Any] = node.args[0] if is_joined else [node]
        if getattr(node.target, "is_view", False) or not any(
            (x := self._sums.get(part)) and x.gains for part in parts
        ):
            return None
        polynomial = Polynomial(_get_shape(node))
        dim, begin = (*node.args, 0)[1] % len(polynomial.shape) if is_joined else 0, 0
        cost = estimate_op(node) if is_joined else 0
        try:
            for part in parts:
                x = self._get(part) if is_joined else self._sums[part]
                traced = part.meta["val"]
                if (traced.dtype, traced.ndim) != (
                    node.meta["val"].dtype,
                    len(polynomial.shape),
                ):
                    return None
                for term in x.terms:
                    polynomial.add(term, dim, begin)
                cost += x.cost
                begin += _get_shape(part)[dim] if is_joined else 0
        except Irregular:
            return None
        is_worth = (
            polynomial.has_rows() and estimate_polynomial(polynomial, node) < cost
        )
        return polynomial if is_worth else None


def _looks_up_matrices(x: _Sum) -> bool:
    """Then the rows that have one matrix share a product."""
    source, *others = (factor.source for factor in x.terms[0].factors)
    is_lookup = not others and get_packet(source) in LOOKUPS
    return is_lookup and sum(n != 1 for n in _get_shape(source)[1:]) > 1


def _multiply(node: fx.Node, operands: list[_Sum], gains: bool) -> _Sum:
    x, y = operands
    shape = spread = _get_shape(node)
    is_matrix_product = get_packet(node) is not aten.mul
    if is_matrix_product:
        spread = [*_get_shape(node.args[0]), shape[-1]]
    terms = []
    for left, right in ((s.copy(), t.copy()) for s in x.terms for t in y.terms):
        if is_matrix_product:
            left.dims.append([])
            right.dims.insert(-2, [])
        left.expand(spread)
        right.expand(spread)
        left.multiply(right)
        if is_matrix_product:
            left.sum([-2])
            del left.dims[-2]
        terms.append(left)
    return _Sum(terms, gains or x.gains or y.gains, x.cost + y.cost)


def find_polynomials(
    graph: fx.Graph, owned: Mapping[fx.Node, torch.Tensor | None]
) -> dict[fx.Node, Polynomial | None]:
    """With None for a node that only those need. `owned` has the inputs that are the
    model's own, each with its tensor if that may be taken for a constant."""
    if not any(get_packet(node) in (aten.mm, aten.bmm) for node in graph.nodes):
        return {}
    finder = _Finder(graph, owned)
    for node in graph.nodes:
        finder.visit(node)
    found: dict[fx.Node, Polynomial | None] = {}
    needed: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        if node.users and node not in needed:
            found[node] = None
        elif polynomial := finder.plan(node):
            found[node] = polynomial
            needed.update(polynomial.sources)
        else:
            needed.update(node.all_input_nodes)
    return found
