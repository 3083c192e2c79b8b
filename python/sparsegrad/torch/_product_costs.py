"""What a polynomial costs, and what the ops cost that it would replace.

The unit is about a nanosecond of one core, for a forward and a backward pass in f32.
Reading the operands and writing the result count on neither side.
"""

import math
from typing import Any

from torch import fx

from ._polynomials import RESULT, Polynomial
from ._table import aten, get_packet, get_sizes

LOOKUPS = aten.embedding, aten.index, aten.index_select
_SCATTERS = aten.index_add, aten.scatter_add, aten.scatter_reduce

_LANES = 16
# Assumed for a symbolic size.
_ROWS = 128
# An element that an op stores, and the next one loads.
_ELEMENT = 0.5
# A multiplication in one large matrix product, and in a batch of small ones.
_IN_PRODUCT, _IN_BATCH = 0.035, 0.12
# Setting up each product of a batch.
_MATRIX = 280
# One factor of one term, for a vector of channels.
_FACTOR = 3.5
# Moving a column so that the channels are adjacent.
_COLUMN = 2.2


def _count(*sizes: Any) -> int:
    total = math.prod(sizes)
    if isinstance(total, int):
        return total
    return int(total.subs(dict.fromkeys(total.free_symbols, _ROWS)))


def _count_vectors(length: int) -> int:
    return -(-length // _LANES)


def _count_tiles(channels: int) -> int:
    """The kernel takes what fills no vector in fours, and then one by one."""
    return channels // _LANES + channels % _LANES // 4 + channels % 4


def estimate_op(node: fx.Node) -> float:
    shape = get_sizes(node.meta["val"])
    packet = get_packet(node)
    if packet is aten.clone:
        # That is how `einsum` transposes.
        return _COLUMN * _count(*shape)
    if packet in (aten.select, aten.slice):
        # Its gradient has the size of the whole.
        return 2 * _ELEMENT * _count(*get_sizes(node.args[0].meta["val"]))
    if getattr(node.target, "is_view", False) or packet is aten._unsafe_view:
        return 0
    if packet not in (aten.mm, aten.bmm):
        return _ELEMENT * _count(*shape)
    depth = get_sizes(node.args[0].meta["val"])[-1]
    products = _count(*shape[:-1], depth) * _LANES * _count_vectors(_count(shape[-1]))
    if (batch := _count(*shape[:-2])) == 1:
        return _IN_PRODUCT * products
    return _MATRIX * batch + _IN_BATCH * products


def _is_scattered(node: fx.Node) -> bool:
    return all(
        get_packet(user) in _SCATTERS
        or (getattr(user.target, "is_view", False) and _is_scattered(user))
        for user in node.users
    )


def estimate_polynomial(polynomial: Polynomial, node: fx.Node) -> float:
    # The columns of these are moved on the nodes, of which there are fewer.
    free = {
        k for k, x in enumerate(polynomial.operands) if get_packet(x.source) in LOOKUPS
    }
    free |= {RESULT} if _is_scattered(node) else set()
    runs = {run for _, term in polynomial.terms for run in term}
    moved = {run.matrix for run in runs if run.step > 1} - free
    columns = sum(run.length if run.step else 1 for run in runs if run.matrix in moved)
    # The compiler adds up like terms, of which a symmetric constant has many.
    terms = {(result, *sorted(factors)) for _, (result, *factors) in polynomial.terms}
    factors = sum((len(term) - 1) * _count_tiles(term[0].length) for term in terms)
    return _count(polynomial.num_rows) * (_FACTOR * factors + _COLUMN * columns)
