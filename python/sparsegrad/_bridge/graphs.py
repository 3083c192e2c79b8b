"""Calls as ops in the graphs of torch.compile and torch.export.

`sparsegrad::call` names its function by a key. Its operands are a tensor for each
argument, and then a token for each pattern. Its outputs are a tensor for each
result, and then for each pattern a token and an empty [size, 0] tensor for each of
its dimensions. `numbers` tells a tracer what the operands' shapes do not: for each
argument a count and that many numbers, and then how each pattern is listed.

Traced with gradients, it becomes `sparsegrad::forward` and `sparsegrad::backward`.
What the one saves for the other has sizes that depend on the data, so it passes as
a token too.
"""

from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import _native, _tokens
from .._arrays import CPU, DTYPE_NAMES, between_graphs, constant_in_graphs, convert
from .._pattern import BY_COLUMN, BY_ROW, Pattern, Sparse, wrap_result
from .._program import CALLEES, Callee
from .autograd import apply, select_used
from .gpu import find_gpu
from .modes import find_tracer
from .private import (
    are_transforms_active,
    below_autograd,
    find_tracing_context,
    guard_scalar,
)
from .run import Passes, Plans, Tensors

_INTEGERS = (int, torch.SymInt)
_DTYPES = {element: getattr(torch, name) for element, name in DTYPE_NAMES.items()}


@cache
def find_callee(key: str) -> Callee:
    """Keeps the function for good, since a graph may run at any time."""
    if key not in CALLEES:
        raise _native.Error(
            f"a graph calls @{key}, but this process has not compiled its program"
        )
    return CALLEES[key]


@constant_in_graphs
def _is_by_column(key: str, result: int) -> bool:
    return find_callee(key).results[result].layout == "csc"


@constant_in_graphs
def _describe(key: str) -> tuple[tuple[tuple[bool, str], ...], tuple[int, ...]]:
    """Whether each parameter is sparse, with its element type, and the sparse rank
    of each result."""
    callee = find_callee(key)
    parameters = tuple((kind.is_sparse, kind.element) for kind in callee.parameters)
    return parameters, tuple(len(pattern) for pattern, _ in callee.result_sizes)


@constant_in_graphs
def _has_traceable_sizes(key: str, tensors: tuple[int, ...]) -> bool:
    """Whether the tracer knows the results' sizes, or can do without. It does not
    know the values of the arguments at `tensors`."""
    context = find_tracing_context()
    shapes = context and context.fake_mode and context.fake_mode.shape_env
    return (not shapes or shapes.allow_dynamic_output_shape_ops) or all(
        formula and not any(f"value({i})" in formula for i in tensors)
        for pattern, values in find_callee(key).result_sizes
        for formula in pattern + values
    )


@constant_in_graphs
def _gives_rulebook(key: str) -> bool:
    return any(kind.layout == "rulebook" for kind in find_callee(key).results)


def specialize(value: Any) -> Any:
    """Makes a graph depend on a number that Dynamo would keep symbolic."""
    return value if isinstance(value, (bool, str)) else guard_scalar(value)


def can_trace(key: str, args: Sequence[Any]) -> bool:
    """A graph holds no torch.sparse tensor or rulebook, and would drop a call without
    results."""
    parameters, sparse_ranks = _describe(key)
    any_tensor = any_sparse = False
    for value, (is_sparse, _) in zip(args, parameters, strict=True):
        if isinstance(value, Sparse) != is_sparse:
            return False
        if is_sparse:
            value, any_sparse = value.values, True
        if isinstance(value, torch.Tensor):
            if value.layout != torch.strided or value.is_complex():
                return False
            any_tensor = True
        elif not isinstance(value, (*_INTEGERS, float, np.ndarray, np.generic)):
            return False
    return (
        any_tensor
        and len(sparse_ranks) > 0
        and not _gives_rulebook(key)
        and (any_sparse or max(sparse_ranks) == 0)
        and not are_transforms_active()
        and _has_traceable_sizes(
            key, tuple(i for i, a in enumerate(args) if not isinstance(a, _INTEGERS))
        )
    )


def _as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, (np.ndarray, np.generic)):
        return torch.as_tensor(value, device="cpu")
    dtype = torch.float64 if isinstance(value, float) else torch.int64
    return torch.full((), value, dtype=dtype, device="cpu")


def trace(key: str, args: Sequence[Any]) -> list[Any]:
    parameters, sparse_ranks = _describe(key)
    tensors, tokens, numbers, listings = [], [], [], []
    for value, (is_sparse, element) in zip(args, parameters, strict=True):
        known = []
        if is_sparse:
            known = [value.pattern._num_stored, *value.pattern.shape]
            tokens.append(_as_tensor(value.pattern._token))
            listings.append(specialize(value.pattern._listing))
            value = value.values
        elif isinstance(value, _INTEGERS):
            known = [int(value) if isinstance(value, bool) else value]
        value = _as_tensor(value)
        # Whether a number fits an integer type is known only when the op runs.
        is_float = element[0] != "i"
        tensors.append(value.to(_DTYPES[element]) if is_float else value.detach())
        numbers += [len(known), *known]

    outputs = torch.ops.sparsegrad.call(key, tensors + tokens, numbers + listings)
    results, place = list(outputs[: len(sparse_ranks)]), len(sparse_ranks)
    for k, rank in enumerate(sparse_ranks):
        if rank > 0:
            pattern = object.__new__(Pattern)
            pattern._token, pattern._num_stored = outputs[place], results[k].shape[0]
            pattern.shape = tuple(outputs[place + 1 + d].shape[0] for d in range(rank))
            pattern._listing = BY_COLUMN if _is_by_column(key, k) else BY_ROW
            results[k] = Sparse(pattern, results[k])
            place += 1 + rank
    return results


def _read_operands(callee: Callee, operands: Tensors) -> tuple[Tensors, Plans]:
    tokens = iter(operands[len(callee.parameters) :])
    arguments, plans = [], []
    gpu = find_gpu(operands) if callee.program.cuda else CPU
    for tensor, kind in zip(operands, callee.parameters, strict=False):
        arguments.append(convert(tensor, kind.element))
        plans.append(
            Pattern._redeem(next(tokens))._plan(gpu, kind.layout == "csc")
            if kind.is_sparse
            else None
        )
    return arguments, plans


def _write_patterns(callee: Callee, plans: Plans) -> Tensors:
    outputs = []
    for plan, kind in zip(plans, callee.results, strict=True):
        if plan is not None:
            pattern = wrap_result(plan, None, kind).pattern
            outputs.append(pattern._token)
            outputs += [torch.empty(size, 0, device="cpu") for size in pattern.shape]
    return outputs


@between_graphs
def _call(key: str, operands: Tensors, numbers: list[int]) -> Tensors:
    callee = find_callee(key)
    results, plans = apply(callee, *_read_operands(callee, operands))
    return results + _write_patterns(callee, plans)


class _State(NamedTuple):
    passes: Passes
    saved: Tensors
    addresses: list[int]


def _run_forward(
    callee: Callee, operands: Tensors, wrt: list[int]
) -> tuple[Tensors, _State]:
    arguments, plans = _read_operands(callee, operands)
    passes = Passes(callee, tuple(wrt), plans)
    results, saved = passes.forward([tensor.detach() for tensor in arguments])
    # A graph may overwrite a result. It keeps the operands for the backward op.
    addresses = {tensor.data_ptr() for tensor in results}
    saved = [t.clone() if t.data_ptr() in addresses else t for t in saved]
    return results, _State(passes, saved, [tensor.data_ptr() for tensor in operands])


@between_graphs
def _forward(
    key: str, operands: Tensors, numbers: list[int], wrt: list[int]
) -> Tensors:
    callee = find_callee(key)
    results, state = _run_forward(callee, operands, wrt)
    patterns = _write_patterns(callee, state.passes.result_plans)
    return [*results, *patterns, _tokens.issue(state)]


@between_graphs
def _backward(
    key: str,
    token: torch.Tensor,
    operands: Tensors,
    wrt: list[int],
    used: list[int],
    cotangents: Tensors,
) -> Tensors:
    callee = find_callee(key)
    state = _tokens.redeem(token)
    # A graph that has copied or recomputed an operand may have reused its memory.
    if state is None or state.addresses != [t.data_ptr() for t in operands]:
        _, state = _run_forward(callee, operands, wrt)
    gradients = state.passes.backward(
        state.saved,
        dict(zip(used, cotangents, strict=True)),
        lambda: _read_operands(callee, operands)[0],
    )
    return [g.to(operands[i].device) for i, g in zip(wrt, gradients, strict=True)]


def _fake_call(key: str, operands: Tensors, numbers: list[Any]) -> Tensors:
    callee = find_callee(key)
    stream = iter(numbers)
    known = [list(islice(stream, int(next(stream)))) for _ in callee.parameters]

    def get_size(i: int, dim: int) -> Any:
        sizes = list(operands[i].shape)
        if callee.parameters[i].is_sparse:
            sizes[:1] = known[i][1:]
        if dim >= len(sizes):
            raise _native.Error(
                f"argument {i} of '{callee.name}' has rank {len(sizes)}, but must be "
                f"{callee.parameters[i].text}"
            )
        return sizes[dim]

    def get_number(i: int) -> Any:
        return known[i][0] if known[i] else _make_size()

    def evaluate(formula: str) -> Any:
        names = {"size": get_size, "entries": get_number, "value": get_number}
        return eval(formula, names) if formula else _make_size()

    is_meta = any(tensor.device.type == "meta" for tensor in operands)
    host = "meta" if is_meta else "cpu"
    gpu = next((tensor.device for tensor in operands if tensor.is_cuda), "cuda")
    results, patterns = [], []
    for kind, (pattern, values) in zip(
        callee.results, callee.result_sizes, strict=True
    ):
        on_gpu = callee.program.cuda and kind.layout != "scalar" and not is_meta
        results.append(
            torch.empty(
                [evaluate(size) for size in values],
                dtype=_DTYPES[kind.element],
                device=gpu if on_gpu else host,
            )
        )
        if pattern:
            patterns.append(torch.empty(1, dtype=torch.int64, device=host))
            patterns += [
                torch.empty(evaluate(size), 0, device=host) for size in pattern
            ]
    return results + patterns


def _make_size() -> Any:
    return torch.library.get_ctx().new_dynamic_size()


def _fake_forward(
    key: str, operands: Tensors, numbers: list[Any], wrt: list[int]
) -> Tensors:
    token = torch.empty(1, dtype=torch.int64, device="cpu")
    return [*_fake_call(key, operands, numbers), token]


def _fake_backward(
    key: str, token: torch.Tensor, operands: Tensors, wrt: list[int], *_: Any
) -> Tensors:
    return [operands[i].new_empty(operands[i].shape) for i in wrt]


class _Traced(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, key: str, numbers: list[Any], wrt: list[int], *operands: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        *outputs, token = torch.ops.sparsegrad.forward(key, operands, numbers, wrt)
        ctx.key, ctx.wrt = key, wrt
        ctx.save_for_backward(token, *operands)
        ctx.mark_non_differentiable(*outputs[len(find_callee(key).results) :])
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "SparseGrad cannot trace a second derivative (create_graph=True)"
            )
        token, *operands = ctx.saved_tensors
        gradients: dict[int, torch.Tensor] = {}
        if used := select_used(find_callee(ctx.key), cotangents):
            found = torch.ops.sparsegrad.backward(
                ctx.key, token, operands, ctx.wrt, list(used), list(used.values())
            )
            gradients = dict(zip(ctx.wrt, found, strict=True))
        return (None, None, None, *map(gradients.get, range(len(operands))))


@between_graphs
def _call_with_autograd(key: str, operands: Tensors, numbers: list[Any]) -> Tensors:
    if not find_tracer(operands):
        return _call(key, operands, numbers)
    wrt = [i for i, tensor in enumerate(operands) if tensor.requires_grad]
    if wrt and torch.is_grad_enabled() and find_callee(key).floats:
        return list(_Traced.apply(key, numbers, wrt, *operands))
    with below_autograd():
        return list(torch.ops.sparsegrad.call(key, operands, numbers))


_library = torch.library.Library("sparsegrad", "FRAGMENT")


def _define(name: str, parameters: str, kernel: Any, fake: Any, autograd: Any) -> None:
    tags = (torch.Tag.pt2_compliant_tag,)
    _library.define(f"{name}(str key, {parameters}) -> Tensor[]", tags=tags)
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    _library.impl(name, autograd, "Autograd")
    torch.library.register_fake(f"sparsegrad::{name}", fake, lib=_library)


_define(
    "call",
    "Tensor[] operands, SymInt[] numbers",
    _call,
    _fake_call,
    _call_with_autograd,
)
_define(
    "forward",
    "Tensor[] operands, SymInt[] numbers, int[] wrt",
    _forward,
    _fake_forward,
    torch.library.fallthrough_kernel,
)
_define(
    "backward",
    "Tensor token, Tensor[] operands, int[] wrt, int[] used, Tensor[] cotangents",
    _backward,
    _fake_backward,
    torch.library.fallthrough_kernel,
)
