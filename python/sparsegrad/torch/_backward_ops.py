"""The ops of a backward pass that `make_fx` has recorded, in terms of forward ones.

`as_strided` is among them, since that is how the pass undoes a change of a slice.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import torch

from .._bridge import private
from .._bridge.private import estimate, is_known
from ._table import aten

# PyTorch's decompositions of these have their derivatives too. That is not so for one
# that takes a by-product of its forward op, which autograd treats as a constant.
_DECOMPOSED = """elu_backward embedding_dense_backward gelu_backward hardtanh_backward
leaky_relu_backward _log_softmax_backward_data mish_backward mse_loss_backward
select_backward sigmoid_backward silu_backward slice_backward
softplus_backward tanh_backward threshold_backward"""


@cache
def get_decompositions() -> dict[Any, Any]:
    known = private.core_decompositions()
    ops = [getattr(aten, name).default for name in _DECOMPOSED.split()]
    norm = aten.native_layer_norm_backward.default

    def pull_back_norm(
        g: Any, x: Any, shape: Any, mean: Any, scale: Any, weight: Any, *rest: Any
    ) -> Any:
        """Gives the statistics their gradients back. It is not told `eps`."""
        dims = list(range(-len(shape), 0))
        centre = x.mean(dims, keepdim=True)
        variance = (x - centre).square().mean(dims, keepdim=True)
        scale = scale * (1 + scale * scale * (variance - variance.detach())).rsqrt()
        return known[norm](g, x, shape, centre, scale, weight, *rest)

    def pull_back_softmax(g: Any, y: Any, dim: int, dtype: torch.dtype) -> Any:
        """PyTorch's decomposition treats infinities otherwise than its kernel."""
        wide = torch.promote_types(y.dtype, torch.float32)
        g, y = g.to(wide), y.to(wide)
        return (y * (g - (g * y).sum(dim, keepdim=True))).to(dtype)

    own = {norm: pull_back_norm, aten._softmax_backward_data.default: pull_back_softmax}
    return {op: known[op] for op in ops if op in known} | own


def _find_box(
    x: torch.Tensor, size: Sequence[Any], stride: Sequence[Any], offset: Any
) -> torch.Tensor | None:
    """None unless the view has at most one dimension along each of those of `x`."""
    rest, pending = offset, [k for k, n in enumerate(size) if n != 1]
    subscripts: list[Any] = []
    taken: list[int] = []
    for length, unit in zip(x.shape, x.stride(), strict=True):
        if length <= 1:
            subscripts.append(0)
            continue
        start, rest = rest // unit, rest % unit
        along = [k for k in pending if stride[k] >= unit]
        if along[1:] or any(stride[k] % unit for k in along):
            return None
        count, step = (size[along[0]], stride[along[0]] // unit) if along else (1, 1)
        last = start + (count - 1) * step
        if not start <= last < length:
            return None
        subscripts.append(slice(start, last + 1, step) if along else start)
        taken += along
        pending = [k for k in pending if k not in along]
    if pending or rest or not x.numel():
        return None
    view = x[tuple(subscripts)].permute([taken.index(k) for k in sorted(taken)])
    for k in range(len(size)):
        view = view if k in taken else view.unsqueeze(k)
    return view


def _slice(
    x: torch.Tensor, size: Sequence[Any], stride: Sequence[Any], storage_offset: Any = 0
) -> torch.Tensor | None:
    x = x.permute(sorted(range(x.ndim), key=lambda dim: -estimate(x.stride(dim))))
    if not (x.is_contiguous() and is_known(x.storage_offset() == 0)):
        return None
    place = size, stride, storage_offset or 0
    if (view := _find_box(x, *place)) is not None:
        return view
    # It may be a slice of the same memory in another shape.
    steps = [step for step, length in zip(stride, size, strict=True) if length != 1]
    units = [x.numel(), *sorted(steps, key=estimate, reverse=True), 1]
    if any(not inner or outer % inner for outer, inner in pairwise(units)):
        return None
    return _find_box(
        x.view([outer // inner for outer, inner in pairwise(units)]), *place
    )


def _overwrite(
    x: torch.Tensor, part: torch.Tensor, *place: Any, **named: Any
) -> torch.Tensor | None:
    if _slice(x, *place, **named) is None:
        return None
    result = x.clone()
    view = _slice(result, *place, **named)
    assert view is not None
    view.copy_(part)
    return result


# Each is for a tensor that is no argument, whose place in memory is not traced.
STRIDED: dict[Any, Callable[..., torch.Tensor | None]] = {
    aten.as_strided.default: _slice,
    aten.as_strided_scatter.default: _overwrite,
}
