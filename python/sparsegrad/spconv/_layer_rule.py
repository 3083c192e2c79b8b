"""What a layer computes. An eager call compiles this alone, and the backend inlines it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .._values import Value
from ._site_rules import format_coo, format_voxels
from ._window import Window


class Route(NamedTuple):
    """The way of a layer's rows: values of a function, or the arguments for those."""

    # The distinct and sorted sites that it reads.
    pattern: Any
    rulebook: Any
    # Matrices that take the listed rows to those sites, and the results to a list: by
    # a sum that folds them, or else by copies.
    before: Any
    fold: Any
    repeat: Any


def find_route(action: str, window: Window, sources: Any, targets: Any) -> Route:
    """For the `Sites` of either `_sites` or `_site_rules`.

    `action` is "convolve", "invert", "mean" or "max". `window` leads from the sources
    to the targets, or with "invert" from the targets to the sources. The action "merge"
    convolves the sum of a repeated site's rows, even in a submanifold window.
    """
    if window.kind == "submanifold" and sources.may_repeat and action != "merge":
        sites, before, fold = sources.unfold(window)
        return Route(sites.pattern, sites.get_rulebook(window), before, fold, None)
    searched = {"convolve": sources, "merge": sources, "invert": targets}.get(action)
    before = None
    if sources.is_listed:
        before = sources.pick if action == "mean" else sources.merge
    return Route(
        sources.pattern,
        searched and searched.get_rulebook(window),
        before,
        None,
        targets.repeat if targets.is_listed else None,
    )


def _combine(matrix: Value, rows: Value, kind: str = "sum") -> Value:
    """Combines the `rows` that each row of the pattern `matrix` names."""
    ones = rows.b.full([matrix.op("sgrad.values").size(0)], 1, rows.element)
    matrix = matrix.op("sgrad.with_values", ones, type=format_coo(2, rows.element))
    return matrix.op("sgrad.aggregate", rows, kind=kind)


def apply_layer(
    action: str,
    window: Window | None,
    groups: int,
    route: Route,
    features: Value,
    weight: Value | None,
    bias: Value | None,
    round: Callable[[Value], Value] = lambda x: x,
) -> Value:
    """Only a pool needs its `window`. `weight` is [O, kD, kH, kW, C / groups]."""
    if route.before is not None:
        features = _combine(route.before, features, "max" if action == "max" else "sum")
    assert features.shape is not None
    voxels = format_voxels(features.shape[1], features.element)
    x = route.pattern.op("sgrad.with_values", round(features), type=voxels)
    if weight is None:
        assert window is not None
        y = x.op("sgrad.sparse_pool3d", **window.get_pool(action))
    else:
        operands = [round(weight.permute([1, 2, 3, 4, 0])), route.rulebook]
        # Folding would add the bias once for each term.
        operands += [bias] if bias is not None and route.fold is None else []
        reverse = action == "invert"
        y = x.op("sgrad.rulebook_conv", *operands, groups=groups, reversed=reverse)
    rows = round(y.op("sgrad.values"))
    if route.fold is None:
        return rows if route.repeat is None else _combine(route.repeat, rows)
    rows = _combine(route.fold, rows)
    return rows if bias is None else rows.op("sgrad.add", bias)
