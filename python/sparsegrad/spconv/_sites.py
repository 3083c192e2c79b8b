"""What is known of a list of sites: its pattern, its order and its rulebooks."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from .._arrays import get_gpu
from .._bridge import gpu, private
from .._bridge.gpu import in_current_stream, to_tensor
from .._module import Function, compile_rule
from .._native import Error, Rulebook
from .._pattern import Pattern, Sparse
from .._values import Value
from . import _site_rules
from ._site_rules import format_voxels
from ._window import Window, lift

# By the `id` of a tensor of indices. That is a hint only: contents are compared.
_known: "WeakValueDictionary[int, Sites]" = WeakValueDictionary()
_CHANGED = "the indices changed between two layers, where PyTorch could not see it"


@cache
def _compile_search(window: Window, cuda: bool) -> Function:
    def search(pattern: Value) -> list[Value]:
        return _site_rules.Sites(pattern).search(window)

    return compile_rule(search, [format_voxels(0, "f32")], cuda)


@cache
def _compile_pairs(window: Window, cuda: bool) -> Function:
    def pairs(pattern: Value) -> list[Value]:
        rulebook = _site_rules.Sites(pattern).get_rulebook(window)
        return [rulebook.op("sgrad.rulebook_pairs")]

    return compile_rule(pairs, [format_voxels(0, "f32")], cuda)


@cache
def _compile_unfolding(window: Window, cuda: bool) -> Function:
    """Its first argument only makes the results `Sparse`."""

    def unfold(_: Value, indices: Value, *grid: Value) -> list[Value]:
        sites, *matrices = _site_rules.ListedSites(indices, grid).unfold(window)
        return [sites.pattern, *matrices]

    rank = len(window.size) + 1
    types = [format_voxels(0, "f32"), f"tensor<?x{rank}xi64>", *["index"] * rank]
    return compile_rule(unfold, types, cuda)


def _select(targets: torch.Tensor, sources: torch.Tensor, *shape: int) -> Sparse:
    """A matrix that takes the rows `sources` to `targets`. Nothing reads its values."""
    indices = torch.stack([targets, sources])
    pattern = Pattern.from_indices(indices, shape, duplicates="merge")
    return Sparse(pattern, targets.new_empty(len(targets), dtype=torch.float32))


class Sites:
    """`grid` is the batch size and then the spatial shape. `_site_rules` explains the
    matrices."""

    def __init__(
        self, indices: torch.Tensor, grid: tuple[int, ...], pattern: Pattern
    ) -> None:
        """`indices` must be a tensor that nobody else can change."""
        self.grid = grid
        self._indices = indices
        # The version that each of the user's tensors had when it matched.
        self._versions = WeakIdKeyDictionary()
        self._searches: dict[Window, tuple[Rulebook, Sites | None]] = {}
        self._unfoldings: dict[Window, tuple[Sites, Sparse, Sparse]] = {}
        # In four dimensions, what `_grids_4d` has made of these sites.
        self.copies: dict[Window, Any] = {}
        plan = pattern._plan(get_gpu(indices), False)
        nothing = indices.new_empty((plan.num_stored, 0), dtype=torch.float32)
        self.pattern = Sparse(Pattern._wrap(plan.merged(), False), nothing)
        self.is_listed = not plan.is_canonical
        self.may_repeat = plan.num_stored < len(indices)
        if self.is_listed:
            # Each row's site, and each site's first row.
            self._positions = positions = to_tensor(plan.positions(False))
            rows = torch.arange(len(positions), device=positions.device)
            self._firsts = firsts = rows[: plan.num_stored].scatter_reduce(
                0, positions, rows, "amin", include_self=False
            )
            self.pick = self.merge = _select(positions, rows, len(firsts), len(rows))
            self.repeat = _select(rows, positions, len(rows), len(firsts))
            if self.may_repeat:
                self.pick = _select(positions[firsts], firsts, len(firsts), len(rows))

    @staticmethod
    def find(
        indices: torch.Tensor, grid: Sequence[int], last: "Sites | None" = None
    ) -> "Sites":
        """Checks and sorts `indices`, unless living `Sites` have them. `last` are those
        that the caller has had for them so far."""
        sites = _known.get(id(indices))
        if sites is None or not sites._describes(indices, tuple(grid), sites is last):
            with private.without_transforms():
                sites = Sites(indices.clone(), tuple(grid), _plan(indices, grid))
        return sites._adopt(indices)

    def _adopt(self, indices: torch.Tensor) -> "Sites":
        _known[id(indices)] = self
        if not indices.is_inference():
            self._versions[indices] = private.get_version(indices)
        return self

    def _describes(
        self, indices: torch.Tensor, grid: tuple[int, ...], is_expected: bool
    ) -> bool:
        own = self._indices
        kind = self.grid, own.shape, own.dtype, own.device
        if kind != (grid, indices.shape, indices.dtype, indices.device):
            return False
        same, version = (own == indices).all(), self._versions.get(indices)
        is_expected &= version is not None and version == private.get_version(indices)
        if is_expected and gpu.is_on_gpu(indices):
            # Reading the answer would make the host wait.
            private.assert_async(same, _CHANGED)
            return True
        return bool(same)

    def equals(self, other: "Sites") -> bool:
        """Whether both have the same sites, in whatever order."""
        return self is other or (
            self.grid == other.grid
            and np.array_equal(
                self.pattern.pattern.indices, other.pattern.pattern.indices
            )
        )

    def copy_indices(self) -> torch.Tensor:
        """A tensor for the user, by which `find` finds these sites."""
        indices = self._indices.clone()
        self._adopt(indices)
        return indices

    def search(self, window: Window) -> "tuple[Rulebook, Sites]":
        """The rulebook of `window`, and its output sites."""
        if window not in self._searches:
            with private.without_interpreters():
                self._searches[window] = self._search(window)
        rulebook, outputs = self._searches[window]
        return rulebook, outputs or self

    def get_rulebook(self, window: Window) -> Rulebook:
        return self.search(window)[0]

    def _search(self, window: Window) -> "tuple[Rulebook, Sites | None]":
        own = self._indices
        found, rulebook = _compile_search(window, own.is_cuda)(self.pattern)
        if window.kind == "submanifold":
            # Naming `self` would be a cycle, which puts off freeing the rulebooks.
            return rulebook, None
        grid = (self.grid[0], *window.get_output_shape(self.grid[1:]))
        if max(grid) - 1 > torch.iinfo(own.dtype).max:
            raise ValueError(f"indices of {own.dtype} cannot span the grid {grid}")
        return rulebook, self._list(found.pattern, grid)

    def _list(self, pattern: Pattern, grid: tuple[int, ...]) -> "Sites":
        own = self._indices
        plan = in_current_stream(pattern._plan(get_gpu(own), False))
        samples, *axes = to_tensor(plan.indices(False)).to(own.dtype)
        return Sites(torch.stack([samples, *axes[4 - len(grid) :]], 1), grid, pattern)

    def unfold(self, window: Window) -> "tuple[Sites, Sparse, Sparse]":
        if window not in self._unfoldings:
            unfold = _compile_unfolding(window, self._indices.is_cuda)
            with private.without_interpreters():
                found, before, after = unfold(self.pattern, self._indices, *self.grid)
                sites = self._list(found.pattern, (found.shape[0], *self.grid[1:]))
            self._unfoldings[window] = sites, before, after
        return self._unfoldings[window]

    def list_pairs(self, window: Window) -> torch.Tensor:
        """As `IndiceData.indice_pairs`."""
        own, num_taps = self._indices, math.prod(window.size)
        taps, inputs, outputs = _compile_pairs(window, own.is_cuda)(self.pattern)
        # The output row of each tap and input row.
        table = taps.new_full((num_taps, len(own)), -1)
        targets = self.search(window)[1]
        table[taps, inputs] = targets._firsts[outputs] if targets.is_listed else outputs
        table = table[:, self._positions] if self.is_listed else table
        inputs = (table < 0).argsort(stable=True)
        outputs = table.gather(1, inputs)
        pairs = torch.stack([inputs.where(outputs >= 0, -1), outputs]).int()
        if window.kind == "submanifold":
            centre = num_taps // 2
            pairs[:, centre] = torch.arange(len(own), device=own.device)
            pairs[:, centre + 1 :] = pairs[:, :centre].flip(0, 1)
        return pairs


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
