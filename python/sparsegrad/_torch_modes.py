"""Finds the PyTorch features under which a tensor is more than its memory.

Compiled code reads that memory directly. A tracer would therefore record its
result as a constant, and a transform would lose what it attaches to a tensor.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.autograd import forward_ad

_HAS_JIT = hasattr(torch._C, "_get_tracing_state")
_PROXY = torch._C._TorchDispatchModeKey.PROXY
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor


def find_tracer(tensors: Iterable[torch.Tensor]) -> str | None:
    """What would have to see the use of `tensors` as an op, if anything."""
    if _HAS_JIT and torch._C._get_tracing_state():
        raise NotImplementedError(
            "SparseGrad cannot be traced by torch.jit.trace, which would record its "
            "result as a constant; use torch.compile or torch.export"
        )
    if torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH) or (
        torch._C._len_torch_dispatch_stack() and torch._C._get_dispatch_mode(_PROXY)
    ):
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
    """Whether torch.func or forward mode has a say in an op on `tensors`."""
    return (
        torch._C._are_functorch_transforms_active()
        or any(map(_is_wrapped, tensors))
        or (
            forward_ad._current_level >= 0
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
    functorch = torch._C._functorch
    while functorch.is_gradtrackingtensor(tensor) and not tensor.is_floating_point():
        tensor = functorch.get_unwrapped(tensor)
    if _is_wrapped(tensor):
        raise NotImplementedError(
            "SparseGrad cannot take a sparse tensor or indices that torch.func "
            "transforms; transform the values of Pattern.with_values(...) instead"
        )
    with torch._C._DisableFuncTorch():
        return read(tensor)


def _run(function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    return function(*args, **named)


run_between_graphs = torch._disable_dynamo(_run)
