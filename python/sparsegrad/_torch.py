"""Calls with PyTorch tensors, as nodes in autograd.

A node takes only dense tensors: a sparse argument enters as its values, and
PyTorch puts their gradient back on the argument's pattern.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from . import _native
from ._arrays import share
from ._module import Entry, Function
from ._pattern import split

STRIDED = torch.strided
# cudaStreamLegacy, since to the runtime 0 means a stream of its own.
_DEFAULT_STREAM = 1

Plans = list[_native.Plan | None]


def _to_tensor(array: Any) -> torch.Tensor:
    """The native module gives tensors on the GPU, and arrays on the host."""
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


def _run(
    function: Function, entry: Entry, arrays: list[Any], plans: Plans, num_results: int
) -> tuple[list[torch.Tensor], Plans]:
    devices = function._devices
    device = devices.default
    if function._program.cuda:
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
    for result in entry.native.call(device, arguments, num_results, False):
        plan, values = result if isinstance(result, tuple) else (None, result)
        tensors.append(_to_tensor(values))
        result_plans.append(plan)
    return tensors, result_plans


def _refuse_second_derivatives() -> None:
    """`once_differentiable` would let some of them be silently zero."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            "autograd cannot differentiate a compiled function twice "
            "(create_graph=True); nest sgrad.value_and_grad in the program instead"
        )


@dataclass
class _Call:
    function: Function
    wrt: tuple[int, ...]
    plans: Plans
    result_plans: Plans = field(default_factory=list)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *arrays: Any) -> tuple[torch.Tensor, ...]:
        function = call.function
        forward, ctx.entry = function._differentiate(call.wrt)
        count = len(function._entry.results)
        # Nothing would notice if a NumPy argument changed before the backward pass.
        inputs = [
            a if torch.is_tensor(a) else torch.from_numpy(a.copy()) for a in arrays
        ]
        tensors, plans = _run(function, forward, inputs, call.plans, count)
        results, saved = tensors[:count], tensors[count:]
        call.result_plans = plans[:count]
        ctx.call, ctx.saved_plans = call, plans[count:]
        ctx.devices = [tensor.device for tensor in inputs]
        ctx.saved_shapes = [tensor.shape for tensor in saved]

        # Saving the very tensor lets autograd refuse a change made in place.
        known = {_identify(t): t for t in (*inputs, *results) if t.is_contiguous()}
        ctx.save_for_backward(*(known.get(_identify(t), t) for t in saved))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[Any, ...]:
        _refuse_second_derivatives()
        call: _Call = ctx.call
        arrays = [
            tensor if tensor.shape == shape else tensor.reshape(shape)
            for tensor, shape in zip(ctx.saved_tensors, ctx.saved_shapes, strict=True)
        ]
        plans = list(ctx.saved_plans)
        for cotangent, plan in zip(cotangents, call.result_plans, strict=True):
            if cotangent is not None and cotangent.is_floating_point():
                arrays.append(cotangent.to_dense())
                plans.append(plan)
        computed, _ = _run(call.function, ctx.entry, arrays, plans, len(call.wrt))

        gradients: list[Any] = [None] * len(call.plans)
        for i, gradient in zip(call.wrt, computed, strict=True):
            plan = call.plans[i]
            if plan is not None and not plan.is_canonical:
                gradient = gradient[_to_tensor(plan.positions(False))]
            gradients[i] = gradient.to(ctx.devices[i])
        return (None, *gradients)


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
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[Any, ...]:
        _refuse_second_derivatives()
        if cotangent.layout == torch.strided:
            indices = tuple(_to_tensor(ctx.plan.indices(False)))
            return cotangent[indices[::-1] if ctx.by_column else indices], None, None
        sparse = split(cotangent)
        source = sparse.pattern._plan(cotangent.is_cuda, ctx.by_column)
        if cotangent.is_cuda:
            torch.cuda.current_stream().synchronize()
        return _to_tensor(ctx.plan.read(source, share(sparse.values))), None, None


def call(
    function: Function, arrays: list[Any], plans: Plans, keep_plans: bool
) -> list[Any]:
    kinds = function._entry.results
    wrt: tuple[int, ...] = ()
    if torch.is_grad_enabled():
        wrt = tuple(
            i for i, a in enumerate(arrays) if getattr(a, "requires_grad", False)
        )
    results: list[Any]
    if wrt and any(kind.is_float for kind in kinds):
        node = _Call(function, wrt, plans)
        results, plans = list(_Node.apply(node, *arrays)), node.result_plans
    else:
        results, plans = _run(function, function._entry, arrays, plans, len(kinds))

    for k, plan in enumerate(plans):
        if plan is not None:
            results[k] = (
                function._wrap_sparse(plan, results[k], kinds[k])
                if keep_plans
                else _Assemble.apply(results[k], plan, kinds[k].layout)
            )
    return results
