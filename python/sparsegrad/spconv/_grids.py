"""A layer's work on a grid of up to three dimensions, eagerly or in a traced graph."""

from typing import Any

import torch

from ._eager import run_layer
from ._window import Window, lift
from .core import SparseConvTensor, is_traced


def _import_traced() -> Any:
    """Not cached, since Dynamo traces it."""
    from . import _traced

    return _traced


def set_outputs(x: SparseConvTensor, y: SparseConvTensor, window: Window) -> None:
    """Gives `y` the sites to which `window` takes those of `x`."""
    if is_traced(x.features):
        y.indices = _import_traced().find_outputs(
            x.indices, x._grid, window.kind, window.flatten()
        )
    else:
        _, y._sites = x._get_sites().search(window)
        y.indices = y._sites.copy_indices()


def run(
    action: str,
    window: Window,
    groups: int,
    x: SparseConvTensor,
    y: SparseConvTensor,
    features: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    name: str,
) -> torch.Tensor:
    """Takes `features` at the sites of `x` to those of `y`, for the layer `name`."""
    if weight is not None:
        weight = weight.reshape(
            weight.shape[0], *lift(window.size, 1), weight.shape[-1]
        )
    if is_traced(features):
        return _import_traced().layer(
            *(features, weight, bias, x.indices, y.indices, x._grid, y._grid),
            *(action, window.kind, window.flatten(), groups),
        )
    sources = x._get_sites()
    targets = y._find_sites() if action == "invert" else y._get_sites()
    if action == "invert" and not targets.search(window)[1].equals(sources):
        raise ValueError(f"{name} got other sites than the layer with that key gave")
    return run_layer(action, window, groups, sources, targets, features, weight, bias)
