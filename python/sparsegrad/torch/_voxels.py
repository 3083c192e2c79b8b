"""Rules for the layers of `sparsegrad.spconv`.

Their ops take sites as tensors of indices. Here each such tensor becomes a pattern once,
and each window on it a rulebook once, so a whole network is one function.
"""

from collections.abc import Sequence
from typing import Any

import torch

from .._values import Size, Value
from ..spconv import _traced  # noqa: F401
from ..spconv._layer_rule import apply_layer, find_route
from ..spconv._site_rules import ListedSites, Sites
from ..spconv._window import Window
from ._table import Context, rule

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
    if isinstance(sources, ListedSites):
        b.require(
            b.index(features.size(0)).equals(sources.count),
            "the features must have a row for each site",
        )
    route = find_route(action, window, sources, targets)
    return apply_layer(action, window, groups, route, features, weight, bias, b.round)
