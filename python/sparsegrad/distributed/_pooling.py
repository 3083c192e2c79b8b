"""Reductions over the rows of all processes."""

import torch
from torch import Tensor

from ._collectives import all_reduce


def widen(x: Tensor) -> Tensor:
    """Half types are summed in f32."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def add_rows(x: Tensor, index: Tensor | None, size: int) -> Tensor:
    """Without an index, all rows go to the one row of the result."""
    if index is None:
        return x.sum(0, keepdim=True)
    x = x.long() if x.dtype == torch.bool else x
    return x.new_zeros(size, *x.shape[1:]).index_add(0, index, x)


def _as_column(values: Tensor, like: Tensor) -> Tensor:
    return values.view([values.shape[0]] + [1] * (like.ndim - 1))


def _find_maximum(x: Tensor, batch: Tensor | None, size: int, group: str) -> Tensor:
    """Equal elements share the gradient, whichever processes have them."""
    fixed = x.detach()
    index = x.new_zeros(x.shape[0], dtype=torch.long) if batch is None else batch
    lowest = x.new_full((size, *x.shape[1:]), -torch.inf)
    spread = _as_column(index, x).expand_as(x)
    top = all_reduce(lowest.scatter_reduce(0, spread, fixed, "amax"), group, "max")
    # The transport's maximum may drop a NaN, which the sum below brings back.
    wins = ((fixed == top[index]) & (fixed.abs() < torch.inf)) | (fixed != fixed)
    terms = torch.stack([torch.where(wins, x - fixed, 0), wins.to(x.dtype)], 1)
    zero, count = all_reduce(add_rows(terms, batch, size), group, "sum").unbind(1)
    result: Tensor = top + zero / count.detach().clamp(min=1)
    return result


def pool(
    x: Tensor, reduce: str, batch: Tensor | None, size: int | None, group: str
) -> Tensor:
    if reduce not in ("sum", "mean", "max", "min"):
        raise ValueError(f"reduce must be sum, mean, max or min, but is {reduce!r}")
    if (batch is None) != (size is None):
        raise ValueError("pass both batch and size, the number of graphs, or neither")
    if reduce != "sum" and not x.is_floating_point():
        raise TypeError(f"a {reduce} needs floats, but got {x.dtype}")
    size, wide = 1 if size is None else size, widen(x)
    if reduce == "max":
        result = _find_maximum(wide, batch, size, group)
    elif reduce == "min":
        result = -_find_maximum(-wide, batch, size, group)
    else:
        result = all_reduce(add_rows(wide, batch, size), group, "sum")
    if reduce != "sum":
        ones = x.new_ones(x.shape[0], dtype=torch.long)
        count = _as_column(all_reduce(add_rows(ones, batch, size), group, "sum"), x)
        if reduce == "mean":
            result = result / count.clamp(min=1)
        else:
            result = torch.where(count > 0, result, 0)
    result = result.to(x.dtype) if x.is_floating_point() else result
    return result[0] if batch is None else result
