"""What is known of a list of sites: its pattern, its order and its rulebooks."""

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

from .._arrays import get_gpu
from .._native import Error, Rulebook
from .._pattern import Pattern, Sparse
from .._torch_gpu import in_current_stream, to_tensor
from ._programs import compile_pairs, compile_search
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
        # The listed row of each stored one, and the reverse.
        self._orders: tuple[torch.Tensor, ...] = ()
        if not plan.is_canonical:
            positions = to_tensor(plan.positions(False))
            rows = torch.arange(len(positions), device=positions.device)
            self._orders = rows.scatter(0, positions, rows), positions

    @staticmethod
    def find(indices: torch.Tensor, grid: Sequence[int]) -> "Sites":
        """Checks and sorts `indices`, unless living `Sites` have them."""
        sites = _known.get(id(indices))
        if sites is None or not sites._describes(indices, tuple(grid)):
            with torch._C._DisableFuncTorch():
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
            with temporarily_clear_interpreter_stack():
                self._searches[window] = self._search(window)
        rulebook, outputs = self._searches[window]
        return rulebook, outputs or self

    def _search(self, window: Window) -> "tuple[Rulebook, Sites | None]":
        own = self._indices
        nothing = own.new_empty((len(own), 0), dtype=torch.float32)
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

    def list_pairs(self, window: Window) -> torch.Tensor:
        """As `IndiceData.indice_pairs`."""
        rulebook, outputs = self.search(window)
        own = self._indices
        taps, *rows = compile_pairs(own.is_cuda)(rulebook, own.new_empty(0))
        places = torch.arange(len(taps), device=own.device)
        places -= torch.searchsorted(taps, taps)
        pairs = own.new_full((2, math.prod(window.size), len(own)), -1).int()
        for side, stored, sites in zip(pairs, rows, (self, outputs), strict=True):
            listed = sites._orders[0][stored] if sites._orders else stored
            side[taps, places] = listed.int()
        return pairs

    def store(self, features: torch.Tensor) -> Sparse:
        """From rows in the order of the indices."""
        if self._orders:
            features = _permute(features, *self._orders)
        return Sparse(self._pattern, features)

    def relist(self, values: torch.Tensor) -> Any:
        """To rows in the order of the indices."""
        return _permute(values, *self._orders[::-1]) if self._orders else values


def _plan(indices: torch.Tensor, grid: Sequence[int]) -> Pattern:
    samples, *axes = indices.unbind(1)
    rows = torch.stack([samples, *lift(axes, torch.zeros_like(samples))])
    try:
        pattern = Pattern.from_indices(rows, (grid[0], *lift(grid[1:], 1)))
    except Error:
        outside = (indices < 0) | (indices >= torch.tensor(grid, device=indices.device))
        for row in outside.any(1).nonzero()[:1, 0].tolist():
            raise ValueError(
                f"row {row} of the indices is {indices[row].tolist()}, which is outside "
                f"the batch size {grid[0]} and the spatial shape {list(grid[1:])}"
            ) from None
        raise
    if pattern.num_duplicates:
        firsts = pattern.permutation()[pattern.positions()]
        row = next(row for row, first in enumerate(firsts) if row != first)
        raise ValueError(
            f"rows {firsts[row]} and {row} of the indices are both "
            f"{indices[row].tolist()}, but a site may be listed only once"
        )
    return pattern
