"""A layer's work, on sites that have been found."""

import torch

from .._arrays import get_float_element
from ._programs import compile_convolution, compile_pool
from ._repeats import combine
from ._sites import Sites
from ._window import Window


def run_layer(
    action: str,
    window: Window,
    groups: int,
    sources: Sites,
    targets: Sites,
    features: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
) -> torch.Tensor:
    """Takes `features` at `sources` to rows at `targets`.

    `action` is "convolve", "invert", "mean" or "max". `window` leads from the sources
    to the targets, or with "invert" from the targets to the sources.
    """
    if window.kind == "submanifold" and sources.has_repeats:
        sites, unfold, fold = sources.unfold(window)
        rows = combine(unfold, features)
        rows = run_layer(action, window, groups, sites, sites, rows, weight, None)
        rows = combine(fold, rows)
        return rows if bias is None else rows + bias
    element = get_float_element(features.dtype)
    x = sources.store(features, action)
    if weight is None:
        values = compile_pool(window, action, element, features.is_cuda)(x)
    else:
        reverse, biases = action == "invert", [] if bias is None else [bias]
        rulebook, _ = (targets if reverse else sources).search(window)
        convolve = compile_convolution(
            groups, reverse, bool(biases), element, features.is_cuda
        )
        values = convolve(x, weight, rulebook, *biases)
    return targets.relist(values)  # type: ignore[no-any-return, unused-ignore]
