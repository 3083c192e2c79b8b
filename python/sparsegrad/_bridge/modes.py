"""Finds the PyTorch features under which a tensor is more than its memory.

Compiled code reads that memory directly. A tracer would therefore record its
result as a constant, and a transform would lose what it attaches to a tensor.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.autograd import forward_ad

from . import private

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def find_tracer(tensors: Iterable[torch.Tensor]) -> str | None:
    """What would have to see the use of `tensors` as an op, if anything."""
    if torch.jit.is_tracing():
        raise NotImplementedError(
            "SparseGrad cannot be traced by torch.jit.trace, which would record its "
            "result as a constant; use torch.compile or torch.export"
        )
    if private.is_making_graph():
        return "under torch.export or make_fx"
    for tensor in tensors:
        kind: Any = type(tensor)
        if (
            kind not in _PLAIN_TYPES
            and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        ):
            return f"with a {kind.__name__}"
        if not (tensor.is_cpu or tensor.is_cuda):
            return f"on the device '{tensor.device}'"
    return None


def is_transformed(tensors: list[torch.Tensor]) -> bool:
    """Whether a transform or forward mode has a say in an op on `tensors`."""
    return (
        private.are_transforms_active()
        or any(map(private.is_wrapped, tensors))
        or any(map(private.has_old_batch, tensors))
        or (
            private.is_in_forward_mode()
            and any(
                tensor.layout == torch.strided
                and forward_ad.unpack_dual(tensor).tangent is not None
                for tensor in tensors
            )
        )
    )


def check_untraced(tensors: list[torch.Tensor], what: str) -> None:
    if tracer := find_tracer(tensors):
        raise NotImplementedError(f"SparseGrad cannot read {what} {tracer}")


def read_structure(read: Callable[[torch.Tensor], Any], tensor: torch.Tensor) -> Any:
    """Applies `read` to a sparse tensor or to indices, out of torch.func's sight."""
    check_untraced([tensor], "the indices of a sparse tensor")
    while private.is_wrapped_for_grad(tensor) and not tensor.is_floating_point():
        tensor = private.unwrap(tensor)
    if private.is_wrapped(tensor):
        raise NotImplementedError(
            "SparseGrad cannot take a sparse tensor or indices that torch.func "
            "transforms; transform the values of Pattern.with_values(...) instead"
        )
    with private.without_transforms():
        return read(tensor)


def _run(function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    return function(*args, **named)


run_between_graphs = private.disable_dynamo(_run)
