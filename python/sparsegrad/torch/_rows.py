"""Tensors that are a matrix in another shape, with a row for each point or edge.

Models of point clouds hold their edges as [batch, channels, points, neighbours], and a
linear layer takes any number of leading dimensions. The compiler fuses ops on the rows
of matrices, so rules work on the matrix, and give it its shape again. The next rule
undoes that, and the reshapes and transposes in between are never used.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._bridge.private import is_known
from .._values import Size, Value, product, static


class Rows(NamedTuple):
    """Stands for `matrix.reshape([*sizes, channels]).permute(order)`."""

    sizes: list[Size]
    order: list[int]

    @staticmethod
    def along(x: Value, dim: int) -> Rows:
        """For any tensor, at the cost of a transpose."""
        order = list(range(x.rank - 1))
        order.insert(dim, x.rank - 1)
        return Rows([*x.sizes[:dim], *x.sizes[dim + 1 :]], order)

    @staticmethod
    def find(x: Value, dim: int | None = None) -> Rows | None:
        """None unless `x` was made from rows, whose channels are now along `dim`."""
        source, order = x.split_transpose()
        if x.rank < 3 or source.shape is None:
            return None
        rows = Rows(source.sizes[:-1], order)
        if dim is not None and dim % x.rank != rows.channel_dim:
            return None
        if order != sorted(order):
            return rows if rows.channel_dim == 1 else None
        # A new dimension of size 1, such as that of a single head, keeps the rows.
        is_split = sum(size != 1 for size in source.shape[:-1]) > 1
        return rows if is_split and _get_matrix(source) is not None else None

    @property
    def channel_dim(self) -> int:
        return self.order.index(len(self.sizes))

    def flatten(self, x: Value) -> Value:
        x = self._align(x)
        return x.reshape([product(x.sizes[:-1]), x.size(-1)])

    def restore(self, matrix: Value) -> Value:
        return matrix.reshape([*self.sizes, matrix.size(1)]).permute(self.order)

    def convert(self, x: Value, gathers: bool) -> Value | None:
        """As `flatten` for an operand that may be broadcast, or None if that has a
        cost. If it `gathers`, a point's row may be repeated for its neighbours."""
        aligned = self._align(x)
        if (origin := aligned.match("sgrad.broadcast")) and (
            origin.operands[0].rank == x.rank and origin.operands[0].size(-1) != 1
        ):
            aligned = origin.operands[0]
        shape = aligned.shape or []
        repeated = [
            size == 1 and wanted != 1
            for size, wanted in zip(shape, static(self.sizes), strict=False)
        ]
        if aligned.match("sgrad.transpose") and sum(n != 1 for n in shape) > 1:
            return None
        matrix = aligned.reshape([product(aligned.sizes[:-1]), aligned.size(-1)])
        if not any(repeated):
            return matrix
        count, first = product(self.sizes), repeated.index(True)
        if matrix.size(0) == 1:
            return matrix.expand([count, matrix.size(1)])
        if not gathers or any(size != 1 for size in shape[first:-1]):
            return None
        return matrix.gather(0, x.b.iota(count) // product(self.sizes[first:]))

    def _align(self, x: Value) -> Value:
        rank = len(self.order)
        if x.rank < rank:
            x = x.reshape([*[1] * (rank - x.rank), *x.sizes])
        return x.permute(sorted(range(rank), key=self.order.__getitem__))


def _get_matrix(x: Value) -> Value | None:
    origin = x.match("sgrad.reshape")
    if not origin or origin.operands[0].rank != 2:
        return None
    width = origin.operands[0].size(1)
    return (
        origin.operands[0] if isinstance(width, int) and width == x.size(-1) else None
    )


def _has_shape(x: Value, shape: Any) -> bool:
    pairs = zip(x.traced.shape, shape, strict=False)
    return x.rank == len(shape) and all(is_known(m == n) for m, n in pairs)


def _is_gathered(x: Value) -> bool:
    matrix = _get_matrix(x.split_transpose()[0])
    return matrix is not None and matrix.match("sgrad.gather") is not None


def join_rows(parts: Sequence[Value], dim: int) -> Value | None:
    """Their concatenation, if that joins the channels of rows."""
    rows = next(filter(None, (Rows.find(x, dim) for x in parts)), None)
    if rows is None:
        return None
    matrices = [y for x in parts if (y := rows.convert(x, gathers=True)) is not None]
    if len(matrices) < len(parts):
        return None
    return rows.restore(parts[0].b.concat(matrices, 1))


def map_rows(build: Callable[..., Any], arguments: Sequence[Any], shape: Any) -> Any:
    """Calls the rule of an op on each element, whose result has the traced `shape`."""
    tensors = [x for x in arguments if isinstance(x, Value) and x.rank]
    whole = [x for x in tensors if _has_shape(x, shape)]
    rows = next(filter(None, map(Rows.find, whole)), None)
    if rows is None:
        return build(*arguments)
    gathers = any(map(_is_gathered, whole))
    matrices: dict[Value, Value] = {}
    for x in tensors:
        if (matrix := rows.convert(x, gathers)) is None:
            return build(*arguments)
        # The rule asks for the operand's dtype, and the matrix may be another node's.
        matrices[x] = copy.copy(matrix)
        matrices[x].traced = x.traced
    built = build(
        *(matrices.get(x, x) if isinstance(x, Value) else x for x in arguments)
    )
    if isinstance(built, list):
        return [rows.restore(built[0]), *built[1:]]
    return rows.restore(built)
