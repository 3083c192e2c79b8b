"""Sparse tensors as a pattern and values."""

import sys
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, get_args

import numpy as np
import numpy.typing as npt

from . import _native, _tokens
from ._arrays import (
    CPU,
    Type,
    between_graphs,
    convert,
    get_gpu,
    import_torch_modes,
    is_dynamo_tracing,
    is_torch,
    share,
)
from ._program import get_planning_devices

Duplicates = Literal["sum", "refuse", "merge"]
Layout = Literal["coo", "csr", "csc"]
# The order in which a pattern's entries are listed. The first two have no duplicates.
BY_ROW, BY_COLUMN, UNSORTED = range(3)
# By (the GPU, by column).
_Plans = dict[tuple[int, bool], _native.Plan]


def _get_planning_device(indices: Any) -> _native.Device:
    """On a GPU it works in the stream in which the indices become ready."""
    if get_gpu(indices) == CPU:
        return get_planning_devices(False).open()
    from ._bridge.gpu import open_current

    return open_current(get_planning_devices(True), get_gpu(indices))


def _share_indices(indices: Any) -> Any:
    if is_torch(indices):
        return import_torch_modes().read_structure(_share_plain_indices, indices)
    return _share_plain_indices(indices)


def _share_plain_indices(indices: Any) -> Any:
    narrow = str(indices.dtype).endswith(".int32") or indices.dtype == np.int32
    return share(indices if narrow else convert(indices, "i64"))


def check_choice(name: str, value: str, choices: Any) -> None:
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {get_args(choices)}, but is {value!r}")


class Pattern:
    """Where a sparse array's entries are: checked, sorted and planned once.

    `array` is a SciPy sparse array or a sparse PyTorch tensor. The pattern keeps
    no reference to it, and serves parameters of any sparse layout.

    Entries are *listed* in the caller's order, which `indices` shows and
    `with_values` follows. They are *stored* sorted, each coordinate once, and that
    is the order of a result's values. `positions` and `permutation` translate.

    `duplicates` says what becomes of a coordinate that is listed more than once:

    - "sum" adds up its values. An edge listed twice is thus one edge of weight 2,
      which counts once in a mean and doubles its term in a maximum.
    - "refuse" raises a `ValueError` that names it.
    - "merge" lists the entries sorted by row, so that `with_values` takes one
      value for each distinct coordinate.

    A PyTorch COO tensor is listed as its `coalesce()` is.
    """

    shape: tuple[int, ...]
    """The sizes of the sparse dimensions."""
    _own_plans: _Plans | None = None
    # What stands for the pattern in a traced graph, and what the tracer knows of it.
    _token: Any
    _num_stored: int
    _listing: int

    @between_graphs
    def __init__(self, array: Any, *, duplicates: Duplicates = "sum") -> None:
        other = split(array).pattern._treat(duplicates)
        if duplicates == "refuse" and is_torch(array) and array.is_sparse:
            # Coalescing has hidden them from `other`.
            Pattern.from_indices(array._indices(), other.shape, duplicates="refuse")
        self.shape, self._own_plans = other.shape, other._plans
        self._make_traceable()

    @classmethod
    @between_graphs
    def from_indices(
        cls, indices: Any, shape: tuple[int, ...], *, duplicates: Duplicates = "sum"
    ) -> "Pattern":
        """From [sparse dimensions, n] coordinates in any order.

        By default the values of a repeated coordinate are summed; see `Pattern`.
        """
        shared = _share_indices(indices if is_torch(indices) else np.asarray(indices))
        plan = _native.Plan.from_coordinates(
            _get_planning_device(indices), shape, shared
        )
        return cls._wrap(plan, False)._treat(duplicates)._make_traceable()

    def with_values(self, values: Any) -> "Sparse":
        """`values` is [n, block...], listed like `indices`. Duplicates are summed."""
        # Dynamo fails on a view of a sparse tensor, such as its `values()`.
        is_constant = is_torch(values) and not values.requires_grad
        if is_constant and not is_dynamo_tracing():
            base = import_torch_modes().private.get_base(values)
            values = values.detach() if is_sparse(base) else values
        return Sparse(self, values)

    @property
    def indices(self) -> npt.NDArray[np.int64]:
        """The [sparse dimensions, n] coordinates that `with_values` fills."""
        (_, by_column), plan = next(iter(self._plans.items()))
        indices: npt.NDArray[np.int64] = plan.indices(True)
        if not plan.is_canonical:
            indices = indices[:, plan.positions(True)]
        return indices[::-1] if by_column else indices

    @property
    def num_entries(self) -> int:
        """How many entries are listed, and so how many values `with_values` takes."""
        return next(iter(self._plans.values())).num_listed

    @property
    def num_duplicates(self) -> int:
        """How many listed entries repeat the coordinates of an earlier one."""
        return self.num_entries - next(iter(self._plans.values())).num_stored

    def positions(self, layout: Layout = "csr") -> npt.NDArray[np.int64]:
        """Where each listed entry is stored: by row, or by column for "csc".

        If a result has this pattern, `result.values[pattern.positions()]` lines
        its values up with `pattern.indices`.
        """
        check_choice("layout", layout, Layout)
        gpu, _ = next(iter(self._plans))
        plan = self._plan(gpu, layout == "csc")
        if plan.is_canonical:
            return np.arange(plan.num_listed)
        # A copy, since the plan goes on using its own.
        return np.array(plan.positions(True))

    def permutation(self, layout: Layout = "csr") -> npt.NDArray[np.int64]:
        """Where each stored entry was first listed: the inverse of `positions`.

        `values[pattern.permutation()]` puts listed values in storage order, and
        keeps the first of any duplicates.
        """
        return np.unique(self.positions(layout), return_index=True)[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern.from_indices, (self.indices, self.shape)

    def __repr__(self) -> str:
        return f"<sparsegrad.Pattern of shape {self.shape}>"

    @classmethod
    def _wrap(cls, plan: _native.Plan, by_column: bool) -> "Pattern":
        pattern = cls.__new__(cls)
        pattern.shape = tuple(plan.shape[::-1] if by_column else plan.shape)
        pattern._own_plans = {(plan.gpu, by_column): plan}
        return pattern

    def _make_traceable(self) -> "Pattern":
        """For every pattern that a user gets, since a tracer only reads attributes."""
        (_, by_column), plan = next(iter(self._plans.items()))
        # The token holds a twin, since a cycle would put off freeing the plan.
        self._token = _tokens.issue(self._wrap(plan, by_column))
        self._num_stored = plan.num_stored
        self._listing = int(by_column) if plan.is_canonical else UNSORTED
        return self

    @staticmethod
    def _redeem(token: Any) -> "Pattern":
        pattern: Pattern | None = _tokens.redeem(token)
        if pattern is None:
            raise _native.Error(
                "a graph needs a Pattern that no longer exists; a Pattern cannot be "
                "saved with a graph, or copied as a tensor"
            )
        return pattern

    @property
    def _plans(self) -> _Plans:
        """A traced graph's result has only its token."""
        return self._own_plans or self._redeem(self._token)._plans

    def _treat(self, duplicates: Duplicates) -> "Pattern":
        if duplicates == "sum":
            return self
        check_choice("duplicates", duplicates, Duplicates)
        if duplicates == "merge":
            gpu, _ = next(iter(self._plans))
            return self._wrap(self._plan(gpu, False).merged(), False)
        if self.num_duplicates:
            firsts = self.permutation()[self.positions()]
            again = np.flatnonzero(firsts != np.arange(len(firsts)))[0]
            raise ValueError(
                f"entries {firsts[again]} and {again} are both at "
                f"{tuple(self.indices[:, again].tolist())}; the number of duplicates "
                f"is {self.num_duplicates}"
            )
        return self

    def _plan(self, gpu: int, by_column: bool) -> _native.Plan:
        plan = self._plans.get((gpu, by_column))
        if plan is None:
            order = slice(None, None, -1 if by_column else 1)
            plan = _native.Plan.from_coordinates(
                get_planning_devices(gpu != CPU).open(gpu),
                self.shape[order],
                share(self.indices[order]),
            )
            # A new dictionary, since other threads may be reading the old one.
            self._own_plans = {**self._plans, (gpu, by_column): plan}
        return plan


@dataclass(frozen=True, eq=False)
class Sparse:
    """A pattern, and a NumPy array or a PyTorch tensor with its entries' values.

    `values` lines up with `pattern.indices`. A result is sorted and has no
    duplicates, so its order may not be the argument's; see `Pattern.positions`.
    """

    pattern: Pattern
    values: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.pattern.shape, *self.values.shape[1:])


def _compressed(
    shape: tuple[int, ...], offsets: Any, indices: Any, by_column: bool
) -> Pattern:
    plan = _native.Plan.from_offsets(
        _get_planning_device(indices),
        shape[::-1] if by_column else shape,
        _share_indices(offsets),
        _share_indices(indices),
    )
    return Pattern._wrap(plan, by_column)


def _split_scipy(array: Any) -> Sparse:
    if array.format in ("csr", "csc") and array.ndim == 2:
        count = array.nnz
        pattern = _compressed(
            array.shape, array.indptr, array.indices[:count], array.format == "csc"
        )
        return Sparse(pattern, array.data[:count])
    array = array.tocoo()
    coordinates = (array.row, array.col) if array.ndim == 2 else array.coords
    return Sparse(Pattern.from_indices(np.stack(coordinates), array.shape), array.data)


def _split_torch_blocks(matrix: Any) -> Sparse:
    """Every element of a BSR matrix's blocks is an entry."""
    import torch

    values = matrix.values()
    block, row, column = torch.ones_like(values, dtype=torch.bool).nonzero().T
    block_rows = torch.repeat_interleave(matrix.crow_indices().diff().long())
    row = row + block_rows[block] * values.shape[1]
    column = column + matrix.col_indices().long()[block] * values.shape[2]
    pattern = Pattern.from_indices(torch.stack([row, column]), tuple(matrix.shape))
    return Sparse(pattern, values.flatten())


def _split_torch(tensor: Any) -> Sparse:
    """The values stay in the autograd graph."""
    import torch

    shape = tuple(tensor.shape[: tensor.ndim - tensor.dense_dim()])
    if tensor.layout == torch.sparse_coo:
        tensor = tensor.coalesce()
        return Sparse(Pattern.from_indices(tensor.indices(), shape), tensor.values())
    if tensor.layout == torch.sparse_csc and len(shape) == 2:
        pattern = _compressed(shape, tensor.ccol_indices(), tensor.row_indices(), True)
        return Sparse(pattern, tensor.values())
    if tensor.layout == torch.sparse_bsr and tensor.ndim == 2:
        return _split_torch_blocks(tensor)
    if tensor.layout != torch.sparse_csr:
        raise TypeError(
            f"expected COO, CSR, or unbatched CSC or BSR, but got {tensor.layout}"
        )
    offsets, columns = tensor.crow_indices(), tensor.col_indices()
    values = tensor.values()
    if len(shape) > 2:
        lengths = offsets.diff().reshape(prod(shape[:-1]))
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        columns, values = columns.flatten().long(), values.flatten(0, len(shape) - 2)
    return Sparse(_compressed(shape, offsets, columns, False), values)


def is_sparse(array: Any) -> bool:
    if is_torch(array):
        return bool(array.layout != sys.modules["torch"].strided)
    return isinstance(array, Sparse) or hasattr(array, "tocoo")


def split(array: Any) -> Sparse:
    if isinstance(array, Sparse):
        return array
    if is_torch(array):
        sparse: Sparse = import_torch_modes().read_structure(_split_torch, array)
        return sparse
    if hasattr(array, "tocoo"):
        return _split_scipy(array)
    raise TypeError(
        "expected a SciPy sparse array, a sparse PyTorch tensor or "
        f"Pattern.with_values(...), but got {type(array).__name__}"
    )


def wrap_result(plan: _native.Plan, values: Any, kind: Type) -> Sparse:
    return Sparse(Pattern._wrap(plan, kind.layout == "csc")._make_traceable(), values)


def to_scipy(sparse: Sparse, plan: _native.Plan, layout: str) -> Any:
    """Leaves `sparse` as it is unless it is a plain matrix."""
    import scipy.sparse

    if len(sparse.pattern.shape) != 2 or sparse.values.ndim != 1:
        return sparse
    outer, inner = plan.indices(True)
    # SciPy has no sparse f16.
    values = sparse.values.astype(
        np.promote_types(sparse.values.dtype, np.float32), copy=False
    )
    if layout == "coo":
        return scipy.sparse.coo_array((values, (outer, inner)), sparse.shape)
    kind: Any = scipy.sparse.csr_array if layout == "csr" else scipy.sparse.csc_array
    return kind((values, inner, plan.offsets(True)), sparse.shape)
