"""The functions of `_grids` in four dimensions, which the dialect does not have.

Call the first axis time. Each output time of each sample becomes a sample of a 3-D
grid, into which a row is copied once for each tap along time that reads it. A copy's
features fill the block of channels of its tap, and copies at one site add up. The
weight's taps along time are blocks of channels too, so one 3-D layer does the rest.
"""

from typing import NamedTuple

import torch

from . import _grids
from ._window import Window
from .core import SparseConvTensor, is_traced


class Copies(NamedTuple):
    # Has their sites in the 3-D grid, and no channels.
    tensor: SparseConvTensor
    # Each copy's row, and its tap along time.
    rows: torch.Tensor
    taps: torch.Tensor
    # [rows, taps]: the copy for each, where there is one.
    places: torch.Tensor


def _drop_time(window: Window) -> Window:
    return Window(window.kind, *(numbers[1:] for numbers in window[1:]))


def _fold(
    x: SparseConvTensor, samples: torch.Tensor, space: torch.Tensor, times: int
) -> SparseConvTensor:
    indices = torch.cat([samples[:, None], space.long()], 1)
    nothing = x.features.new_zeros((indices.shape[0], 0))
    return SparseConvTensor(nothing, indices, x.spatial_shape[1:], x.batch_size * times)


def _fold_in_place(x: SparseConvTensor) -> SparseConvTensor:
    times = x.spatial_shape[0]
    samples = x.indices[:, 0].long() * times + x.indices[:, 1]
    return _fold(x, samples, x.indices[:, 2:], times)


def _make_copies(x: SparseConvTensor, window: Window) -> Copies:
    size, stride, padding, dilation, _ = (numbers[0] for numbers in window[1:])
    times = window.get_output_shape(x.spatial_shape)[0]
    sample, time = x.indices[:, :1].long(), x.indices[:, 1:2].long()
    if window.kind == "submanifold":
        padding = size // 2 * dilation
    shifts = torch.arange(size, device=time.device) * dilation - padding
    if window.kind == "generative":
        reached = time * stride + shifts
        is_read = (reached >= 0) & (reached < times)
    else:
        reached = (time - shifts) // stride
        is_read = (
            (reached >= 0) & (reached < times) & (reached * stride + shifts == time)
        )
    # Compiled code has not checked the sites, and refuses such a sample.
    is_outside = (time < 0) | (time >= x.spatial_shape[0])
    samples = (sample * times + reached).masked_fill(is_outside, -1)
    is_read = (is_read | is_outside).flatten()

    chosen = is_read.nonzero()[:, 0]
    rows = chosen // size
    tensor = _fold(x, samples.flatten()[chosen], x.indices[:, 2:][rows], times)
    places = is_read.long().cumsum(0).view(time.shape[0], size) - 1
    return Copies(tensor, rows, chosen % size, places)


def _get_copies(x: SparseConvTensor, window: Window) -> Copies:
    if is_traced(x.features):
        return _make_copies(x, window)
    kept = x._get_sites().copies
    if window not in kept:
        # They may serve training after they were made for validation.
        with torch.inference_mode(False):
            kept[window] = _make_copies(x, window)
    copies: Copies = kept[window]
    return copies


def set_outputs(x: SparseConvTensor, y: SparseConvTensor, window: Window) -> None:
    if not is_traced(x.features):
        if max(y._grid) - 1 > torch.iinfo(x.indices.dtype).max:
            raise ValueError(
                f"indices of {x.indices.dtype} cannot span the grid {tuple(y._grid)}"
            )
        y._sites = None
    sources = _get_copies(x, window).tensor
    found = sources.shadow_copy()
    _grids.set_outputs(sources, found, _drop_time(window))
    samples, times = found.indices[:, :1], y.spatial_shape[0]
    columns = [samples // times, samples % times, found.indices[:, 1:]]
    y.indices = torch.cat(columns, 1).to(x.indices.dtype)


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
    def run_folded(
        action: str,
        sources: SparseConvTensor,
        targets: SparseConvTensor,
        features: torch.Tensor,
        weight: torch.Tensor | None,
        bias: torch.Tensor | None,
    ) -> torch.Tensor:
        return _grids.run(
            *(action, _drop_time(window), groups, sources, targets),
            *(features, weight, bias, name),
        )

    if action == "invert" and not is_traced(features):
        y._find_sites()
    copies, size = _get_copies(y if action == "invert" else x, window), window.size[0]
    if weight is None or window.is_pointwise():
        rows = features[copies.rows]
        return run_folded(action, copies.tensor, _fold_in_place(y), rows, weight, bias)

    taps = torch.arange(size, device=features.device)[:, None]
    is_own = copies.taps[:, None, None, None] == taps
    if action == "invert":
        # Here the blocks are of output channels, and a copy keeps that of its tap.
        width = weight.shape[0] // groups
        weight = weight.unflatten(0, (groups, width)).transpose(1, 2).flatten(0, 2)
        rows = run_folded(
            action, _fold_in_place(x), copies.tensor, features, weight, None
        )
        rows = (
            rows.unflatten(1, (groups, size, width)).where(is_own, 0).sum(2).flatten(1)
        )
        result = rows.new_zeros((y.indices.shape[0], rows.shape[1]))
        result = result.index_add(0, copies.rows, rows)
        return result if bias is None else result + bias

    rows = features[copies.rows].unflatten(1, (groups, 1, weight.shape[-1]))
    operands = rows.where(is_own, 0).flatten(1), weight.movedim(1, 4).flatten(4), bias
    if window.kind != "submanifold":
        return run_folded(action, copies.tensor, _fold_in_place(y), *operands)
    rows = run_folded("merge", copies.tensor, copies.tensor, *operands)
    return rows[copies.places[:, size // 2]]
