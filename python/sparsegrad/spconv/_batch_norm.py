"""Lets PyTorch trace batch norm on a number of rows that depends on data.

PyTorch branches on 0 rows and on 1, which a tracer cannot follow. Assuming that there
are more would mislead a model's own branches, so the graph tests for both itself.
"""

import math
from typing import Any

import torch

from .._bridge import private


def _infer(
    x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, eps: float
) -> Any:
    """The gradient of PyTorch's own kernel ends the process if there are no rows."""
    wide = torch.promote_types(x.dtype, torch.float32)
    scale = (variance.to(wide) + eps).rsqrt()
    y = (x.movedim(1, -1).to(wide) - mean) * (
        scale if weight is None else scale * weight
    )
    return (y if bias is None else y + bias).movedim(-1, 1).to(x.dtype)


def _normalize(
    x: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    mean: torch.Tensor | None,
    variance: torch.Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    _uses_cudnn: bool,
) -> Any:
    if not training:
        return _infer(x, weight, bias, mean, variance, eps)
    count = x.new_full((), x.shape[0] * math.prod(x.shape[2:]), dtype=torch.int64)
    private.assert_async(
        count != 1, "batch norm needs more than 1 value per channel to train"
    )
    new_mean, new_variance = (
        old if old is None else old.clone() for old in (mean, variance)
    )
    y = torch.native_batch_norm(
        x, weight, bias, new_mean, new_variance, True, momentum, eps
    )[0]
    for old, new in ((mean, new_mean), (variance, new_variance)):
        if old is not None and new is not None:
            old.copy_(new.where(count > 0, old))
    return y


private.replace_batch_norm_on_unknown_sizes(_normalize)
