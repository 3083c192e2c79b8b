"""Tensors as sums of products, in index notation.

PyTorch turns an `einsum` into views and matrix products. A `Contraction` follows those
back to its factors. Its indices are axes, and a dimension is a list of axes, so a
reshape only regroups them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import fx


class Irregular(Exception):
    """The result has no such form."""


@dataclass(eq=False)
class Axis:
    # A number, or a SymPy expression.
    size: Any

    @property
    def estimate(self) -> int:
        """For comparing costs, in which a number of rows cancels out."""
        return self.size if isinstance(self.size, int) else 1


def put_rows_first(shape: Sequence[Any]) -> list[int]:
    """The order of dimensions in which a tensor's elements are numbered."""
    return sorted(range(len(shape)), key=lambda dim: isinstance(shape[dim], int))


def _divide(size: Any, part: Any) -> Any:
    """None unless `part` divides `size`."""
    if isinstance(size, int):
        return size // part if isinstance(part, int) and size % part == 0 else None
    quotient = size / part
    if quotient.is_Integer:
        return int(quotient)
    return quotient if quotient.as_numer_denom()[1] == 1 else None


@dataclass(frozen=True)
class Factor:
    """Elements of a tensor, by their positions under `put_rows_first`."""

    source: fx.Node
    offset: int
    strides: dict[Axis, int]
    # Those of a sparse constant.
    values: NDArray[np.float64] | None = None

    def list_nonzeros(self) -> tuple[dict[Axis, NDArray[Any]], NDArray[np.float64]]:
        """Of a constant: their indices along each axis, and their values."""
        assert self.values is not None
        view = np.lib.stride_tricks.as_strided(
            self.values[self.offset :],
            [1, *(axis.size for axis in self.strides)],
            [0, *(stride * self.values.itemsize for stride in self.strides.values())],
        )
        indices = view.nonzero()
        return dict(zip(self.strides, indices[1:], strict=True)), view[indices]


@dataclass
class Contraction:
    """`scale` times the product of `factors`, summed over the axes `summed`. Its methods
    change it in place."""

    scale: float
    factors: list[Factor]
    dims: list[list[Axis]]
    summed: list[Axis]
    # The share of its products in which no constant is zero.
    density: float = 1

    @staticmethod
    def of(
        source: fx.Node, shape: Sequence[Any], values: NDArray[np.float64] | None
    ) -> Contraction:
        dims = [[] if size == 1 else [Axis(size)] for size in shape]
        strides, stride = {}, 1
        for axis in reversed([x for dim in put_rows_first(shape) for x in dims[dim]]):
            if not isinstance(stride, int) or axis.size == 0:
                raise Irregular
            strides[axis], stride = stride, stride * axis.size
        density = 1.0 if values is None else np.count_nonzero(values) / values.size
        return Contraction(1, [Factor(source, 0, strides, values)], dims, [], density)

    @property
    def axes(self) -> list[Axis]:
        """Those of the result, from the outermost."""
        return [axis for dim in self.dims for axis in dim]

    @property
    def variables(self) -> list[Factor]:
        return [factor for factor in self.factors if factor.values is None]

    @property
    def constants(self) -> list[Factor]:
        return [factor for factor in self.factors if factor.values is not None]

    def adds_exact_numbers(self) -> bool:
        """Of one that `is_exact`: whether an element has several products."""
        if not self.summed:
            return False
        if len(self.constants) != 1:
            return True
        indices, values = self.constants[0].list_nonzeros()
        if not indices.keys() >= set(self.summed):
            return True
        kept = [along.tolist() for x, along in indices.items() if x not in self.summed]
        return len(set(zip(*kept, strict=True))) < len(values)

    def is_exact(self) -> bool:
        """Whether its products are one tensor's elements times powers of two."""
        fractions = (np.frexp(x.list_nonzeros()[1])[0] for x in self.constants)
        return len(self.variables) < 2 and all((abs(x) == 0.5).all() for x in fractions)

    def count_products(self) -> float:
        return self.density * math.prod(x.estimate for x in self.axes + self.summed)

    def copy(self) -> Contraction:
        """With axes of its own."""
        copied = replace(self)
        copied._substitute({x: [(Axis(x.size), 1)] for x in self.axes + self.summed})
        return copied

    def _substitute(self, changes: dict[Axis, list[tuple[Axis, int]]]) -> None:
        """Each index of `changes` becomes a sum of others, times their steps."""

        def rename(axes: Iterable[Axis]) -> list[Axis]:
            return [new for x in axes for new, _ in changes.get(x, [(x, 1)])]

        def restride(factor: Factor) -> Factor:
            strides = {
                new: stride * step
                for axis, stride in factor.strides.items()
                for new, step in changes.get(axis, [(axis, 1)])
            }
            return Factor(factor.source, factor.offset, strides, factor.values)

        self.dims, self.summed = list(map(rename, self.dims)), rename(self.summed)
        self.factors = list(map(restride, self.factors))

    def _split(self, axis: Axis, inner: Any) -> list[Axis]:
        if not isinstance(inner, int) or (outer := _divide(axis.size, inner)) is None:
            raise Irregular
        parts = [Axis(outer), Axis(inner)]
        self._substitute({axis: [(parts[0], inner), (parts[1], 1)]})
        return parts

    def reshape(self, shape: Sequence[Any]) -> None:
        rest, dims = self.axes, []
        for size in reversed(shape):
            dim: list[Axis] = []
            while size != 1:
                if not rest:
                    raise Irregular
                if _divide(size, rest[-1].size) is None:
                    rest[-1:] = self._split(rest[-1], size)
                dim.insert(0, rest.pop())
                size = _divide(size, dim[0].size)
            dims.append(dim)
        if rest:
            raise Irregular
        self.dims = dims[::-1]

    def permute(self, order: Sequence[int]) -> None:
        self.dims = [self.dims[dim] for dim in order]

    def expand(self, shape: Sequence[Any]) -> None:
        dims = list(self.dims)
        dims[:0] = [[] for _ in range(len(shape) - len(dims))]
        pairs = zip(dims, shape, strict=True)
        self.dims = [dim or ([] if size == 1 else [Axis(size)]) for dim, size in pairs]

    def slice(self, dim: int, begin: int, length: int, step: int = 1) -> None:
        if not self.dims[dim]:
            return
        outer, *inner = self.dims[dim]
        unit = math.prod(axis.size for axis in inner)
        if begin % unit or length % unit or (inner and step != 1):
            raise Irregular
        self.factors = [
            replace(x, offset=x.offset + begin // unit * x.strides.get(outer, 0))
            for x in self.factors
        ]
        kept = [(Axis(length // unit), step)] if length > unit else []
        self._substitute({outer: kept})

    def sum(self, dims: Iterable[int]) -> None:
        """Leaves them with a size of 1."""
        for dim in dims:
            self.summed = self.summed + self.dims[dim]
            self.dims[dim] = []

    def multiply(self, other: Contraction) -> None:
        """By one of the same shape, which has other axes."""
        rank = len(self.dims)
        self.scale, self.density = (
            self.scale * other.scale,
            self.density * other.density,
        )
        self.factors, self.summed = (
            self.factors + other.factors,
            self.summed + other.summed,
        )
        self.dims = self.dims + other.dims
        for dim in range(rank):
            done = 0
            while done < len(self.dims[dim]):
                if done == len(self.dims[rank + dim]):
                    raise Irregular
                own, theirs = (self.dims[k][-1 - done] for k in (dim, rank + dim))
                if own.size == theirs.size:
                    self._substitute({theirs: [(own, 1)]})
                    done += 1
                elif _divide(own.size, theirs.size) is None:
                    self._split(theirs, own.size)
                else:
                    self._split(own, theirs.size)
        if self.dims[rank:] != self.dims[:rank]:
            raise Irregular
        del self.dims[rank:]
