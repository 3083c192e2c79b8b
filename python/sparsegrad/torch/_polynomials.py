"""Builds `sgrad.polynomial` for a tensor that is a sum of contractions."""

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import fx

from .._values import Size, Value, product
from ._contractions import Axis, Contraction, Factor, Irregular, put_rows_first
from ._table import Context, get_sizes

# A shorter axis fills no vector, so its terms are listed like any others.
_LEAST_CHANNELS = 8
# These bound the op's table, and the copy of a weight that each row gets.
_MOST_TERMS, _MOST_COLUMNS, _MOST_SHARED_COLUMNS = 1 << 15, 1 << 16, 1 << 14


class _Run(NamedTuple):
    matrix: int
    first: int
    step: int
    length: int


# A coefficient, and the runs of the result and of the factors.
_Term = tuple[float, Sequence[_Run]]
RESULT = -1


def _build(b: Context, operands: list[Value], width: int, terms: list[_Term]) -> Value:
    numbers: dict[_Run, int] = {}
    degree = max((len(runs) - 1 for _, runs in terms), default=0)
    table = []
    for _, runs in terms:
        table += [numbers.setdefault(run, len(numbers)) for run in runs]
        table += [-1] * (degree + 1 - len(runs))
    bits = ", ".join(f"0x{struct.pack('>d', factor).hex()}" for factor, _ in terms)
    return b.op(
        "sgrad.polynomial",
        *operands,
        widths=[*(x.size(1) for x in operands), width],
        runs=[n for x in numbers for n in (x.matrix % (len(operands) + 1), *x[1:])],
        terms=table,
        coefficients=f"array<f64{': ' * bool(bits)}{bits}>".encode(),
        degree=degree,
    )


class _Packing:
    """Puts the channels of each run side by side, as the kernel's vectors need them.
    e3nn keeps them apart, with the components of a channel adjacent."""

    def __init__(self, runs: Iterable[_Run]) -> None:
        self.width, self.places = 0, dict[_Run, _Run]()
        for run in sorted(runs):
            step = min(run.step, 1)
            self.places[run] = run._replace(first=self.width, step=step)
            self.width += run.length if step else 1

    def _copy(self, b: Context, x: Value, width: int, packs: bool) -> Value:
        terms: list[_Term] = []
        for pair in self.places.items():
            source, target = pair if packs else pair[::-1]
            length = source.length if source.step else 1
            runs = (
                target._replace(matrix=RESULT, length=length),
                source._replace(matrix=0, length=length),
            )
            terms.append((1, runs))
        return _build(b, [x], width, terms)

    def pack(self, b: Context, x: Value) -> Value:
        """A node's row is packed once for all its edges."""
        if (origin := x.match("sgrad.gather")) and origin.attributes["dim"] % 2 == 0:
            table, indices = origin.operands
            return self.pack(b, table).gather(0, indices)
        return self._copy(b, x, self.width, packs=True)

    def unpack(self, b: Context, x: Value, width: int) -> Value:
        return self._copy(b, x, width, packs=False)


class _Operand(NamedTuple):
    """A matrix: the rows of `source`, or else its elements from `begin` on in each row.
    With `chooser`, it is the product of that node's rows and of `source`."""

    source: fx.Node
    width: int
    begin: int | None = None
    chooser: fx.Node | None = None


def _count_elements(node: fx.Node) -> Any:
    return math.prod(get_sizes(node.meta["val"]))


def _get_span(strides: dict[Axis, int]) -> int:
    return 1 + sum(int(axis.size - 1) * stride for axis, stride in strides.items())


def _has_rows(factor: Factor, row: Axis) -> bool:
    if row not in factor.strides:
        return False
    width, others = factor.strides[row], dict(factor.strides)
    del others[row]
    if (
        factor.values is not None
        or _count_elements(factor.source) != row.size * width
        or factor.offset + _get_span(others) > width
    ):
        raise Irregular
    return True


class _Choice(NamedTuple):
    """Weights, and a factor that only mixes their slices, as a one-hot element does."""

    weights: Factor
    chooser: Factor
    axis: Axis


def _find_choice(term: Contraction, row: Axis) -> _Choice | None:
    for axis in term.summed:
        pair = sorted(
            (x for x in term.factors if axis in x.strides),
            key=lambda x: row in x.strides,
        )
        if len(pair) != 2 or any(x.values is not None or x.offset for x in pair):
            continue
        weights, chooser = pair
        if (
            row not in weights.strides
            and _has_rows(chooser, row)
            and chooser.strides == {row: axis.size, axis: 1}
            and _count_elements(weights.source) == axis.size * weights.strides[axis]
        ):
            return _Choice(weights, chooser, axis)
    return None


def _enumerate(
    constants: list[Factor], axes: list[Axis]
) -> tuple[dict[Axis, NDArray[Any]], NDArray[np.float64]]:
    """The indices at which no constant is zero, and the constants' products there."""
    indices: dict[Axis, NDArray[Any]] = {}
    products = np.ones(1)
    bound = {axis for factor in constants for axis in factor.strides}
    tables = [factor.list_nonzeros() for factor in constants] + [
        ({axis: np.arange(axis.size)}, np.ones(axis.size))
        for axis in axes
        if axis not in bound
    ]
    for more, values in tables:
        if len(products) * len(values) > 64 * _MOST_TERMS:
            raise Irregular
        agree = np.ones((len(products), len(values)), bool)
        for axis in more.keys() & indices.keys():
            agree &= indices[axis][:, None] == more[axis]
        old, new = agree.nonzero()
        indices = {axis: along[old] for axis, along in indices.items()}
        indices |= {axis: along[new] for axis, along in more.items()}
        products = products[old] * values[new]
    return indices, products


@dataclass
class Polynomial:
    """How to compute a node of a graph of ATen ops from earlier ones."""

    shape: list[Any]
    num_rows: Any = None
    operands: list[_Operand] = field(default_factory=list)
    terms: list[_Term] = field(default_factory=list)
    # Those whose values are in the coefficients.
    constants: set[fx.Node] = field(default_factory=set)

    @property
    def sources(self) -> list[fx.Node]:
        return [
            n for x in self.operands for n in (x.source, x.chooser) if n is not None
        ]

    @property
    def width(self) -> int:
        return int(math.prod(self.shape) // self.num_rows)

    def add(self, term: Contraction, dim: int = 0, begin: int = 0) -> None:
        """Adds to the result, from `begin` on along `dim`."""
        row, *inner = term.axes or [Axis(0)]
        if self.num_rows not in (None, row.size) or not all(
            isinstance(axis.size, int) for axis in inner + term.summed
        ):
            raise Irregular
        self.num_rows = row.size
        if not row.size or (begin and not any(term.dims[:dim])):
            raise Irregular
        strides: dict[Axis, int] = {}
        for k, axes in enumerate(term.dims):
            stride = math.prod(self.shape[k + 1 :])
            for axis in reversed(axes):
                strides[axis], stride = stride, stride * axis.size
        if strides.pop(row) != self.width or self.width > _MOST_COLUMNS:
            raise Irregular

        offset = begin and begin * math.prod(self.shape[dim + 1 :])
        choice = _find_choice(term, row)
        places = [(RESULT, offset, strides), *self._place_factors(term, row, choice)]
        # Of equally long axes, the result's innermost makes the best channel.
        axes = [
            x for x in inner[::-1] + term.summed if not (choice and x is choice.axis)
        ]
        free = [x for x in axes if all(x not in c.strides for c in term.constants)]
        channel = max(free, key=lambda axis: axis.estimate, default=Axis(1))
        if channel.size < _LEAST_CHANNELS:
            channel = Axis(1)
        indices, products = _enumerate(
            term.constants, [axis for axis in axes if axis is not channel]
        )
        if len(self.terms) + len(products) > _MOST_TERMS:
            raise Irregular
        columns = []
        for matrix, offset, strides in places:
            firsts = np.full(len(products), offset)
            for axis in indices.keys() & strides.keys():
                firsts += indices[axis] * strides[axis]
            step = strides.get(channel, 0)
            columns.append(
                [_Run(matrix, n, step, channel.size) for n in firsts.tolist()]
            )
        coefficients = (products * term.scale).tolist()
        self.terms += zip(coefficients, zip(*columns, strict=True), strict=True)
        self.constants.update(factor.source for factor in term.constants)

    def _place_factors(
        self, term: Contraction, row: Axis, choice: _Choice | None
    ) -> list[tuple[int, int, dict[Axis, int]]]:
        """For each variable: its matrix, its first column and its strides."""
        found, factors = [], term.variables
        if choice:
            weights, chooser, axis = choice
            operand = _Operand(weights.source, weights.strides[axis], 0, chooser.source)
            found.append((operand, 0, weights.strides))
            factors = [x for x in factors if x is not weights and x is not chooser]
        for x in factors:
            if _has_rows(x, row):
                found.append((_Operand(x.source, x.strides[row]), x.offset, x.strides))
            elif (span := _get_span(x.strides)) <= _MOST_SHARED_COLUMNS:
                found.append((_Operand(x.source, span, x.offset), 0, x.strides))
            else:
                raise Irregular
        if any(row in x.strides for x in term.constants) or any(
            operand.width > _MOST_COLUMNS for operand, *_ in found
        ):
            raise Irregular
        self.operands = list(dict.fromkeys(self.operands + [x for x, *_ in found]))
        return [(self.operands.index(operand), *rest) for operand, *rest in found]  # type: ignore[misc]

    def has_rows(self) -> bool:
        """Whether an operand says how many rows there are."""
        return any(x.begin is None or x.chooser for x in self.operands)

    def _read_operands(self, read: Callable[[fx.Node], Value]) -> list[Value]:
        def as_matrix(node: fx.Node) -> Value:
            x = read(node).permute(put_rows_first(get_sizes(node.meta["val"])))
            width = int(_count_elements(node) // self.num_rows)
            is_row = product(x.sizes[1:]) == width
            return x.reshape(
                [x.size(0) if is_row else product(x.sizes) // width, width]
            )

        matrices: dict[_Operand, Value] = {}
        for x in self.operands:
            if x.chooser:
                weights = read(x.source)
                weights = weights.reshape([product(weights.sizes) // x.width, x.width])
                matrices[x] = as_matrix(x.chooser).op("sgrad.matmul", weights)
            elif x.begin is None:
                matrices[x] = as_matrix(x.source)
        rows = next(iter(matrices.values())).size(0)
        for x in self.operands:
            if x not in matrices:
                assert x.begin is not None
                part = read(x.source).flatten().slice(0, x.begin, x.begin + x.width)
                matrices[x] = part.expand([rows, x.width])
        return [matrices[x] for x in self.operands]

    def build(self, b: Context, read: Callable[[fx.Node], Value]) -> Value:
        operands = self._read_operands(read)
        runs = {run for _, term in self.terms for run in term}
        packings = {
            matrix: _Packing(run for run in runs if run.matrix == matrix)
            for matrix in sorted({run.matrix for run in runs if run.step > 1})
        }
        places = {k: v for x in packings.values() for k, v in x.places.items()}
        terms: list[_Term] = [
            (factor, [places.get(run, run) for run in term])
            for factor, term in self.terms
        ]
        own = packings.pop(RESULT, None)
        for matrix, packing in packings.items():
            operands[matrix] = packing.pack(b, operands[matrix])
        result = _build(b, operands, own.width if own else self.width, terms)
        if own:
            packed, result = result, own.unpack(b, result, self.width)
            b.column_copies[result] = packed, lambda x: own.unpack(b, x, self.width)
        rows = result.size(0)
        sizes: list[Size] = [
            n if isinstance(n, int) else product([rows, int(n // self.num_rows)])
            for n in self.shape
        ]
        return result.reshape(sizes)
