"""Rules for the ops that make, view and join tensors."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from .._bridge.private import is_known
from .._values import Operand, Size, Unsupported, Value, drop_dim, product, replace
from ._indexing import overwrite
from ._rows import join_rows
from ._table import RULES, Context, aten, rule

# What ATen passes for the open end of a slice.
_END = 2**63 - 1


@rule(aten.view.default, aten._unsafe_view, aten.reshape)
def _view(b: Context, x: Value, sizes: list[Size]) -> Value:
    if -1 not in sizes:
        return x.reshape(sizes)
    dim = sizes.index(-1)
    traced = b.traced.shape[dim]
    if isinstance(traced, int):
        return x.reshape(replace(sizes, dim, traced))
    # The very size of x keeps a row a row, which the fusion of edges must see.
    for k, size in enumerate(x.traced.shape):
        if is_known(size == traced):
            return x.reshape(replace(sizes, dim, x.size(k)))
    return x.reshape(
        replace(sizes, dim, product(x.sizes) // product(replace(sizes, dim)))
    )


@rule(aten.squeeze)
def _squeeze(b: Context, x: Value, dims: int | list[int] | None = None) -> Value:
    if x.shape is None or x.rank == 0:
        return x
    listed = (
        range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims
    )
    gone = {dim % x.rank for dim in listed if x.shape[dim] == 1}
    for dim in sorted(gone, reverse=True):
        x = x.squeeze(dim)
    return x


@rule(aten.transpose.int)
def transpose(b: Context, x: Value, first: int, second: int) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return x.permute(order)


@rule(aten.expand)
def _expand(b: Context, x: Value, sizes: list[Size], implicit: bool) -> Value:
    return x.expand(
        [x.size(k - len(sizes)) if n == -1 else n for k, n in enumerate(sizes)]
    )


def _from_start(b: Context, position: Size, size: Size) -> Size:
    if isinstance(position, int):
        return size + position if position < 0 else position
    if is_known(position.traced >= 0):
        return position
    return b.where(position < 0, position + size, position)


def _get_range(
    b: Context, x: Value, dim: int, begin: Size | None, end: Size | None
) -> tuple[Size, Size]:
    size = x.size(dim)

    def clamp(position: Size, low: Size) -> Size:
        return b.least(b.greatest(_from_start(b, position, size), low), size)

    begin = 0 if begin in (None, 0) else clamp(begin, 0)
    return begin, size if end in (None, _END) else clamp(end, begin)


@rule(aten.slice.Tensor)
def _slice(
    b: Context, x: Value, dim: int, begin: Size | None, end: Size | None, step: Size
) -> Value:
    if not isinstance(step, int):
        raise Unsupported("its step is not a constant")
    begin, end = _get_range(b, x, dim, begin, end)
    is_whole = (begin, end, step) == (0, x.size(dim), 1)
    return x if is_whole else x.slice(dim, begin, end, step)


@rule(aten.select.int)
def _select(b: Context, x: Value, dim: int, position: Size) -> Value:
    dim %= x.rank
    source, order = x.split_transpose()
    if x.rank > 2 and source is not x:
        return _select(b, source, order[dim], position).permute(drop_dim(order, dim))
    # Picked before the gather, a tower's linear layer can still move to the nodes.
    for name in ("sgrad.concat", "sgrad.gather"):
        if (origin := x.match(name)) and (
            other := origin.attributes["dim"] % x.rank
        ) != dim:
            count = 1 if name == "sgrad.gather" else len(origin.operands)
            picked = [
                _select(b, part, dim, position) for part in origin.operands[:count]
            ]
            return b.op(
                name, *picked, *origin.operands[count:], dim=other - (other > dim)
            )
    if x.size(dim) == 1 and position in (0, -1):
        return x.squeeze(dim)
    position = _from_start(b, position, x.size(dim))
    return x.slice(dim, position, position + 1).squeeze(dim)


@rule(aten.split_with_sizes, aten.unsafe_split_with_sizes)
def _split(b: Context, x: Value, sizes: Sequence[Size], dim: int) -> list[Value]:
    ends = list(accumulate(sizes))
    return [x.slice(dim, *pair) for pair in zip([0, *ends], ends, strict=False)]


@rule(aten.split.Tensor, aten.unsafe_split.Tensor)
def _split_evenly(b: Context, x: Value, size: Size, dim: int) -> list[Value]:
    full = [size] * (b.num_results - 1)
    return _split(b, x, [*full, x.size(dim) - sum(full)], dim)


@rule(aten.slice_scatter)
def _slice_scatter(
    b: Context,
    x: Value,
    part: Value,
    dim: int,
    begin: Size | None,
    end: Size | None,
    step: Size,
) -> Value:
    begin, end = _get_range(b, x, dim, begin, end)
    part = part.to(x.element)
    if step != 1:
        positions = b.iota(part.size(dim)) * step + begin
        return overwrite(b, x, dim % x.rank, positions, part)
    before = [] if begin == 0 else [x.slice(dim, 0, begin)]
    after = [] if end == x.size(dim) else [x.slice(dim, end, x.size(dim))]
    return b.concat([*before, part, *after], dim)


@rule(aten.select_scatter)
def _select_scatter(
    b: Context, x: Value, part: Value, dim: int, position: Size
) -> Value:
    position = _from_start(b, position, x.size(dim))
    before, after = x.slice(dim, 0, position), x.slice(dim, position + 1, x.size(dim))
    return b.concat([before, part.to(x.element).unsqueeze(dim), after], dim)


@rule(aten.cat.default)
def _cat(b: Context, parts: list[Value], dim: int) -> Value:
    # An empty vector may stand beside tensors of any rank.
    parts = [b.promote(x) for x in parts if x.rank == b.traced.ndim]
    joined = join_rows(parts, dim)
    return b.concat(parts, dim) if joined is None else joined


@rule(aten.constant_pad_nd)
def _pad(b: Context, x: Value, margins: list[Size], value: Operand) -> Value:
    for k, margin in enumerate(margins):
        dim, is_after = x.rank - 1 - k // 2, k % 2
        known = margin if isinstance(margin, int) else margin.traced
        if not is_known(known >= 0):
            cut = b.greatest(-margin, 0)
            bounds = (0, x.size(dim) - cut) if is_after else (cut, x.size(dim))
            x, margin = x.slice(dim, *bounds), b.greatest(margin, 0)
        if not is_known(known <= 0):
            border = b.full(replace(x.sizes, dim, margin), value, x.element)
            x = b.concat([x, border] if is_after else [border, x], dim)
    return x


@rule(aten.repeat)
def _repeat(b: Context, x: Value, counts: list[Size]) -> Value:
    sizes = [1] * (len(counts) - x.rank) + x.sizes
    pairs = list(zip(counts, sizes, strict=True))
    result = [product(pair) for pair in pairs]
    if all(1 in pair for pair in pairs):
        return x.expand(result)
    spread = x.reshape([n for size in sizes for n in (1, size)])
    return spread.expand([n for pair in pairs for n in pair]).reshape(result)


@rule(aten.flip)
def _flip(b: Context, x: Value, dims: list[int]) -> Value:
    for dim in dims if x.rank else ():
        x = x.gather(dim, (x.size(dim) - 1) - b.iota(x.size(dim)))
    return x


def _arange(b: Context, begin: Operand, end: Operand, step: Operand) -> Value:
    size = b.traced.shape[0]
    if not isinstance(size, int):
        if isinstance(step, float) or any(
            isinstance(x, Value) and x.is_float for x in (begin, end, step)
        ):
            raise Unsupported("its length depends on a fraction")
        span = end if begin == 0 else end - begin
        size = span if step == 1 else -(-span // step)
    # As in PyTorch, fractions are computed in f64.
    result = b.iota(size, "f64" if b.element[0] == "f" else b.element)
    result = result if step == 1 else result * step
    return b.promote(result if begin == 0 else result + begin)


def _eye(b: Context, rows: Size, columns: Size) -> Value:
    return b.promote(b.iota(rows).unsqueeze(1).equals(b.iota(columns)))


def _triangle(b: Context, x: Value, diagonal: int, is_upper: bool) -> Value:
    offset = b.iota(x.size(-1)) - b.iota(x.size(-2)).unsqueeze(1)
    return b.where(offset >= diagonal if is_upper else offset <= diagonal, x, 0)


def _same(b: Context, x: Value, *options: Any) -> Value:
    return x


RULES.update(
    {
        aten.alias: _same,
        aten.arange.default: lambda b, end, *_: _arange(b, 0, end, 1),
        aten.arange.start: lambda b, begin, end, *_: _arange(b, begin, end, 1),
        aten.arange.start_step: lambda b, begin, end, step, *_: _arange(
            b, begin, end, step
        ),
        aten.clone: _same,
        aten.copy.default: lambda b, x, source, *_: b.promote(source).expand(x.sizes),
        aten.detach: lambda b, x: x.detach(),
        aten.empty.memory_format: lambda b, sizes, *_: b.full(sizes, 0, b.element),
        aten.empty_like: lambda b, x, *_: b.full(x.sizes, 0, b.element),
        aten.empty_permuted: lambda b, sizes, *_: b.full(sizes, 0, b.element),
        aten.eye.default: lambda b, size, *_: _eye(b, size, size),
        aten.eye.m: lambda b, rows, columns, *_: _eye(b, rows, columns),
        aten.fill: lambda b, x, value: b.full(x.sizes, value, b.element),
        aten.full.default: lambda b, sizes, value, *_: b.full(sizes, value, b.element),
        aten.full_like: lambda b, x, value, *_: b.full(x.sizes, value, b.element),
        aten.lift_fresh_copy: _same,
        aten.new_empty: lambda b, x, sizes, *_: b.full(sizes, 0, b.element),
        aten.new_empty_strided: lambda b, x, sizes, *_: b.full(sizes, 0, b.element),
        aten.new_full: lambda b, x, sizes, value, *_: b.full(sizes, value, b.element),
        aten.new_ones: lambda b, x, sizes, *_: b.full(sizes, 1, b.element),
        aten.new_zeros: lambda b, x, sizes, *_: b.full(sizes, 0, b.element),
        aten.ones.default: lambda b, sizes, *_: b.full(sizes, 1, b.element),
        aten.ones_like: lambda b, x, *_: b.full(x.sizes, 1, b.element),
        aten.permute: lambda b, x, order: x.permute(order),
        aten.scalar_tensor: lambda b, value, *_: b.promote(value),
        aten.stack: lambda b, parts, dim: b.concat(
            [b.promote(x).unsqueeze(dim) for x in parts], dim
        ),
        aten.sym_numel: lambda b, x: b.index(product(x.sizes)),
        aten.sym_size.int: lambda b, x, dim: b.index(x.size(dim)),
        aten.t: lambda b, x: transpose(b, x, 0, -1),
        aten.tril: lambda b, x, diagonal: _triangle(b, x, diagonal, False),
        aten.triu: lambda b, x, diagonal: _triangle(b, x, diagonal, True),
        aten.unbind.int: lambda b, x, dim: [
            _select(b, x, dim, k) for k in range(b.num_results)
        ],
        aten.unsqueeze: lambda b, x, dim: x.unsqueeze(dim),
        aten.zero: lambda b, x: b.full(x.sizes, 0, b.element),
        aten.zeros.default: lambda b, sizes, *_: b.full(sizes, 0, b.element),
        aten.zeros_like: lambda b, x, *_: b.full(x.sizes, 0, b.element),
    }
)
