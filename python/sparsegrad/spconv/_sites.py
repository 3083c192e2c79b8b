"""What is known of a list of sites: its pattern, its order and its rulebooks."""

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch

from .. import _torch_private as private
from .._arrays import get_gpu
from .._native import Error, Rulebook
from .._pattern import Pattern, Sparse
from .._torch_gpu import in_current_stream, to_tensor
from ._programs import compile_pairs, compile_search
from ._repeats import combine, select, unfold
from ._window import Window, lift

# By the `id` of a tensor of indices. That is a hint only: contents are compared.
_known: "WeakValueDictionary[int, Sites]" = WeakValueDictionary()


class _Permute(torch.autograd.Function):
    """Unlike that of `index_select`, its gradient is a gather too."""

    generate_vmap_rule = True

    @staticmethod
    def forward(rows: torch.Tensor, order: torch.Tensor, _: torch.Tensor) -> Any:
        return rows.index_select(0, order)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], _: torch.Tensor) -> None:
        _, ctx.order, ctx.inverse = inputs

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[Any, ...]:
        return _permute(cotangent, ctx.inverse, ctx.order), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, *_: None) -> Any:
        return _permute(tangent, ctx.order, ctx.inverse)


_permute: Any = _Permute.apply


class Sites:
    """`grid` is the batch size and then the spatial shape."""

    def __init__(
        self, indices: torch.Tensor, grid: tuple[int, ...], pattern: Pattern
    ) -> None:
        """`indices` must be a tensor that nobody else can change."""
        self.grid = grid
        self._indices = indices
        self._searches: dict[Window, tuple[Rulebook, Sites | None]] = {}
        plan = pattern._plan(get_gpu(indices), False)
        self._pattern = Pattern._wrap(plan.merged(), False)
        self._unfoldings: dict[Window, tuple[Sites, Pattern, Pattern]] = {}
        self.has_repeats = plan.num_stored < len(indices)
        # The first listed row of each stored one, and the stored row of each listed one.
        self._orders: tuple[torch.Tensor, ...] = ()
        if not plan.is_canonical:
            positions = to_tensor(plan.positions(False))
            rows = torch.arange(len(positions), device=positions.device)
            firsts = rows[: plan.num_stored].scatter_reduce(
                0, positions, rows, "amin", include_self=False
            )
            self._orders = firsts, positions
        if self.has_repeats:
            shape = len(firsts), len(rows)
            self._merge = select(positions, rows, shape)
            self._pick = select(positions[firsts], firsts, shape)
            self._repeat = select(rows, positions, shape[::-1])

    @staticmethod
    def find(indices: torch.Tensor, grid: Sequence[int]) -> "Sites":
        """Checks and sorts `indices`, unless living `Sites` have them."""
        sites = _known.get(id(indices))
        if sites is None or not sites._describes(indices, tuple(grid)):
            with private.without_transforms():
                sites = Sites(indices.clone(), tuple(grid), _plan(indices, grid))
            _known[id(indices)] = sites
        return sites

    def _describes(self, indices: torch.Tensor, grid: tuple[int, ...]) -> bool:
        own = self._indices
        same_kind = (self.grid, own.dtype, own.device)
        return same_kind == (grid, indices.dtype, indices.device) and own.equal(indices)

    def equals(self, other: "Sites") -> bool:
        """Whether both have the same sites, in whatever order."""
        return self is other or (
            self.grid == other.grid
            and np.array_equal(self._pattern.indices, other._pattern.indices)
        )

    def copy_indices(self) -> torch.Tensor:
        """A tensor for the user, by which `find` finds these sites."""
        indices = self._indices.clone()
        _known[id(indices)] = self
        return indices

    def search(self, window: Window) -> "tuple[Rulebook, Sites]":
        """The rulebook of `window`, and its output sites."""
        if window not in self._searches:
            with private.without_interpreters():
                self._searches[window] = self._search(window)
        rulebook, outputs = self._searches[window]
        return rulebook, outputs or self

    def _search(self, window: Window) -> "tuple[Rulebook, Sites | None]":
        own = self._indices
        nothing = own.new_empty((self._pattern.num_entries, 0), dtype=torch.float32)
        found, rulebook = compile_search(window, own.is_cuda)(
            Sparse(self._pattern, nothing)
        )
        if window.kind == "submanifold":
            # Naming `self` would be a cycle, which puts off freeing the rulebooks.
            return rulebook, None
        grid = (self.grid[0], *window.get_output_shape(self.grid[1:]))
        if max(grid) - 1 > torch.iinfo(own.dtype).max:
            raise ValueError(f"indices of {own.dtype} cannot span the grid {grid}")
        plan = in_current_stream(found.pattern._plan(get_gpu(own), False))
        samples, *axes = to_tensor(plan.indices(False)).to(own.dtype)
        indices = torch.stack([samples, *axes[4 - len(grid) :]], 1)
        return rulebook, Sites(indices, grid, found.pattern)

    def unfold(self, window: Window) -> "tuple[Sites, Pattern, Pattern]":
        """Distinct sites for a submanifold window, and the matrices that take rows there
        and back."""
        if window not in self._unfoldings:
            with private.without_interpreters():
                firsts, positions = self._orders
                pairs = self._list_stored_pairs(window)
                found = unfold(self._indices, self.grid[0], firsts, positions, pairs)
                grid = found.batch_size, *self.grid[1:]
                sites = Sites(found.indices, grid, _plan(found.indices, grid))
            self._unfoldings[window] = sites, found.unfold, found.fold
        return self._unfoldings[window]

    def _list_stored_pairs(self, window: Window) -> Any:
        own = self._indices
        return compile_pairs(own.is_cuda)(self.search(window)[0], own.new_empty(0))

    def list_pairs(self, window: Window) -> torch.Tensor:
        """As `IndiceData.indice_pairs`."""
        own, num_taps = self._indices, math.prod(window.size)
        taps, inputs, outputs = self._list_stored_pairs(window)
        # The output row of each tap and input row.
        table = taps.new_full((num_taps, len(own)), -1)
        orders = self.search(window)[1]._orders
        table[taps, inputs] = orders[0][outputs] if orders else outputs
        table = table[:, self._orders[1]] if self._orders else table
        inputs = (table < 0).argsort(stable=True)
        outputs = table.gather(1, inputs)
        pairs = torch.stack([inputs.where(outputs >= 0, -1), outputs]).int()
        if window.kind == "submanifold":
            centre = num_taps // 2
            pairs[:, centre] = torch.arange(len(own), device=own.device)
            pairs[:, centre + 1 :] = pairs[:, :centre].flip(0, 1)
        return pairs

    def store(self, features: torch.Tensor, action: str) -> Sparse:
        """From rows in the order of the indices, for a layer that does `action`."""
        if self.has_repeats:
            matrix = self._pick if action == "mean" else self._merge
            features = combine(matrix, features, "max" if action == "max" else "sum")
        elif self._orders:
            features = _permute(features, *self._orders)
        return Sparse(self._pattern, features)

    def relist(self, values: torch.Tensor) -> Any:
        """To rows in the order of the indices."""
        if self.has_repeats:
            return combine(self._repeat, values)
        return _permute(values, *self._orders[::-1]) if self._orders else values


def _plan(indices: torch.Tensor, grid: Sequence[int]) -> Pattern:
    samples, *axes = indices.unbind(1)
    rows = torch.stack([samples, *lift(axes, torch.zeros_like(samples))])
    try:
        return Pattern.from_indices(rows, (grid[0], *lift(grid[1:], 1)))
    except Error:
        outside = (indices < 0) | (indices >= torch.tensor(grid, device=indices.device))
        for row in outside.any(1).nonzero()[:1, 0].tolist():
            raise ValueError(
                f"row {row} of the indices is {indices[row].tolist()}, which is outside "
                f"the batch size {grid[0]} and the spatial shape {list(grid[1:])}"
            ) from None
        raise
