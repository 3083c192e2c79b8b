"""Rules for the layers of `sparsegrad.spconv`.

Their ops take sites as tensors of indices. Here each such tensor becomes a pattern once,
and each window on it a rulebook once, so a whole network is one function.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..spconv import _traced  # noqa: F401
from ..spconv._window import VOXELS, Window, lift
from ._table import Context, rule
from ._values import Size, Value, format_type

_OPS = torch.ops.sparsegrad


def _format_voxels(channels: int | None, element: str) -> str:
    dense = format_type([None] * 4 + [channels], element)
    return f"{dense.removesuffix('>')}, {VOXELS}>"


@dataclass
class _Sites:
    # A sparse tensor of no channels.
    pattern: Value
    # The listed row of each stored one, and the reverse; None if they are known to agree.
    order: Value | None = None
    positions: Value | None = None
    # For each window, the output's pattern and the rulebook.
    searches: dict[Window, list[Value]] = field(default_factory=dict)

    def search(self, window: Window) -> list[Value]:
        if window not in self.searches:
            name, kind, attributes = window.get_search()
            b = self.pattern.b
            kernel = b.op("tensor.empty", type=kind)
            self.searches[window] = b.ops(name, self.pattern, kernel, **attributes)
        return self.searches[window]


def _get_traced(grid: Sequence[Any]) -> list[Any]:
    return [size.traced if isinstance(size, Value) else size for size in grid]


def _get_key(indices: Value, grid: Sequence[Any]) -> tuple[Any, ...]:
    return "sites", indices, *map(str, _get_traced(grid))


def _find_sites(b: Context, indices: Value, grid: Sequence[Size]) -> _Sites:
    key = _get_key(indices, grid)
    if key not in b.shared:
        b.shared[key] = _sort(b, indices, grid)
    sites: _Sites = b.shared[key]
    return sites


def _sort(b: Context, indices: Value, grid: Sequence[Size]) -> _Sites:
    count = indices.size(0)
    samples, *axes = (indices.slice(1, k, k + 1) for k in range(len(grid)))
    zeros = b.full([count, 1], 0, indices.element)
    coordinates = b.concat([samples, *lift(axes, zeros)], 1).permute([1, 0])
    sizes = [b.index(size) for size in (grid[0], *lift(grid[1:], 1))]
    rows = b.iota(count, "f64").unsqueeze(1)
    listed = coordinates.op(
        "sgrad.create_coo", rows, *sizes, type=_format_voxels(1, "f64")
    )
    order = listed.op("sgrad.values").squeeze(1).to("i64")
    b.require(
        order.size(0).equals(count),  # type: ignore[union-attr]
        "a site is listed more than once in the indices",
    )
    positions = b.full([count], 0, "i64").op("sgrad.scatter_add", order, b.iota(count))
    nothing = b.full([order.size(0), 0], 0, "f32")
    pattern = listed.op("sgrad.with_values", nothing, type=_format_voxels(0, "f32"))
    return _Sites(pattern, order, positions)


@rule(_OPS.output_sites)
def _output_sites(
    b: Context, indices: Value, grid: list[Size], kind: str, numbers: list[int]
) -> Value:
    window = Window.unflatten(kind, numbers)
    pattern, _ = _find_sites(b, indices, grid).search(window)
    coordinates = pattern.op("sgrad.indices")
    rows = [coordinates.slice(0, 0, 1), coordinates.slice(0, 5 - len(grid), 4)]
    listed = b.concat(rows, 0).permute([1, 0]).to(indices.element)
    output_grid = grid[0], *window.get_output_shape(_get_traced(grid[1:]))
    b.shared[_get_key(listed, output_grid)] = _Sites(pattern)
    return listed


@rule(_OPS.sparse_layer)
def _layer(
    b: Context,
    features: Value,
    weight: Value | None,
    bias: Value | None,
    source_indices: Value,
    target_indices: Value,
    source_grid: list[Size],
    target_grid: list[Size],
    action: str,
    kind: str,
    numbers: list[int],
    groups: int,
) -> Value:
    window = Window.unflatten(kind, numbers)
    sources = _find_sites(b, source_indices, source_grid)
    targets = _find_sites(b, target_indices, target_grid)
    if sources.order is not None:
        b.require(
            b.index(features.size(0)).equals(sources.order.size(0)),
            "the features must have a row for each site",
        )
        features = features.gather(0, sources.order)
    channels = features.size(1)
    voxels = _format_voxels(channels if isinstance(channels, int) else None, b.element)
    x = sources.pattern.op("sgrad.with_values", b.round(features), type=voxels)
    if weight is None:
        y = x.op("sgrad.sparse_pool3d", **window.get_pool(action))
    else:
        reverse = action == "invert"
        _, rulebook = (targets if reverse else sources).search(window)
        operands = [b.round(weight.permute([1, 2, 3, 4, 0])), rulebook]
        operands += [] if bias is None else [bias]
        y = x.op("sgrad.rulebook_conv", *operands, groups=groups, reversed=reverse)
    rows: Value = b.round(y.op("sgrad.values"))
    return rows if targets.positions is None else rows.gather(0, targets.positions)
