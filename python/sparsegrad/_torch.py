"""Calls with PyTorch tensors, as nodes in autograd.

A node takes only dense tensors: a sparse argument enters as its values, and
PyTorch puts their gradient back on the argument's pattern.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from . import _native
from ._arrays import between_graphs, share
from ._pattern import split, wrap_result
from ._program import Callee, Entry
from ._torch_modes import check

STRIDED = torch.strided
# cudaStreamLegacy, since to the runtime 0 means a stream of its own.
_DEFAULT_STREAM = 1

Plans = list[_native.Plan | None]


def _to_tensor(array: Any) -> torch.Tensor:
    """The native module gives tensors on the GPU, and arrays on the host."""
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


def _run(
    callee: Callee, entry: Entry, arrays: list[Any], plans: Plans, num_results: int
) -> tuple[list[torch.Tensor], Plans]:
    devices = callee.devices
    device = devices.default
    if callee.program.cuda:
        device = devices.on_stream(
            torch.cuda.current_stream().cuda_stream or _DEFAULT_STREAM
        )
        arrays = [
            array.cpu() if kind.layout == "scalar" and torch.is_tensor(array) else array
            for array, kind in zip(arrays, entry.parameters, strict=True)
        ]
    arguments = [
        share(array) if plan is None else (plan, share(array))
        for array, plan in zip(arrays, plans, strict=True)
    ]
    tensors: list[torch.Tensor] = []
    result_plans: Plans = []
    try:
        results = entry.native.call(device, arguments, num_results, False)
    except _native.Error as error:
        # The user knows the function, and not the entry points derived from it.
        message = str(error).replace(f"'{entry.name}'", f"'{callee.name}'")
        raise _native.Error(message) from None
    for result in results:
        plan, values = result if isinstance(result, tuple) else (None, result)
        tensors.append(_to_tensor(values))
        result_plans.append(plan)
    return tensors, result_plans


def _check_cotangents(cotangents: tuple[Any, ...]) -> None:
    check(cotangents)
    # `once_differentiable` would let some second derivatives be silently zero.
    if torch.is_grad_enabled():
        raise RuntimeError(
            "autograd cannot differentiate a compiled function twice "
            "(create_graph=True); nest sgrad.value_and_grad in the program instead"
        )


@dataclass
class _Call:
    callee: Callee
    wrt: tuple[int, ...]
    plans: Plans
    # The positions of the floating-point results.
    floats: list[int]
    result_plans: Plans = field(default_factory=list)


class _Watch:
    """Notices a change made to a tensor in place, without keeping its memory."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._alias = tensor.detach()
        self._alias.data = tensor.new_empty(0)
        self._version = tensor._version

    def has_changed(self) -> bool:
        return bool(self._alias._version != self._version)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *arrays: Any) -> tuple[torch.Tensor, ...]:
        forward, ctx.entry = call.callee.split(call.wrt)
        count = len(call.callee.results)
        # Nothing would notice if a NumPy argument changed before the backward pass.
        inputs = [
            a if torch.is_tensor(a) else torch.from_numpy(a.copy()) for a in arrays
        ]
        tensors, plans = _run(call.callee, forward, inputs, call.plans, count)
        results, saved = tensors[:count], tensors[count:]
        call.result_plans = plans[:count]
        ctx.call, ctx.saved_plans = call, plans[count:]
        ctx.devices = [tensor.device for tensor in inputs]
        ctx.saved_shapes = [tensor.shape for tensor in saved]

        # Saving the very tensor lets autograd refuse a change made in place.
        known = {_identify(t): t for t in (*inputs, *results) if t.is_contiguous()}
        saved = [known.get(_identify(t), t) for t in saved]
        if len(call.floats) > 1:
            # For `_pull_back_used`. They are seldom read, so they are saved as
            # `data`, which autograd lets the caller change.
            ctx.set_materialize_grads(False)
            ctx.result_types = [(t.shape, t.dtype, t.device) for t in results]
            inputs = [t.clone() if t.is_inference() else t for t in inputs]
            ctx.watches = [_Watch(tensor) for tensor in inputs]
            saved += [tensor.data for tensor in inputs]
        ctx.save_for_backward(*saved)
        return tuple(results)

    @staticmethod
    @between_graphs
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[Any, ...]:
        _check_cotangents(cotangents)
        call: _Call = ctx.call
        used = {
            k: c.to_dense() for k in call.floats if (c := cotangents[k]) is not None
        }
        gradients: list[Any] = [None] * len(call.plans)
        if not used:
            return (None, *gradients)
        for i, gradient in zip(call.wrt, _pull_back(ctx, used), strict=True):
            plan = call.plans[i]
            if plan is not None and not plan.is_canonical:
                gradient = gradient[_to_tensor(plan.positions(False))]
            gradients[i] = gradient.to(ctx.devices[i])
        return (None, *gradients)


def _pull_back(ctx: Any, used: dict[int, torch.Tensor]) -> list[torch.Tensor]:
    """The gradients, from the cotangents of the results that were `used`.

    The other results get zeros as cotangents. That is exact unless a zero meets an
    infinite derivative, which shows as a NaN; only then is the slower way taken.
    """
    call: _Call = ctx.call
    saved = ctx.saved_tensors
    count = len(ctx.saved_shapes)
    is_partial = len(used) < len(call.floats)
    if is_partial and call.callee.program.check_finite:
        return _pull_back_used(ctx, saved[count:], used)

    arrays = [
        tensor if tensor.shape == shape else tensor.reshape(shape)
        for tensor, shape in zip(saved[:count], ctx.saved_shapes, strict=True)
    ]
    for k in call.floats:
        if k in used:
            arrays.append(used[k])
        else:
            shape, dtype, device = ctx.result_types[k]
            arrays.append(torch.zeros(shape, dtype=dtype, device=device))
    plans = [*ctx.saved_plans, *(call.result_plans[k] for k in call.floats)]
    gradients, _ = _run(call.callee, ctx.entry, arrays, plans, len(call.wrt))
    if is_partial and any(gradient.isnan().any() for gradient in gradients):
        return _pull_back_used(ctx, saved[count:], used)
    return gradients


def _pull_back_used(
    ctx: Any, arguments: tuple[torch.Tensor, ...], used: dict[int, torch.Tensor]
) -> list[torch.Tensor]:
    """Differentiates anew, as if the function had only the `used` results."""
    call: _Call = ctx.call
    for i, watch in enumerate(ctx.watches):
        if watch.has_changed():
            raise RuntimeError(
                f"argument {i} of @{call.callee.name} is needed for the gradient, "
                "but has been modified by an inplace operation"
            )
    entry = call.callee.vjp(call.wrt, tuple(used))
    arrays = [*arguments, *used.values()]
    plans = [*call.plans, *(call.result_plans[k] for k in used)]
    tensors, _ = _run(call.callee, entry, arrays, plans, len(entry.results))
    return tensors[len(used) :]


def _identify(tensor: torch.Tensor) -> tuple[int, int, torch.dtype]:
    return tensor.data_ptr(), tensor.numel(), tensor.dtype


class _Assemble(torch.autograd.Function):
    """Puts values on a pattern. PyTorch's own CSR constructor would make the
    cotangent dense."""

    @staticmethod
    def forward(
        ctx: Any, values: torch.Tensor, plan: _native.Plan, layout: str
    ) -> torch.Tensor:
        ctx.plan, ctx.by_column = plan, layout == "csc"
        indices = _to_tensor(plan.indices(False))
        shape = (
            *(plan.shape[::-1] if ctx.by_column else plan.shape),
            *values.shape[1:],
        )
        # PyTorch's batches all have one entry count, so ours become COO.
        if layout == "coo" or len(indices) != 2:
            return torch.sparse_coo_tensor(
                indices, values, shape, is_coalesced=True, check_invariants=False
            )
        make = torch.sparse_csc_tensor if ctx.by_column else torch.sparse_csr_tensor
        offsets = _to_tensor(plan.offsets(False))
        return make(offsets, indices[1], values, shape, check_invariants=False)

    @staticmethod
    @between_graphs
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[Any, ...]:
        _check_cotangents((cotangent,))
        if cotangent.layout == torch.strided:
            indices = tuple(_to_tensor(ctx.plan.indices(False)))
            return cotangent[indices[::-1] if ctx.by_column else indices], None, None
        sparse = split(cotangent)
        source = sparse.pattern._plan(cotangent.is_cuda, ctx.by_column)
        values = share(sparse.values)
        if cotangent.is_cuda:
            torch.cuda.current_stream().synchronize()
        return _to_tensor(ctx.plan.read(source, values)), None, None


def call(
    callee: Callee, arrays: list[Any], plans: Plans, keep_plans: bool
) -> list[Any]:
    kinds = callee.results
    wrt: tuple[int, ...] = ()
    if torch.is_grad_enabled():
        wrt = tuple(
            i for i, a in enumerate(arrays) if getattr(a, "requires_grad", False)
        )
    results: list[Any]
    if wrt and (floats := [k for k, kind in enumerate(kinds) if kind.is_float]):
        node = _Call(callee, wrt, plans, floats)
        results, plans = list(_Node.apply(node, *arrays)), node.result_plans
    else:
        results, plans = _run(callee, callee.entry, arrays, plans, len(kinds))

    for k, plan in enumerate(plans):
        if plan is not None:
            results[k] = (
                wrap_result(plan, results[k], callee.program.cuda, kinds[k])
                if keep_plans
                else _Assemble.apply(results[k], plan, kinds[k].layout)
            )
    return results
