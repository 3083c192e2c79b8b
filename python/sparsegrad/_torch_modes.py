"""Refuses the PyTorch features that cannot see into compiled code.

Compiled code reads a tensor's memory directly. A tracer would therefore record
its result as a constant, and a transform would lose what it attaches to a tensor.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.autograd import forward_ad

_MODES = torch._C._TorchDispatchModeKey
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def _find_tracer() -> str | None:
    if torch._C._get_tracing_state():
        return "torch.jit.trace"
    if torch._C._dispatch_tls_is_dispatch_key_included(
        torch._C.DispatchKey.PreDispatch
    ) or (
        torch._C._len_torch_dispatch_stack()
        and torch._C._get_dispatch_mode(_MODES.PROXY)
    ):
        return "torch.export or make_fx"
    return None


def _find_obstacle(tensor: torch.Tensor) -> str | None:
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return "a tensor inside vmap or another torch.func transform"
    kind: Any = type(tensor)
    if (
        kind not in _PLAIN_TYPES
        and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    ):
        return f"a {kind.__name__}, which has no data of its own"
    if not (tensor.is_cpu or tensor.is_cuda):
        return f"a tensor on the device '{tensor.device}'"
    if (
        forward_ad._current_level >= 0
        and tensor.layout == torch.strided
        and forward_ad.unpack_dual(tensor).tangent is not None
    ):
        return "a tensor with a forward-mode tangent"
    return None


def check(values: Iterable[Any]) -> None:
    """Raises unless compiled code may read the tensors among `values`."""
    if tracer := _find_tracer():
        raise NotImplementedError(
            f"SparseGrad cannot be traced by {tracer}, which would record its result "
            "as a constant; call it outside the traced code"
        )
    for value in values:
        if isinstance(value, torch.Tensor) and (obstacle := _find_obstacle(value)):
            raise NotImplementedError(f"SparseGrad cannot take {obstacle}")


def _run(function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    return function(*args, **named)


run_between_graphs = torch._disable_dynamo(_run)
