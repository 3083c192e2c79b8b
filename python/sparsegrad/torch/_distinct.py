"""Rules for the ops that find distinct values, count them, or reduce runs of rows."""

import math
from typing import Any

from .._bridge.private import estimate
from .._values import Size, Unsupported, Value
from ._indexing import find_true, repeat_positions, take_along
from ._table import RULES, Context, aten, rule

# Slices are sorted by one element after another, so this many is about the limit.
_WIDEST_SLICE = 8


def _count(b: Context, indices: Value, size: Size) -> Value:
    ones = b.full(indices.sizes, 1, "i64")
    return b.full([size], 0, "i64").op("sgrad.scatter_add", indices, ones)


def _find_runs(b: Context, keys: list[Value], sorts: bool) -> list[Value]:
    """The first position of each distinct tuple of `keys`, each position's tuple, and
    how often each occurs."""
    count = keys[0].size(0)
    order = places = b.iota(count)
    for k, key in enumerate(reversed(keys) if sorts else ()):
        moves = (key.gather(0, order) if k else key).op("sgrad.argsort")
        order = order.gather(0, moves) if k else moves
    is_first, before = places.equals(0), b.binary("max", places - 1, 0)
    for key in keys:
        key = key.detach().gather(0, order)
        is_first |= key.differs(key.gather(0, before))
    firsts = order.gather(0, find_true(b, is_first))
    runs = is_first.to("i64").op("sgrad.cumsum") - 1
    inverse = b.full([count], 0, "i64").op("sgrad.scatter_add", order, runs)
    return [firsts, inverse, _count(b, runs, firsts.size(0))]


def _unique(
    b: Context, x: Value, dim: int | None, sorts: bool, *wanted: bool
) -> list[Value | None]:
    if x.is_float:
        # PyTorch refuses their gradient, and its order of NaNs varies.
        raise Unsupported("its elements are floats")
    if dim is None:
        firsts, inverse, counts = _find_runs(b, [x.flatten()], sorts)
        distinct, inverse = x.flatten().gather(0, firsts), inverse.reshape(x.sizes)
    else:
        dim %= x.rank
        others = [k for k in range(x.rank) if k != dim]
        width = math.prod(x.traced.shape[k] for k in others)
        if not 0 < estimate(width) <= _WIDEST_SLICE:
            raise Unsupported("its slices are empty or long")
        # Dynamo compiles anew if it changes.
        width = int(width)
        lines = x.permute([*others, dim]).reshape([width, x.size(dim)])
        keys = [lines.slice(0, k, k + 1).squeeze(0) for k in range(width)]
        firsts, inverse, counts = _find_runs(b, keys, sorts)
        distinct = x.gather(dim, firsts)
    extras = zip((inverse, counts), wanted, strict=True)
    return [distinct, *(y if is_wanted else None for y, is_wanted in extras)]


@rule(aten.bincount.default)
def _bincount(b: Context, x: Value, weights: Value | None, least: Size) -> Value:
    x = x.to("i64")
    size = b.concat([x + 1, b.full([1], least, "i64")], 0).reduce("max")
    length = size.op("tensor.extract").to("index")
    if weights is None:
        return _count(b, x, length)
    if not weights.is_float or weights.traced.dtype != b.traced.dtype:
        raise Unsupported("it converts its weights")
    return b.full([length], 0, b.element).op("sgrad.scatter_add", x, weights)


@rule(aten._convert_indices_from_coo_to_csr.default)
def _compress(b: Context, rows: Value, size: Size, *_: Any) -> Value:
    counts = b.concat([b.full([1], 0, "i64"), _count(b, rows, size)], 0)
    return b.promote(counts.op("sgrad.cumsum"))


def _pick_first_top(b: Context, rows: Value, bags: Value, count: Size) -> Value:
    """Each bag's maximum, or 0. The first of a tie gets all of the gradient, and a NaN
    wins only if it comes first."""
    length, width, places = rows.size(0), rows.size(1), b.iota(rows.size(0))
    before = bags.gather(0, b.binary("max", places - 1, 0))
    is_first = (places.equals(0) | bags.differs(before)).unsqueeze(1)
    extreme = b.where(is_first, b.promote(math.inf), -math.inf)
    keys = b.where(rows.differs(rows), extreme, rows.detach())
    options = {"kind": "max", "include_self": False}
    zeros = b.full([count, width], 0, rows.element)
    tops = zeros.op("sgrad.scatter_reduce", bags, keys, **options)
    # Counted from the end, so that an empty bag has 0, and reads the padding.
    ranks = (b.tensor(length, "f64") - b.iota(length, "f64")).unsqueeze(1)
    ranks = b.where(keys < tops.gather(0, bags), 0, ranks)
    best = zeros.to("f64").op("sgrad.scatter_reduce", bags, ranks, **options)
    padded = b.concat([rows, b.full([1, width], 0, rows.element)], 0)
    return take_along(b, padded, 0, length - best.to("i64"))


@rule(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def _embedding_bag(
    b: Context,
    table: Value,
    indices: Value,
    offsets: Value,
    scales: bool,
    mode: int,
    is_sparse: bool,
    weights: Value | None,
    has_end: bool,
    padding: int,
) -> list[Value | None]:
    if scales:
        raise Unsupported("its gradient is to be scaled by frequency")
    count = offsets.size(0) - has_end
    total = b.full([1], indices.size(0), "i64")
    bounds = b.concat([offsets.to("i64").slice(0, 0, count), total], 0)
    lengths = bounds.slice(0, 1, count + 1) - bounds.slice(0, 0, count)
    bags = repeat_positions(b, lengths, indices.size(0))
    if padding != -1:
        kept = find_true(b, indices.differs(padding))
        indices, bags = indices.gather(0, kept), bags.gather(0, kept)
        weights = weights if weights is None else weights.gather(0, kept)
    rows = table.gather(0, indices)
    if mode == 2:
        return [_pick_first_top(b, rows, bags, count), None, None, None]
    rows = rows if weights is None else rows * weights.unsqueeze(1)
    zeros = b.full([count, table.size(1)], 0, b.element)
    sums = zeros.op("sgrad.scatter_add", bags, rows)
    if mode == 1:
        sums /= b.promote(b.binary("max", _count(b, bags, count), 1)).unsqueeze(1)
    return [sums, None, None, None]


RULES.update(
    {
        aten._unique2.default: lambda b, x, _, *wanted: _unique(
            b, x, None, True, *wanted
        ),
        aten.unique_dim.default: lambda b, x, dim, _, *wanted: _unique(
            b, x, dim, True, *wanted
        ),
        aten.unique_consecutive.default: lambda b, x, inverse, counts, dim: _unique(
            b, x, dim, False, inverse, counts
        ),
    }
)
