"""Tensors and scalars of the function that is being built, with NumPy's operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from . import _native

Number: TypeAlias = bool | int | float
Shape: TypeAlias = Sequence[int | None]

# The predicates of arith.cmpf and arith.cmpi.
_PREDICATES = {
    "eq": (1, 0),
    "ne": (13, 1),
    "lt": (4, 2),
    "le": (5, 3),
    "gt": (2, 4),
    "ge": (3, 5),
}


HALVES = ("f16", "bf16")


class Unsupported(Exception):
    """Says why something must run in PyTorch."""


def format_type(shape: Shape | None, element: str) -> str:
    if shape is None:
        return element
    sizes = "".join(f"{'?' if size is None else size}x" for size in shape)
    return f"tensor<{sizes}{element}>"


def format_sparse(layout: str, count: int, shape: Shape, element: str) -> str:
    """`layout` is "coo", "csr" or "csc", and `count` dimensions are sparse."""
    if layout != "coo":
        levels = ["dense"] * (count - 1) + ["compressed"]
    else:
        levels = ["compressed"] + ["singleton"] * (count - 1)
        levels[:-1] = [f"{level}(nonunique)" for level in levels[:-1]]
    levels += ["dense"] * (len(shape) - count)
    dims = [f"d{dim}" for dim in range(len(shape))]
    order = [dims[1], dims[0], *dims[2:]] if layout == "csc" else dims
    stored = ", ".join(map("{}: {}".format, order, levels))
    encoding = f"#sparse_tensor.encoding<{{map = ({', '.join(dims)}) -> ({stored})}}>"
    return f"{format_type(shape, element).removesuffix('>')}, {encoding}>"


def static(sizes: Sequence[Size]) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in sizes]


def product(sizes: Sequence[Size]) -> Size:
    dynamic = [size for size in sizes if isinstance(size, Value)]
    factor = math.prod(size for size in sizes if isinstance(size, int))
    if not dynamic or factor == 0:
        return factor
    total = reduce(lambda left, right: left * right, dynamic)
    return total if factor == 1 else total * factor


def replace(sizes: Sequence[Size], dim: int, *new: Size) -> list[Size]:
    return [*sizes[:dim], *new, *sizes[dim + 1 :]]


def drop_dim(order: Sequence[int], dim: int) -> list[int]:
    """A permutation, without the result's dimension `dim`."""
    return [k - (k > order[dim]) for k in order if k != order[dim]]


def _binary(name: str, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(left: Value, right: Operand) -> Value:
        return left.b.binary(name, *((right, left) if swap else (left, right)))

    return apply


def _comparison(name: str) -> Callable[[Value, Operand], Value]:
    return lambda left, right: left.b.compare(name, left, right)


class Origin(NamedTuple):
    """The op that gave a value."""

    name: str
    operands: tuple[Value, ...]
    attributes: dict[str, Any]


class Value:
    """A tensor, or a scalar if `shape` is None."""

    def __init__(
        self, b: Emitter, raw: _native.Value, origin: Origin | None = None
    ) -> None:
        self.b, self.raw, self._origin = b, raw, origin
        self.shape, self.element = raw.shape, raw.element
        # Set if the tensor repeats a vector along all dimensions but one.
        self.line: tuple[Value, int] | None = None
        # What PyTorch knows of it: a fake tensor, or a symbolic number.
        self.traced: Any = None
        self._sizes: dict[int, Size] = {}

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", swap=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lt__, __le__ = _comparison("lt"), _comparison("le")
    __gt__, __ge__ = _comparison("gt"), _comparison("ge")
    equals, differs = _comparison("eq"), _comparison("ne")

    def __mod__(self, other: Operand) -> Value:
        rest = self.b.binary("rem", self, other)
        has_other_sign = rest.differs(0) & self.b.compare("ne", rest < 0, other < 0)
        return self.b.where(has_other_sign, rest + other, rest)

    def __neg__(self) -> Value:
        return self.op("sgrad.neg") if self.is_float_tensor else self * -1

    def __invert__(self) -> Value:
        return self ^ (True if self.element == "i1" else -1)

    def __bool__(self) -> bool:
        raise Unsupported("one of its options depends on a size or on data")

    @property
    def rank(self) -> int:
        return len(self.shape or ())

    @property
    def is_float(self) -> bool:
        return self.element[0] == "f"

    @property
    def is_float_tensor(self) -> bool:
        return self.is_float and self.shape is not None

    @property
    def sizes(self) -> list[Size]:
        return [self.size(dim) for dim in range(self.rank)]

    def size(self, dim: int) -> Size:
        assert self.shape is not None
        dim %= self.rank
        if (size := self.shape[dim]) is not None:
            return size
        if dim not in self._sizes:
            self._sizes[dim] = self.op("tensor.dim", self.b.index(dim))
        return self._sizes[dim]

    def op(self, name: str, *others: Value, **attributes: Any) -> Value:
        return self.b.op(name, self, *others, **attributes)

    def match(self, name: str) -> Origin | None:
        """The op that gave this value, if it is a `name`."""
        return self._origin if self._origin and self._origin.name == name else None

    def detach(self) -> Value:
        is_attached = self.is_float_tensor and not self.match("sgrad.stop_gradient")
        return self.op("sgrad.stop_gradient") if is_attached else self

    def isolate(self) -> Value:
        """The same tensor as a value of its own, which no rule looks through."""
        kind = format_type(self.shape, self.element)
        isolated = Value(self.b, self.op("tensor.cast", type=kind).raw)
        isolated.traced = self.traced
        return isolated

    def to(self, element: str) -> Value:
        source, kind = self.element, format_type(self.shape, element)
        if source == element:
            return self
        if element == "i1":
            return self.differs(0)
        if "index" in (source, element):
            if "i64" not in (source, element):
                return self.to("i64").to(element)
            return self.op("arith.index_cast", type=kind)
        if (element[0] == "f" or element in HALVES) and self.shape is not None:
            # A product then finds the transpose, and need not build it.
            x, order = self.split_transpose()
            return x.op("sgrad.cast", type=format_type(x.shape, element)).permute(order)
        widens = int(source[1:]) < int(element[1:])
        name = {
            "ff": "extf" if widens else "truncf",
            "fi": "fptosi",
            "if": "uitofp" if source == "i1" else "sitofp",
            "ii": "extui" if source == "i1" else "extsi" if widens else "trunci",
        }[source[0] + element[0]]
        return self.op(f"arith.{name}", type=kind)

    def reshape(self, sizes: Sequence[Size]) -> Value:
        shape = static(sizes)
        if shape == self.shape and shape.count(None) <= 1 and 0 not in shape:
            return self
        origin = self.match("sgrad.reshape")
        if origin and origin.operands[0].rank == 2 < self.rank and not self.line:
            return origin.operands[0].reshape(sizes)
        result = self.b.sized("sgrad.reshape", [self], sizes, self.element)
        long = [dim for dim, size in enumerate(shape) if size != 1]
        if self.rank == 1 and self.shape != [1] and len(long) == 1:
            result.line = self, long[0]
        elif self.line and len(long) == 1 == sum(n != 1 for n in self.shape or ()):
            result.line = self.line[0], long[0]
        return result

    def flatten(self) -> Value:
        return self.reshape([product(self.sizes)])

    def unsqueeze(self, dim: int) -> Value:
        dim %= self.rank + 1
        source, order = self.split_transpose()
        if self.rank > 2 and source is not self:
            return source.unsqueeze(0).permute(
                [k + 1 for k in order[:dim]] + [0] + [k + 1 for k in order[dim:]]
            )
        return self.reshape([*self.sizes[:dim], 1, *self.sizes[dim:]])

    def squeeze(self, dim: int) -> Value:
        dim %= self.rank
        source, order = self.split_transpose()
        if self.rank > 2 and source is not self:
            return source.squeeze(order[dim]).permute(drop_dim(order, dim))
        return self.reshape(replace(self.sizes, dim))

    def permute(self, order: Sequence[int]) -> Value:
        if list(order) == list(range(self.rank)):
            return self
        x, earlier = self.split_transpose()
        order = [earlier[dim] for dim in order]
        return x if order == sorted(order) else x.op("sgrad.transpose", perm=order)

    def split_transpose(self) -> tuple[Value, list[int]]:
        """A tensor, and the order in which `permute` makes this one of it."""
        if origin := self.match("sgrad.transpose"):
            return origin.operands[0], origin.attributes["perm"]
        return self, list(range(self.rank))

    def expand(self, sizes: Sequence[Size]) -> Value:
        if self.shape is None:
            kind = format_type([], self.element)
            return self.op("tensor.from_elements", type=kind).expand(sizes)
        if static(sizes) == self.shape:
            return self
        result = self.b.sized("sgrad.broadcast", [self], sizes, self.element)
        line = (self, 0) if self.rank == 1 and self.shape != [1] else self.line
        if line:
            result.line = line[0], line[1] + len(sizes) - self.rank
        return result

    def slice(self, dim: int, begin: Size, end: Size, step: int = 1) -> Value:
        bounds = self.b.index(begin), self.b.index(end)
        shape = list(self.shape or ())
        shape[dim] = None
        if isinstance(begin, int) and isinstance(end, int):
            shape[dim] = len(range(begin, end, step))
        kind = format_type(shape, self.element)
        return self.op("sgrad.slice", *bounds, type=kind, dim=dim, step=step)

    def gather(self, dim: int, indices: Value) -> Value:
        return self.op("sgrad.gather", indices, dim=dim)

    def reduce(
        self, name: str, dims: Any = None, keep: bool = False, **attributes: Any
    ) -> Value:
        """Over all dimensions if `dims` is None or empty, as in ATen."""
        if self.rank == 0:
            return self
        dims = [dims] if isinstance(dims, int) else list(dims or range(self.rank))
        # Only the smaller result is transposed.
        x, order = self.split_transpose()
        dims = [order[dim] for dim in dims]
        kept = [dim for dim in order if keep or dim not in dims]
        result = x.op(f"sgrad.{name}", dims=dims, keep_dims=keep, **attributes)
        return result.permute([sorted(kept).index(dim) for dim in kept])


Size: TypeAlias = int | Value
Operand: TypeAlias = Number | Value


class Emitter:
    """Adds ops to one function."""

    def __init__(self, name: str) -> None:
        self.native = _native.Builder(name)
        self.parameters: list[Value] = []
        self._constants: dict[tuple[str, str], Value] = {}

    def parameter(self, type: str, name: str, keep: bool = False) -> Value:
        self.parameters.append(Value(self, self.native.parameter(type, name, keep)))
        return self.parameters[-1]

    def ops(
        self, name: str, *operands: Value, type: str | None = None, **attributes: Any
    ) -> list[Value]:
        """Without a `type`, the op's own rule gives the results' types."""
        try:
            results = self.native.op(name, [x.raw for x in operands], attributes, type)
        except _native.Error as error:
            raise Unsupported(str(error)) from None
        return [
            Value(self, result, Origin(name, operands, attributes))
            for result in results
        ]

    def op(self, name: str, *operands: Value, **attributes: Any) -> Value:
        return self.ops(name, *operands, **attributes)[0]

    def call(
        self, source: bytes, file: str, function: str, operands: Sequence[Value]
    ) -> list[Value]:
        """Calls a function of another program."""
        try:
            results = self.native.call(
                source, file, function, [x.raw for x in operands]
            )
        except _native.Error as error:
            raise Unsupported(str(error)) from None
        return [Value(self, result) for result in results]

    def gradients(
        self,
        outputs: Sequence[Value],
        cotangents: Sequence[Value],
        inputs: Sequence[Value],
    ) -> list[Value]:
        """Each of `inputs` comes from `Value.isolate`."""
        distinct = list(dict.fromkeys(inputs))
        found = self.native.gradients(
            *([x.raw for x in values] for values in (outputs, cotangents, distinct))
        )
        return [Value(self, found[distinct.index(x)]) for x in inputs]

    def sized(
        self, name: str, operands: list[Value], sizes: Sequence[Size], element: str
    ) -> Value:
        """An op whose last operands are its result's dynamic sizes."""
        dynamic = {k: size for k, size in enumerate(sizes) if isinstance(size, Value)}
        kind = format_type(static(sizes), element)
        result = self.op(name, *operands, *dynamic.values(), type=kind)
        result._sizes.update(dynamic)
        return result

    def constant(self, number: Number, element: str, shape: Shape | None) -> Value:
        if element == "i1":
            number = bool(number)
        elif element[0] == "i":
            limit = 1 << (63 if element == "index" else int(element[1:]) - 1)
            if not -limit <= number < limit:
                raise Unsupported(f"{number} does not fit in {element}")
        number = float(number) if element[0] == "f" else int(number)
        key = format_type(shape, element), repr(number)
        if key not in self._constants:
            origin = Origin("arith.constant", (), {"value": number})
            self._constants[key] = Value(
                self, self.native.constant(key[0], [number]), origin
            )
        return self._constants[key]

    def index(self, size: Size) -> Value:
        return self.scalar(size, "index")

    def scalar(self, x: Operand, element: str) -> Value:
        return (
            x.to(element) if isinstance(x, Value) else self.constant(x, element, None)
        )

    def tensor(self, x: Operand, element: str) -> Value:
        if not isinstance(x, Value):
            return self.constant(x, element, [])
        return x.to(element) if x.shape is not None else x.to(element).expand([])

    def full(self, sizes: Sequence[Size], x: Operand, element: str) -> Value:
        return self.tensor(x, element).expand(sizes)

    def iota(self, size: Size, element: str = "i64") -> Value:
        return self.sized("sgrad.iota", [], [size], element)

    def concat(self, parts: Sequence[Value], dim: int) -> Value:
        return self.op("sgrad.concat", *parts, dim=dim) if parts[1:] else parts[0]

    def broadcast(self, *values: Value) -> list[Value]:
        if all(x.shape is None for x in values):
            return list(values)
        sizes: list[Size] = [1] * max(x.rank for x in values)
        for x in values:
            for dim in range(-x.rank, 0):
                size = x.size(dim)
                if sizes[dim] == 1 or (isinstance(size, int) and size != 1):
                    sizes[dim] = size
        return [x.expand(sizes) for x in values]

    def _unify(self, *operands: Operand) -> list[Value]:
        """Numbers and scalars take the type of a tensor, or else the widest."""
        values = [x for x in operands if isinstance(x, Value)]
        if tensors := [x for x in values if x.shape is not None]:
            return [self.tensor(x, tensors[0].element) for x in operands]
        if any(
            x.is_float if isinstance(x, Value) else type(x) is float for x in operands
        ):
            return [self.scalar(x, "f64") for x in operands]
        is_flag = all(
            x.element == "i1" if isinstance(x, Value) else type(x) is bool
            for x in operands
        )
        return [self.scalar(x, "i1" if is_flag else "index") for x in operands]

    def binary(self, name: str, left: Operand, right: Operand) -> Value:
        x, y = self._unify(left, right)
        if x.is_float_tensor and name in ("add", "sub", "mul", "div"):
            return x.op(f"sgrad.{name}", y)
        if x.is_float:
            name = {"max": "maximum", "min": "minimum"}.get(name, name) + "f"
        elif x.element == "i1":
            name = {"add": "or", "max": "or", "mul": "and", "min": "and"}.get(
                name, name
            )
            name += "i"
        else:
            name += "si" if name in ("div", "floordiv", "rem", "max", "min") else "i"
        return self.op(f"arith.{name}", *self.broadcast(x, y))

    def compare(self, name: str, left: Operand, right: Operand) -> Value:
        x, y = self._unify(left, right)
        # As a signed i1, true is below false.
        if x.element == "i1" and name not in ("eq", "ne"):
            x, y = x.to("i8"), y.to("i8")
        return self.op(
            "arith.cmpf" if x.is_float else "arith.cmpi",
            *self.broadcast(x, y),
            predicate=_PREDICATES[name][not x.is_float],
        )

    def where(self, condition: Value, left: Operand, right: Operand) -> Value:
        return self.op(
            "arith.select", *self.broadcast(condition, *self._unify(left, right))
        )

    def least(self, left: Size, right: Size) -> Size:
        if isinstance(left, int) and isinstance(right, int):
            return min(left, right)
        return self.binary("min", left, right)

    def greatest(self, left: Size, right: Size) -> Size:
        if isinstance(left, int) and isinstance(right, int):
            return max(left, right)
        return self.binary("max", left, right)
