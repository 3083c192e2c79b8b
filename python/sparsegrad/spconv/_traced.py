"""Layers as ops in the graphs of torch.compile and torch.export.

The ops take sites as tensors of indices, so they are pure. SparseGrad's backend imports
them. Under another backend they run as eager layers do, and the backward op repeats the
forward work.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

import torch

from .._bridge import private
from . import _batch_norm  # noqa: F401
from ._eager import run_layer
from ._sites import Sites
from ._window import Window

# No SparseConvTensor keeps sites alive from one op to the next.
_recent: deque[Sites] = deque(maxlen=64)

_LAYER = (
    "Tensor features, Tensor? weight, Tensor? bias, Tensor sources, Tensor targets, "
    "SymInt[] source_grid, SymInt[] target_grid, str action, str kind, int[] window, "
    "int groups"
)


def _find(indices: torch.Tensor, grid: Sequence[int]) -> Sites:
    _recent.append(Sites.find(indices, grid))
    return _recent[-1]


def _find_outputs(
    indices: torch.Tensor, grid: list[int], kind: str, window: list[int]
) -> torch.Tensor:
    return _find(indices, grid).search(Window.unflatten(kind, window))[1].copy_indices()


def _fake_outputs(indices: torch.Tensor, *_: Any) -> torch.Tensor:
    if isinstance(indices.shape[0], int) and not indices.shape[0]:
        return torch.empty_like(indices)
    return indices.new_empty((private.create_unknown_size(indices), indices.shape[1]))


def _run(
    features: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    sources: torch.Tensor,
    targets: torch.Tensor,
    source_grid: list[int],
    target_grid: list[int],
    action: str,
    kind: str,
    window: list[int],
    groups: int,
) -> torch.Tensor:
    sites = _find(sources, source_grid), _find(targets, target_grid)
    geometry = Window.unflatten(kind, window)
    return run_layer(action, geometry, groups, *sites, features, weight, bias)


def _fake_run(features: Any, weight: Any, *rest: Any) -> Any:
    channels = features.shape[1] if weight is None else weight.shape[0]
    return features.new_empty((rest[2].shape[0], channels))


def _differentiate(cotangent: torch.Tensor, *arguments: Any) -> list[torch.Tensor]:
    with torch.enable_grad(), private.above_autograd():
        floats = [
            x if x is None else x.detach().requires_grad_() for x in arguments[:3]
        ]
        result = _run(*floats, *arguments[3:])  # type: ignore[call-arg, arg-type, unused-ignore]
    given = [x for x in floats if x is not None]
    return list(torch.autograd.grad(result, given, cotangent))


def _fake_differentiate(_: torch.Tensor, *arguments: Any) -> list[torch.Tensor]:
    return [x.new_empty(x.shape) for x in arguments[:3] if x is not None]


def _define(name: str, schema: str, kernel: Any, fake: Any) -> Any:
    op = torch.library.custom_op(
        f"sparsegrad::{name}", kernel, mutates_args=(), schema=schema
    )
    op.register_fake(fake)
    return op


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.settings = inputs[5:]


def _backward(ctx: Any, cotangent: torch.Tensor) -> tuple[Any, ...]:
    tensors = ctx.saved_tensors
    found = iter(_layer_grad(cotangent, *tensors, *ctx.settings))
    gradients = [x if x is None else next(found) for x in tensors[:3]]
    return (*gradients, *[None] * (2 + len(ctx.settings)))


find_outputs = _define(
    "output_sites",
    "(Tensor indices, SymInt[] grid, str kind, int[] window) -> Tensor",
    _find_outputs,
    _fake_outputs,
)
layer = _define("sparse_layer", f"({_LAYER}) -> Tensor", _run, _fake_run)
_layer_grad = _define(
    "sparse_layer_grad",
    f"(Tensor cotangent, {_LAYER}) -> Tensor[]",
    _differentiate,
    _fake_differentiate,
)
layer.register_autograd(_backward, setup_context=_save)
