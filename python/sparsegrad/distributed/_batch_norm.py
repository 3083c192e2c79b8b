"""Batch norm over the rows of all processes."""

from typing import Any

import torch
from torch import Tensor

from .._bridge import private
from ._collectives import all_reduce
from ._group import name_group
from ._pooling import widen

_assert = private.assert_async


class BatchNorm(torch.nn.BatchNorm1d):
    """`BatchNorm1d` with the statistics of the whole graph. Unlike `SyncBatchNorm`, it
    runs on the CPU and has second derivatives."""

    def __init__(self, *args: Any, group: Any = None, **named: Any) -> None:
        super().__init__(*args, **named)
        self._group = name_group(group)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training and self.running_mean is not None:
            return super().forward(x)
        if x.ndim not in (2, 3) or x.shape[1] != self.num_features:
            raise ValueError(
                f"expected rows of {self.num_features} channels, but got {x.shape}"
            )
        rows = widen(x).movedim(1, -1).flatten(0, -2)
        ones = rows.new_ones(rows.shape[0], 1, dtype=torch.float64)
        totals = torch.cat([rows.sum(0).double(), ones.sum(0)])
        totals = all_reduce(totals, self._group, "sum")
        count = totals[-1].detach()
        _assert(count > 1, "batch norm needs more than one row in the whole graph")
        mean = (totals[:-1] / count).to(rows.dtype)
        # A second pass, since the mean of squares would cancel far from the origin.
        centred = rows - mean
        squares = all_reduce(centred.square().sum(0), self._group, "sum")
        if self.training and self.track_running_stats:
            self._track(mean.detach(), squares.detach() / (count - 1))
        y = centred * (squares / count + self.eps).rsqrt()
        y = y if self.weight is None else y * self.weight
        y = y if self.bias is None else y + self.bias
        if x.ndim == 3:
            y = y.view(x.shape[0], x.shape[2], x.shape[1]).movedim(-1, 1)
        return y.to(x.dtype)

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        self.num_batches_tracked.add_(1)
        share = self.momentum
        if share is None:
            share = 1 / self.num_batches_tracked.to(mean.dtype)
        for running, value in (self.running_mean, mean), (self.running_var, variance):
            running.copy_(running + share * (value - running))


def convert_batch_norm(model: torch.nn.Module, group: Any = None) -> torch.nn.Module:
    """Turns each `BatchNorm1d` of the model into a `BatchNorm`, in place."""
    for module in model.modules():
        if type(module) is torch.nn.BatchNorm1d:
            module.__class__ = BatchNorm
            module._group = name_group(group)
    return model
