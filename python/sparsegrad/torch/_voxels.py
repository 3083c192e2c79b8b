"""Rules for the layers of `sparsegrad.spconv`.

Their ops take sites as tensors of indices. Here each such tensor becomes a pattern once,
and each window on it a rulebook once, so a whole network is one function.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ..spconv import _traced  # noqa: F401
from ..spconv._window import Window
from ._table import Context, rule
from ._values import Size, Value
from ._voxel_sites import ListedSites, Sites, combine, format_voxels

_OPS = torch.ops.sparsegrad


def _get_traced(grid: Sequence[Any]) -> list[Any]:
    return [size.traced if isinstance(size, Value) else size for size in grid]


def _get_key(indices: Value, grid: Sequence[Any]) -> tuple[Any, ...]:
    return "sites", indices, *map(str, _get_traced(grid))


def _find_sites(b: Context, indices: Value, grid: Sequence[Size]) -> Sites:
    key = _get_key(indices, grid)
    if key not in b.shared:
        b.shared[key] = ListedSites(indices, grid)
    sites: Sites = b.shared[key]
    return sites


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
    b.shared[_get_key(listed, output_grid)] = Sites(pattern)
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
    fold = None
    if isinstance(sources, ListedSites):
        b.require(
            b.index(features.size(0)).equals(sources.count),
            "the features must have a row for each site",
        )
        if kind == "submanifold":
            sources, unfold, fold = sources.unfold(window)
            features = combine(unfold, features)
        elif action == "mean":
            features = features.gather(0, sources.firsts)
        else:
            features = combine(
                sources.merge, features, "max" if action == "max" else "sum"
            )
    channels = features.size(1)
    voxels = format_voxels(channels if isinstance(channels, int) else None, b.element)
    x = sources.pattern.op("sgrad.with_values", b.round(features), type=voxels)
    if weight is None:
        y = x.op("sgrad.sparse_pool3d", **window.get_pool(action))
    else:
        reverse = action == "invert"
        _, rulebook = (targets if reverse else sources).search(window)
        operands = [b.round(weight.permute([1, 2, 3, 4, 0])), rulebook]
        # Folding would add the bias once for each term.
        operands += [bias] if bias is not None and fold is None else []
        y = x.op("sgrad.rulebook_conv", *operands, groups=groups, reversed=reverse)
    rows: Value = b.round(y.op("sgrad.values"))
    if fold is not None:
        rows = combine(fold, rows)
        return rows if bias is None else rows + bias
    if isinstance(targets, ListedSites):
        return rows.gather(0, targets.positions)
    return rows
