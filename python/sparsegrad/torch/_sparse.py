"""What calls on `torch.sparse` tensors do, in terms of dense tensors.

A product becomes a gather and a scatter, in which the compiler recognises its sparse
kernels. A rule raises `NotImplementedError` for a case that PyTorch is to run.
"""

import inspect
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arrays import get_autocast_dtype
from .._bridge import private

COO, CSR, CSC = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc
# The methods that give a compressed tensor's offsets, and its other indices.
INDICES: dict[torch.layout, tuple[str, ...]] = {
    CSR: ("crow_indices", "col_indices"),
    CSC: ("ccol_indices", "row_indices"),
}


class Entries(NamedTuple):
    """A sparse tensor's parts: tensors, or the proxies or nodes of a graph."""

    layout: torch.layout
    is_coalesced: bool
    # Has the tensor's shape and dtype, in no memory.
    outline: Any
    # One matrix of coordinates, or as `INDICES` lists them.
    indices: tuple[Any, ...]
    values: Any

    @property
    def shape(self) -> Any:
        return self.outline.shape

    @property
    def sparse_dim(self) -> int:
        return int(self.outline.ndim - self.values.ndim + 1)

    def list_coordinates(self) -> list[Tensor]:
        if self.layout == COO:
            return [self.indices[0][dim] for dim in range(self.sparse_dim)]
        offsets, minor = (indices.long() for indices in self.indices)
        major = torch.repeat_interleave(offsets.diff(), output_size=minor.shape[0])
        return [major, minor] if self.layout == CSR else [minor, major]

    def with_values(self, values: Tensor) -> "Entries":
        return self._replace(outline=make_outline(values, self.shape), values=values)


def can_list(tensor: Tensor) -> bool:
    """Whether it can become `Entries`."""
    if tensor.layout == COO:
        return bool(tensor.sparse_dim())
    return tensor.layout in INDICES and tensor.ndim - tensor.dense_dim() == 2


def make_outline(values: Tensor, shape: Sequence[Any]) -> Tensor:
    return values.new_zeros(()).expand(shape)


def assemble(*parts: Any) -> Tensor:
    """The real tensor, or for a tracer a dense one of its shape."""
    a = Entries(*parts)
    if isinstance(a.values, private.FakeTensor):
        return a.outline.detach()
    options = {"check_invariants": False}
    if a.layout == COO:
        return torch.sparse_coo_tensor(
            *a.indices, a.values, a.shape, is_coalesced=a.is_coalesced, **options
        )
    return torch.sparse_compressed_tensor(
        *a.indices, a.values, a.shape, layout=a.layout, **options
    )


def _require(condition: Any) -> None:
    if not condition:
        raise NotImplementedError("SparseGrad has no rule for this sparse call")


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float | torch.SymInt | torch.SymFloat)


def _wrap_dim(a: Entries, dim: int) -> int:
    _require(-len(a.shape) <= dim < len(a.shape))
    return dim % len(a.shape)


def _make_coo(
    coordinates: Sequence[Tensor], values: Tensor, shape: Any, is_coalesced: bool
) -> Entries:
    indices = (torch.stack(list(coordinates)),)
    return Entries(COO, is_coalesced, make_outline(values, shape), indices, values)


def _add_up(groups: Tensor, count: Any, terms: Tensor) -> Tensor:
    return terms.new_zeros(count, *terms.shape[1:]).index_add(0, groups, terms)


def _find_tops(groups: Tensor, count: Any, terms: Tensor, kind: str) -> Tensor:
    spread = groups.reshape(-1, *[1] * (terms.ndim - 1)).expand_as(terms)
    zeros = terms.new_zeros(count, *terms.shape[1:])
    return zeros.scatter_reduce(0, spread, terms.detach(), kind, include_self=False)


def find_distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The sorted distinct keys, and the place of each key among them."""
    distinct, places = keys.unique(return_inverse=True)
    # Layers branch on whether there is any edge.
    if private.is_known(keys.shape[0] > 0):
        private.check(distinct.shape[0] > 0)
    return distinct, places


def _number(coordinates: Sequence[Tensor], shape: Any) -> Tensor:
    """Each entry's row-major position."""
    positions = coordinates[0]
    for level, size in zip(coordinates[1:], shape[1:], strict=False):
        positions = positions * size + level
    return positions


# ---------------------------------------------------------------------------------
# Construction and conversion
# ---------------------------------------------------------------------------------


def _create(
    layout: torch.layout,
    *parts: Any,
    size: Any = None,
    dtype: torch.dtype | None = None,
    device: Any = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
    **others: Any,
) -> Entries:
    _require(not others and all(map(torch.is_tensor, parts)))
    _require(not (requires_grad or check_invariants))
    values = parts[-1].to(device=device, dtype=dtype)
    indices = tuple(part.to(values.device) for part in parts[:-1])
    _require(values.ndim > 0 and indices[0].ndim == (2 if layout == COO else 1))
    private.check(indices[-1].shape[-1] == values.shape[0])
    if layout == COO:
        indices = (indices[0].long(),)
        if size is None:
            size = [*(indices[0].amax(1) + 1).tolist(), *values.shape[1:]]
        private.check(indices[0].shape[0] == len(size) - values.ndim + 1)
    else:
        _require(size is not None and len(size) == values.ndim + 1)
        private.check(indices[0].shape[0] == size[layout == CSC] + 1)
    is_coalesced = bool(is_coalesced) or layout != COO
    return Entries(layout, is_coalesced, make_outline(values, size), indices, values)


def _create_coo(indices: Any, values: Any, size: Any = None, **named: Any) -> Entries:
    return _create(COO, indices, values, size=size, **named)


def _create_csr(
    crow_indices: Any, col_indices: Any, values: Any, size: Any = None, **named: Any
) -> Entries:
    return _create(CSR, crow_indices, col_indices, values, size=size, **named)


def _create_csc(
    ccol_indices: Any, row_indices: Any, values: Any, size: Any = None, **named: Any
) -> Entries:
    return _create(CSC, ccol_indices, row_indices, values, size=size, **named)


def _coalesce(a: Entries) -> Entries:
    if a.is_coalesced:
        return a
    keys = _number(a.list_coordinates(), a.shape)
    keys, places = find_distinct(keys)
    values, coordinates = _add_up(places, keys.shape[0], a.values), []
    for size in a.shape[1 : a.sparse_dim][::-1]:
        coordinates.append(keys % size)
        keys = keys // size
    return _make_coo([keys, *coordinates[::-1]], values, a.shape, True)


def _transpose(a: Entries, dim0: int = 0, dim1: int = -1) -> Entries:
    order = list(range(len(a.shape)))
    dim0, dim1 = _wrap_dim(a, dim0), _wrap_dim(a, dim1)
    order[dim0], order[dim1] = dim1, dim0
    if dim0 == dim1:
        return a
    _require(max(dim0, dim1) < a.sparse_dim)
    outline = a.outline.permute(order)
    if a.layout != COO:
        return a._replace(layout=CSC if a.layout == CSR else CSR, outline=outline)
    coordinates = a.list_coordinates()
    swapped = [coordinates[dim] for dim in order[: a.sparse_dim]]
    return _make_coo(swapped, a.values, outline.shape, False)


def _transpose_matrix(a: Entries) -> Entries:
    _require(len(a.shape) == 2)
    return _transpose(a)


def _convert(a: Tensor | Entries, *, layout: torch.layout | None = None) -> Entries:
    layout = layout or COO
    _require(layout == COO or (layout in INDICES and len(a.shape) >= 2))
    if not isinstance(a, Entries):
        _require(a.ndim == 2 or (a.ndim > 0 and layout == COO))
        found = a.nonzero().unbind(1)
        a = _make_coo(found, a[found], a.shape, True)
    if a.layout == layout:
        return a
    _require(a.sparse_dim == 2)
    if layout == CSC:
        return _transpose(_convert(_transpose(a, 0, 1), layout=CSR), 0, 1)
    is_sorted = a.is_coalesced and a.layout != CSC
    a = _make_coo(a.list_coordinates(), a.values, a.shape, is_sorted)
    if layout == COO:
        return a
    a = _coalesce(a)
    rows, columns = a.list_coordinates()
    counts = _add_up(rows + 1, a.shape[0] + 1, torch.ones_like(rows))
    return a._replace(layout=CSR, indices=(counts.cumsum(0), columns))


def _densify(a: Tensor | Entries) -> Tensor:
    if not isinstance(a, Entries):
        return a
    zeros = a.values.new_zeros(a.shape)
    return zeros.index_put(a.list_coordinates(), a.values, accumulate=True)


def _get_indices(layout: torch.layout, position: int, a: Entries) -> Any:
    _require(a.layout == layout)
    return a.indices[position]


def _get_coalesced(a: Entries) -> Entries:
    _require(a.is_coalesced)
    return a


def _get_coo(a: Entries) -> Entries:
    _require(a.layout == COO)
    return a


# ---------------------------------------------------------------------------------
# Products
# ---------------------------------------------------------------------------------


def _pick_best(a: Entries, x: Tensor, terms: Tensor, kind: str) -> Tensor:
    """As in PyTorch, the first of a tie gets all of the gradient."""
    (rows, columns), count = a.list_coordinates(), terms.shape[0]
    tops = _find_tops(rows, a.shape[0], terms, kind).index_select(0, rows)
    is_best = (terms == tops) | terms.isnan()
    # Counted from the end, so that an empty row has 0, and reads the padding.
    ranks = torch.arange(count, 0, -1, dtype=torch.float64, device=x.device)
    best = _find_tops(rows, a.shape[0], ranks[:, None] * is_best, "amax")
    best = count - best.long()
    pad = torch.nn.functional.pad
    sources = torch.cat([columns, columns.new_full([1], x.shape[0])])[best]
    return pad(x, (0, 0, 0, 1)).gather(0, sources) * pad(a.values, (0, 1))[best]


def _multiply(a: Any, x: Any, reduce: str = "sum") -> Tensor:
    if isinstance(x, Entries):
        _require(torch.is_tensor(a) and a.ndim == 2 and reduce == "sum")
        return _multiply(_transpose_matrix(x), a.T).T.contiguous()
    _require(len(a.shape) == a.sparse_dim == 2 and x.ndim in (1, 2))
    _require(a.values.dtype == x.dtype and a.values.device == x.device)
    _require(reduce == "sum" or (a.layout == CSR and x.ndim == 2))
    private.check(a.shape[1] == x.shape[0])
    rows, columns = a.list_coordinates()
    terms = x.index_select(0, columns) * (a.values[:, None] if x.ndim > 1 else a.values)
    if reduce in ("max", "min", "amax", "amin"):
        return _pick_best(a, x, terms, f"a{reduce[-3:]}")
    _require(reduce in ("sum", "mean"))
    sums = _add_up(rows, a.shape[0], terms)
    return sums if reduce == "sum" else sums / a.indices[0].diff().clamp(min=1)[:, None]


def _follow_autocast(x: Any) -> Any:
    values = x.values if isinstance(x, Entries) else x
    if not (values.is_floating_point() and (dtype := get_autocast_dtype(values))):
        return x
    return x.with_values(values.to(dtype)) if isinstance(x, Entries) else x.to(dtype)


def _matmul(a: Any, x: Any) -> Tensor:
    return _multiply(_follow_autocast(a), _follow_autocast(x))


def _add_product(
    multiply: Callable[..., Tensor],
    base: Any,
    a: Any,
    x: Any,
    *,
    beta: Any = 1,
    alpha: Any = 1,
) -> Tensor:
    _require(torch.is_tensor(base))
    result = multiply(a, x) if alpha == 1 else multiply(a, x) * alpha
    return result if beta == 0 else result.add(base.to(result.dtype), alpha=beta)


def _linear(x: Any, weight: Any, bias: Any = None) -> Tensor:
    transposed = _transpose_matrix(weight) if isinstance(weight, Entries) else weight.T
    if bias is None:
        return _matmul(x, transposed)
    return _add_product(_matmul, bias, x, transposed)


def _sample_product(
    a: Entries, x: Any, y: Any, *, beta: Any = 1, alpha: Any = 1
) -> Entries:
    _require(torch.is_tensor(x) and torch.is_tensor(y))
    _require(a.layout == CSR and len(a.shape) == x.ndim == y.ndim == 2)
    _require(a.values.dtype == x.dtype == y.dtype)
    for m, n in zip([*a.shape, x.shape[1]], [x.shape[0], *y.shape[::-1]], strict=True):
        private.check(m == n)
    rows, columns = a.list_coordinates()
    dots = (x.index_select(0, rows) * y.T.index_select(0, columns)).sum(1)
    return a.with_values(dots * alpha + a.values * beta)


# ---------------------------------------------------------------------------------
# Reductions and arithmetic
# ---------------------------------------------------------------------------------


def _softmax(is_log: bool, a: Entries, dim: int, dtype: Any = None) -> Entries:
    a, dim = _coalesce(_get_coo(a)), _wrap_dim(a, dim)
    values = a.values.to(dtype=dtype)
    if dim >= a.sparse_dim:
        normalize = torch.log_softmax if is_log else torch.softmax
        return a.with_values(normalize(values, dim - a.sparse_dim + 1))
    _require(a.sparse_dim == 2)
    groups, count = a.list_coordinates()[1 - dim], a.shape[1 - dim]
    values = values - _find_tops(groups, count, values, "amax").index_select(0, groups)
    powers = values.exp()
    sums = _add_up(groups, count, powers).index_select(0, groups)
    return a.with_values(values - sums.log() if is_log else powers / sums)


def _sum(a: Entries, dim: Any = None, dtype: Any = None) -> Any:
    _require(a.values.is_floating_point())
    values = a.values.to(dtype=dtype)
    if dim is None:
        return values.sum()
    dims = [_wrap_dim(a, k) for k in ([dim] if isinstance(dim, int) else dim)]
    _require(a.layout == COO and dims and max(dims) < a.sparse_dim)
    kept = [x for k, x in enumerate(a.list_coordinates()) if k not in dims]
    _require(kept)
    shape = [size for k, size in enumerate(a.shape) if k not in dims]
    return _coalesce(_make_coo(kept, values, shape, False))


def _add(a: Any, b: Any, *, alpha: Any = 1) -> Any:
    _require(isinstance(b, Entries) and not _is_number(a))
    _require(len(a.shape) == len(b.shape))
    for m, n in zip(a.shape, b.shape, strict=True):
        private.check(m == n)
    if torch.is_tensor(a):
        return a.add(_densify(b), alpha=alpha)
    _require(a.layout == b.layout and a.sparse_dim == b.sparse_dim)
    pairs = zip(a.list_coordinates(), b.list_coordinates(), strict=True)
    values = torch.cat([a.values, b.values * alpha])
    both = _make_coo(list(map(torch.cat, pairs)), values, a.shape, False)
    if a.is_coalesced and b.is_coalesced:
        return _convert(_coalesce(both), layout=a.layout)
    return both


def _scale(a: Entries, b: Any) -> Entries:
    a, b = (a, b) if isinstance(a, Entries) else (b, a)
    if _is_number(b) or (torch.is_tensor(b) and b.ndim == 0):
        return a.with_values(a.values * b)
    _require(torch.is_tensor(b) and a.layout == COO and b.ndim <= len(a.shape))
    b = b.reshape([1] * (len(a.shape) - b.ndim) + list(b.shape))
    places = []
    for dim, size in enumerate(b.shape):
        is_spread = private.is_known(size == 1)
        _require(is_spread or size == a.shape[dim])
        if dim < a.sparse_dim:
            places.append(0 if is_spread else a.list_coordinates()[dim])
    return a.with_values(a.values * b[tuple(places)])


def _divide(a: Any, b: Any) -> Entries:
    _require(_is_number(b) or (torch.is_tensor(b) and b.ndim == 0))
    return _get_coo(a).with_values(a.values / b)


def _map(name: str, a: Entries, *args: Any, **named: Any) -> Entries:
    """For a linear function of each value, which needs no coalescing."""
    _require(not any(isinstance(x, Entries) for x in (*args, *named.values())))
    values = getattr(a.values, name)(*args, **named)
    indices = tuple(part.to(values.device) for part in a.indices)
    return a.with_values(values)._replace(indices=indices)


def _ask(name: str, a: Any, *args: Any, **named: Any) -> Any:
    _require(isinstance(a, Entries))
    return getattr(a.outline, name)(*args, **named)


def _accept_coalesced(a: Entries, coalesced: bool) -> Entries:
    _require(coalesced)
    return _get_coo(a)._replace(is_coalesced=True)


# Dynamo would not put these in a graph.
STAND_INS: dict[Any, Callable[..., Entries]] = {
    torch.sparse_coo_tensor: _create_coo,
    torch.sparse_csr_tensor: _create_csr,
    torch.sparse_csc_tensor: _create_csc,
}
_KEEP_ZERO = [
    "abs",
    "ceil",
    "erf",
    "floor",
    "isnan",
    "relu",
    "round",
    "sign",
    "sqrt",
    "tanh",
    "trunc",
]
# By the function, or by the name of the method or the attribute.
_CONSTRUCTORS: dict[Any, Callable[..., Any]] = {
    **{function: function for function in STAND_INS.values()},
    "to_sparse": _convert,
    "to_sparse_coo": lambda a: _convert(a),
    "to_sparse_csr": lambda a: _convert(a, layout=CSR),
    "to_sparse_csc": lambda a: _convert(a, layout=CSC),
}
_RULES: dict[Any, Callable[..., Any]] = {
    **_CONSTRUCTORS,
    **{
        name: partial(_get_indices, layout, position)
        for layout, names in INDICES.items()
        for position, name in enumerate(names)
    },
    "indices": lambda a: _get_indices(COO, 0, _get_coalesced(a)),
    "_indices": partial(_get_indices, COO, 0),
    "values": lambda a: _get_coalesced(a).values,
    "_values": lambda a: _get_coo(a).values.detach(),
    "_nnz": lambda a: a.values.shape[0],
    "sparse_dim": lambda a: a.sparse_dim,
    "dense_dim": lambda a: a.values.ndim - 1,
    "is_coalesced": lambda a: _get_coo(a).is_coalesced,
    "is_sparse_csr": lambda a: a.layout == CSR,
    "coalesce": lambda a: _coalesce(_get_coo(a)),
    "_coalesced_": _accept_coalesced,
    "to_dense": _densify,
    "t": _transpose_matrix,
    "T": _transpose_matrix,
    "mT": _transpose_matrix,
    "transpose": _transpose,
    "mm": _matmul,
    "mv": _multiply,
    "matmul": _matmul,
    torch.spmm: _matmul,
    torch.sparse.mm: _multiply,
    torch.addmm: partial(_add_product, _matmul),
    torch.sparse.addmm: partial(_add_product, _multiply),
    torch.nn.functional.linear: _linear,
    torch.sparse.sampled_addmm: _sample_product,
    torch.sparse.softmax: partial(_softmax, False),
    torch.sparse.log_softmax: partial(_softmax, True),
    "sum": _sum,
    torch.sparse.sum: _sum,
    "add": _add,
    "sub": lambda a, b, *, alpha=1: _add(a, b, alpha=-alpha),
    "mul": _scale,
    "div": _divide,
    "truediv": _divide,
    **{
        name: partial(_map, name)
        for name in [
            "to",
            "type_as",
            "float",
            "double",
            "half",
            "bfloat16",
            "cpu",
            "cuda",
            "clone",
            "detach",
            "neg",
        ]
    },
    **{name: lambda a, name=name: _map(name, _coalesce(a)) for name in _KEEP_ZERO},
    **{
        name: partial(_ask, name)
        for name in ["size", "numel", "new_zeros", "new_ones", "new_empty", "new_full"]
    },
}


def is_constructor(target: Any) -> bool:
    return target in _CONSTRUCTORS


def find_rule(target: Any) -> Callable[..., Any] | None:
    """A function of `torch` or `operator` does what the method of its name does."""
    name = getattr(target, "__name__", "")
    is_method = any(
        getattr(module, name, None) is target for module in (torch, operator)
    )
    return _RULES.get(target) or (_RULES.get(name) if is_method else None)


def _restore(x: Any) -> Any:
    """A graph holds `Entries` as plain tuples."""
    is_sparse = isinstance(x, tuple) and x and isinstance(x[0], torch.layout)
    return Entries(*x) if is_sparse else x


class Call:
    """One call of a rule. Dynamo takes only tensors and symbols from a node, so what is
    constant about the result stays here."""

    def __init__(self, rule: Callable[..., Any]) -> None:
        self._rule, self._is_first = rule, True
        # Of a sparse result: its layout, and whether it is coalesced.
        self.form: tuple[torch.layout, bool] | None = None
        self.answer: bool | int | None = None

        def sparse_call(*args: Any, **named: Any) -> Any:
            named = {name: _restore(x) for name, x in named.items()}
            return self._run(*map(_restore, args), **named)

        self.run = sparse_call

    def _run(self, *args: Any, **named: Any) -> Any:
        is_first, self._is_first = self._is_first, False
        try:
            inspect.signature(self._rule).bind(*args, **named)
        except TypeError:
            _require(False)
        result = self._rule(*args, **named)
        if isinstance(result, Entries):
            self.form = result.layout, result.is_coalesced
            return result.outline, *result.indices, result.values
        if is_first and type(result) in (bool, int):
            self.answer = result
            return ()
        return result
