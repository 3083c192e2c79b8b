"""Sparse tensors as a pattern and values."""

from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _native
from ._arrays import convert, is_torch, share


@cache
def _planning_device(cuda: bool) -> _native.Device:
    return _native.Device(cuda, 0, 0, 0)


def _share_indices(indices: Any) -> Any:
    if is_torch(indices) and indices.is_cuda:
        # The plan is made on a stream of its own.
        import torch

        torch.cuda.current_stream().synchronize()
    narrow = str(indices.dtype).endswith(".int32") or indices.dtype == np.int32
    return share(indices if narrow else convert(indices, "i64"))


class Pattern:
    """Where a sparse array's entries are: checked, sorted and planned once.

    `array` is a SciPy sparse array or a sparse PyTorch tensor. The pattern keeps
    no reference to it, and serves parameters of any sparse layout.
    """

    shape: tuple[int, ...]
    """The sizes of the sparse dimensions."""
    # By (on the GPU, by column).
    _plans: dict[tuple[bool, bool], _native.Plan]

    def __init__(self, array: Any) -> None:
        other = split(array).pattern
        self.shape, self._plans = other.shape, other._plans

    @classmethod
    def from_indices(cls, indices: Any, shape: tuple[int, ...]) -> "Pattern":
        """From [sparse dimensions, n] coordinates, in any order, with duplicates."""
        cuda = is_torch(indices) and indices.is_cuda
        shared = _share_indices(indices if is_torch(indices) else np.asarray(indices))
        plan = _native.Plan.from_coordinates(_planning_device(cuda), shape, shared)
        return cls._wrap(plan, cuda, by_column=False)

    def with_values(self, values: Any) -> "Sparse":
        """`values` is [n, block...], listed like the entries that made the pattern."""
        return Sparse(self, values)

    @property
    def indices(self) -> npt.NDArray[np.int64]:
        """The [sparse dimensions, n] coordinates that `with_values` fills."""
        (_, by_column), plan = next(iter(self._plans.items()))
        indices: npt.NDArray[np.int64] = plan.indices(True)
        if not plan.is_canonical:
            indices = indices[:, plan.positions(True)]
        return indices[::-1] if by_column else indices

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern.from_indices, (self.indices, self.shape)

    def __repr__(self) -> str:
        return f"<sparsegrad.Pattern of shape {self.shape}>"

    @classmethod
    def _wrap(cls, plan: _native.Plan, cuda: bool, by_column: bool) -> "Pattern":
        pattern = cls.__new__(cls)
        pattern.shape = tuple(plan.shape[::-1] if by_column else plan.shape)
        pattern._plans = {(cuda, by_column): plan}
        return pattern

    def _plan(self, cuda: bool, by_column: bool) -> _native.Plan:
        plan = self._plans.get((cuda, by_column))
        if plan is None:
            order = slice(None, None, -1 if by_column else 1)
            plan = _native.Plan.from_coordinates(
                _planning_device(cuda), self.shape[order], share(self.indices[order])
            )
            # A new dictionary, since other threads may be reading the old one.
            self._plans = {**self._plans, (cuda, by_column): plan}
        return plan


@dataclass(frozen=True, eq=False)
class Sparse:
    """A pattern, and a NumPy array or a PyTorch tensor with its entries' values."""

    pattern: Pattern
    values: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.pattern.shape, *self.values.shape[1:])


def _compressed(
    shape: tuple[int, ...], offsets: Any, indices: Any, by_column: bool
) -> Pattern:
    cuda = is_torch(indices) and indices.is_cuda
    plan = _native.Plan.from_offsets(
        _planning_device(cuda),
        shape[::-1] if by_column else shape,
        _share_indices(offsets),
        _share_indices(indices),
    )
    return Pattern._wrap(plan, cuda, by_column)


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
    if tensor.layout != torch.sparse_csr:
        raise TypeError(
            f"expected a COO, CSR or unbatched CSC tensor, but got {tensor.layout}"
        )
    offsets, columns = tensor.crow_indices(), tensor.col_indices()
    values = tensor.values()
    if len(shape) > 2:
        lengths = offsets.diff().reshape(prod(shape[:-1]))
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        columns, values = columns.flatten().long(), values.flatten(0, len(shape) - 2)
    return Sparse(_compressed(shape, offsets, columns, False), values)


def split(array: Any) -> Sparse:
    if isinstance(array, Sparse):
        return array
    if is_torch(array):
        return _split_torch(array)
    if hasattr(array, "tocoo"):
        return _split_scipy(array)
    raise TypeError(
        "expected a SciPy sparse array, a sparse PyTorch tensor or "
        f"Pattern.with_values(...), but got {type(array).__name__}"
    )


def to_scipy(sparse: Sparse, plan: _native.Plan, layout: str) -> Any:
    """Leaves `sparse` as it is unless it is a plain matrix."""
    import scipy.sparse

    if len(sparse.pattern.shape) != 2 or sparse.values.ndim != 1:
        return sparse
    outer, inner = plan.indices(True)
    if layout == "coo":
        return scipy.sparse.coo_array((sparse.values, (outer, inner)), sparse.shape)
    kind: Any = scipy.sparse.csr_array if layout == "csr" else scipy.sparse.csc_array
    return kind((sparse.values, inner, plan.offsets(True)), sparse.shape)
