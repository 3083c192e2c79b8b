"""Runs a layer on sites that have been found.

All sizes are dynamic, and a convolution is given its rulebook, so a whole network needs
only a few functions.
"""

from functools import cache
from itertools import compress
from typing import Any

import torch

from .._arrays import get_float_element
from .._module import Function, compile_rule
from .._values import Value, format_type
from ._layer_rule import Route, apply_layer, find_route
from ._site_rules import format_coo, format_voxels
from ._sites import Sites
from ._window import Window


@cache
def _compile(
    action: str,
    window: Window | None,
    groups: int,
    are_given: tuple[bool, ...],
    element: str,
    cuda: bool,
) -> Function:
    matrix = format_coo(2, "f32")
    types = [format_voxels(0, "f32"), "!sgrad.rulebook", matrix, matrix, matrix]
    types += [format_type([None] * rank, element) for rank in (2, 5, 1)]

    def layer(*given: Value) -> list[Value]:
        stream = iter(given)
        values: list[Any] = [next(stream) if flag else None for flag in are_given]
        return [apply_layer(action, window, groups, Route(*values[:5]), *values[5:])]

    return compile_rule(layer, list(compress(types, are_given)), cuda)


def run_layer(
    action: str,
    window: Window,
    groups: int,
    sources: Sites,
    targets: Sites,
    features: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
) -> Any:
    """Takes `features` at `sources` to rows at `targets`."""
    arguments = *find_route(action, window, sources, targets), features, weight, bias
    are_given = tuple(x is not None for x in arguments)
    element = get_float_element(features.dtype)
    pooled = window if weight is None else None
    layer = _compile(action, pooled, groups, are_given, element, features.is_cuda)
    return layer(*compress(arguments, are_given))
