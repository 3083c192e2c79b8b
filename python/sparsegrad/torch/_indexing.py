"""Rules for the ops that read and write by index.

Each becomes a gather or a scatter of whole slices by one list of indices, which is
the form that the compiler fuses. Only where the indices differ within a slice is
the tensor flattened, so that a slice is one element.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from .._bridge.private import is_known
from .._values import Operand, Size, Unsupported, Value, product, replace
from ._table import RULES, Context, aten, rule

_LIST = "#sparse_tensor.encoding<{map = (i) -> (i: compressed)}>"
_KINDS = {"add": "sum", "amax": "max", "amin": "min", "multiply": "prod"}


def find_true(b: Context, mask: Value) -> Value:
    """The row-major positions of the elements that are not zero."""
    flags = mask.to("i1").flatten().to("f32")
    size = flags.size(0) if isinstance(flags.size(0), int) else "?"
    entries = flags.op("sgrad.to_sparse", type=f"tensor<{size}xf32, {_LIST}>")
    return entries.op("sgrad.indices").squeeze(0)


def _check(b: Context, indices: Value, size: Size) -> Value:
    """`indices` as i64, where a sum of them would hide that one is out of range."""
    return b.iota(size).gather(0, indices.flatten()).reshape(indices.sizes)


def _wrap(b: Context, indices: Value, size: Size) -> Value:
    """Counts negative indices from the end, and leaves wrong ones for the message."""
    shifted = indices + size
    return b.where((indices < 0) & (shifted >= 0), shifted, indices)


def overwrite(b: Context, x: Value, dim: int, indices: Value, slices: Value) -> Value:
    """Of the slices with one index the last stays, and as in PyTorch all get its
    gradient."""
    count, size = indices.size(0), x.size(dim)
    order, none = b.iota(count, "f64"), b.full([size], -1, "f64")
    last = none.op("sgrad.scatter_reduce", indices, order, kind="max")
    sources = b.where(last < 0, b.iota(size) + count, last.to("i64"))
    result = b.concat([slices.detach(), x], dim).gather(dim, sources)
    if not x.is_float:
        return result
    zeros = slices - slices.detach()
    return result.op(
        "sgrad.scatter_add", indices, b.where(zeros.equals(0), zeros, 0), dim=dim
    )


def _scatter(
    b: Context,
    x: Value,
    dim: int,
    indices: Value,
    slices: Value,
    kind: str | None,
    include_self: bool = True,
) -> Value:
    if kind is None:
        return overwrite(b, x, dim, indices, slices)
    kind = _KINDS.get(kind, kind)
    if kind == "sum" and include_self:
        if dim == 0 and slices in b.column_copies:
            # There are fewer nodes than edges to reorder.
            source, reorder = b.column_copies[slices]
            zeros = b.full([x.size(0), source.size(1)], 0, x.element)
            return x + reorder(zeros.op("sgrad.scatter_add", indices, source))
        return x.op("sgrad.scatter_add", indices, slices, dim=dim)
    options = {"kind": kind, "include_self": include_self}
    if kind in ("max", "min") and not include_self:
        options["base_ties"] = True
    return x.op("sgrad.scatter_reduce", indices, slices, dim=dim, **options)


def _scatter_slices(
    b: Context, x: Value, dim: int, indices: Value, slices: Value, *options: Any
) -> Value:
    if x.rank == 0:
        raise Unsupported("the tensor has no dimensions")
    return _scatter(b, x, dim % x.rank, indices.flatten(), slices, *options)


# ---------------------------------------------------------------------------------
# An index for each element
# ---------------------------------------------------------------------------------


def _find_line(x: Value, dim: int, indices: Value) -> Value | None:
    """The vector that `indices` repeats, if it picks whole slices of `x`."""
    if indices.rank == 1:
        return indices
    sizes = zip(x.traced.shape, indices.traced.shape, strict=True)
    if not all(k == dim or is_known(m == n) for k, (m, n) in enumerate(sizes)):
        return None
    if all(size == 1 for size in replace(indices.sizes, dim)):
        return indices.line[0] if indices.line else indices.flatten()
    return indices.line[0] if indices.line and indices.line[1] == dim else None


def _get_positions(b: Context, x: Value, dim: int, indices: Value) -> Value:
    """Where the elements that `indices` picks along `dim` lie in the flat `x`."""
    positions = _check(b, indices, x.size(dim)) * product(x.sizes[dim + 1 :])
    for k in range(x.rank):
        if k != dim:
            along = b.iota(indices.size(k)) * product(x.sizes[k + 1 :])
            positions += along.reshape(replace([1] * x.rank, k, indices.size(k)))
    return positions.flatten()


def take_along(b: Context, x: Value, dim: int, indices: Value) -> Value:
    if x.rank == 1:
        return x.gather(0, indices)
    positions = _get_positions(b, x, dim % x.rank, indices)
    return x.flatten().gather(0, positions).reshape(indices.sizes)


def _require_same_rank(x: Value, indices: Value) -> None:
    if x.rank == 0 or x.rank != indices.rank:
        raise Unsupported("the tensor or its indices have no dimensions")


@rule(aten.gather.default)
def _gather(b: Context, x: Value, dim: int, indices: Value, is_sparse: bool) -> Value:
    if is_sparse:
        raise Unsupported("its gradient is to be sparse")
    _require_same_rank(x, indices)
    line = _find_line(x, dim % x.rank, indices)
    return take_along(b, x, dim, indices) if line is None else x.gather(dim, line)


@rule(aten.scatter, aten.scatter_reduce)
def _scatter_along(
    b: Context,
    x: Value,
    dim: int,
    indices: Value,
    source: Operand,
    kind: str | None = None,
    include_self: bool = True,
) -> Value:
    _require_same_rank(x, indices)
    dim %= x.rank
    if not isinstance(source, Value) or source.shape is None:
        source = b.full(indices.sizes, source, x.element)
    else:
        for k, (m, n) in enumerate(
            zip(source.traced.shape, indices.traced.shape, strict=True)
        ):
            if not is_known(m == n):
                source = source.slice(k, 0, indices.size(k))
    if (line := _find_line(x, dim, indices)) is not None:
        return _scatter(b, x, dim, line, source, kind, include_self)
    positions = _get_positions(b, x, dim, indices)
    flat = _scatter(b, x.flatten(), 0, positions, source.flatten(), kind, include_self)
    return flat.reshape(x.sizes)


# ---------------------------------------------------------------------------------
# Subscripts
# ---------------------------------------------------------------------------------


@dataclass
class _Selection:
    """x[subscripts] as slices along `dim` of `table`, which is x with its indexed
    dimensions moved together, as `order` says, and merged."""

    order: list[int]
    table: Value
    dim: int
    indices: Value

    @property
    def sizes(self) -> list[Size]:
        return replace(self.table.sizes, self.dim, *self.indices.sizes)


def _select(b: Context, x: Value, subscripts: list[Value | None]) -> _Selection:
    dims: list[int] = []
    # For each subscript, indices and how many places they count through.
    lists: list[tuple[Value, Size]] = []
    dim = 0
    for subscript in subscripts:
        if subscript is None:
            dim += 1
            continue
        is_mask = subscript.element == "i1"
        count = subscript.rank if is_mask else 1
        if count == 0:
            raise Unsupported("a mask has no dimensions")
        sizes = x.sizes[dim : dim + count]
        size = product(sizes)
        indices = (
            find_true(b, subscript.expand(sizes))
            if is_mask
            else _wrap(b, subscript, size)
        )
        lists.append((indices, size))
        dims += range(dim, dim + count)
        dim += count

    indices, total = lists[0]
    if lists[1:]:
        indices = _check(b, indices, total)
        for more, size in lists[1:]:
            indices, total = (
                indices * size + _check(b, more, size),
                product([total, size]),
            )
    # As in NumPy, the new dimensions go first if the indexed ones lie apart.
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    others = [k for k in range(x.rank) if k not in dims]
    order = [*others[:first], *dims, *others[first:]]
    sizes = [x.size(k) for k in others]
    sizes.insert(first, total)
    return _Selection(
        order, x.permute(order).reshape(sizes) if dims[1:] else x, first, indices
    )


@rule(aten.index.Tensor, aten._unsafe_index)
def _index(b: Context, x: Value, subscripts: list[Value | None]) -> Value:
    chosen = _select(b, x, subscripts)
    result = chosen.table.gather(chosen.dim, chosen.indices.flatten())
    return result if chosen.indices.rank == 1 else result.reshape(chosen.sizes)


@rule(aten.index_put, aten._unsafe_index_put)
def _index_put(
    b: Context,
    x: Value,
    subscripts: list[Value | None],
    source: Value,
    accumulate: bool,
) -> Value:
    source, mask = source.to(x.element), subscripts[0]
    is_number = all(size == 1 for size in source.sizes)
    if mask is not None and mask.element == "i1" and not subscripts[1:] and is_number:
        mask = mask.reshape(mask.sizes + [1] * (x.rank - mask.rank))
        number = source.reshape([])
        return b.where(mask, x + number if accumulate else number, x)

    chosen = _select(b, x, subscripts)
    while source.rank > len(chosen.sizes):
        source = source.squeeze(0)
    slices, indices = source.expand(chosen.sizes), chosen.indices.flatten()
    if chosen.indices.rank != 1:
        slices = slices.reshape(
            replace(chosen.table.sizes, chosen.dim, indices.size(0))
        )
    result = _scatter(
        b, chosen.table, chosen.dim, indices, slices, "sum" if accumulate else None
    )
    if chosen.table is x:
        return result
    result = result.reshape([x.size(k) for k in chosen.order])
    return result.permute(sorted(range(x.rank), key=chosen.order.__getitem__))


# ---------------------------------------------------------------------------------
# Others
# ---------------------------------------------------------------------------------


@rule(aten.embedding)
def _embedding(
    b: Context,
    table: Value,
    indices: Value,
    padding: int,
    scales: bool,
    is_sparse: bool,
) -> Value:
    if scales:
        raise Unsupported("its gradient is to be scaled by frequency")
    listed = indices.flatten()
    rows = table.gather(0, listed)
    if padding != -1:
        rows = b.where(listed.equals(padding).unsqueeze(1), rows.detach(), rows)
    return rows if indices.rank == 1 else rows.reshape([*indices.sizes, table.size(1)])


@rule(aten.index_fill)
def _index_fill(
    b: Context, x: Value, dim: int, indices: Value, value: Operand
) -> Value:
    """Unlike in an assignment, a slice that is listed twice gives its gradient once."""
    size, listed = x.size(dim), indices.flatten()
    counts = b.full([size], 0, "f32").op(
        "sgrad.scatter_add", _wrap(b, listed, size), b.full(listed.sizes, 1, "f32")
    )
    is_listed = (counts > 0).reshape(replace([1] * x.rank, dim % x.rank, size))
    return b.where(is_listed, b.promote(value), x)


@rule(aten.nonzero)
def _nonzero(b: Context, x: Value) -> Value:
    if x.rank == 0:
        raise Unsupported("the tensor has no dimensions")
    rest, columns = find_true(b, x).unsqueeze(1), []
    for size in x.sizes[:0:-1]:
        columns.append(b.binary("rem", rest, size))
        rest = b.binary("div", rest, size)
    return b.concat([rest, *reversed(columns)], 1)


@rule(aten.masked_select)
def _masked_select(b: Context, x: Value, mask: Value) -> Value:
    x, mask = b.broadcast(x, mask)
    return x.flatten().gather(0, find_true(b, mask))


@rule(aten.repeat_interleave.Tensor)
def repeat_positions(b: Context, counts: Value, total: Size | None) -> Value:
    """Position i, `counts[i]` times: a count of the runs that have ended."""
    b.require(
        b.concat([counts, b.full([1], 0, counts.element)], 0)
        .reduce("min")
        .op("tensor.extract")
        >= 0,
        "a repeat count is negative",
    )
    ends = counts.op("sgrad.cumsum")
    last = b.concat([b.full([1], 0, counts.element), ends], 0).reduce("max")
    length = last.op("tensor.extract").to("index")
    if total is not None:
        b.require(
            length.equals(total), "the repeat counts do not add up to 'output_size'"
        )
    ones = b.full(counts.sizes, 1, counts.element)
    marks = b.full([length + 1], 0, counts.element).op("sgrad.scatter_add", ends, ones)
    return marks.op("sgrad.cumsum").slice(0, 0, length)


RULES.update(
    {
        aten.index_add.default: lambda b, x, dim, indices, slices, alpha: (
            _scatter_slices(
                b, x, dim, indices, slices if alpha == 1 else slices * alpha, "sum"
            )
        ),
        aten.index_copy: lambda b, x, dim, indices, slices: _scatter_slices(
            b, x, dim, indices, slices, None
        ),
        aten.index_reduce: _scatter_slices,
        aten.index_select.default: lambda b, x, dim, indices: x.gather(
            dim, indices.flatten()
        ),
        aten.scatter_add.default: partial(_scatter_along, kind="sum"),
    }
)
