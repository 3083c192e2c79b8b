"""Inlines the calls of SparseGrad's own functions, such as `sparsegrad.matmul`.

`_bridge.graphs` describes the op. A pattern's token stands for a sparse value here,
which is a further parameter, or the result of an earlier call.
"""

from functools import partial
from itertools import islice
from typing import Any

import torch

from .._arrays import CPU, Type
from .._bridge.gpu import to_tensor
from .._bridge.graphs import find_callee
from .._pattern import BY_COLUMN, UNSORTED, Pattern
from .._program import Program
from .._values import HALVES, Unsupported, Value, format_sparse
from ._table import Context, rule


def _get_plan(device: torch.device, listing: int, token: torch.Tensor) -> Any:
    gpu = device.index if device.type == "cuda" else CPU
    return Pattern._redeem(token)._plan(gpu, listing == BY_COLUMN)


def _pass_pattern(device: torch.device, listing: int, token: torch.Tensor) -> Any:
    """A plan, with values that nothing reads."""
    plan = _get_plan(device, listing, token).merged()
    return plan, torch.empty(plan.num_stored, dtype=torch.float32, device=device)


def _pass_positions(device: torch.device, token: torch.Tensor) -> torch.Tensor:
    plan = _get_plan(device, UNSORTED, token)
    if plan.is_canonical:
        return torch.arange(plan.num_listed, device=device)
    return to_tensor(plan.positions(False))


def _make_sparse(
    b: Context, token: Value, values: Value, rank: int, listing: int
) -> Value:
    layout = "csc" if listing == BY_COLUMN else "csr" if rank > 1 else "coo"
    if ("pattern", token) not in b.shared:
        kind = format_sparse(layout, rank, [None] * rank, "f32")
        b.shared["pattern", token] = b.derive(
            kind, "pattern", partial(_pass_pattern, b.device, listing), token
        )
    pattern: Value = b.shared["pattern", token]
    if listing == UNSORTED:
        if ("positions", token) not in b.shared:
            b.shared["positions", token] = b.derive(
                "tensor<?xi64>", "positions", partial(_pass_positions, b.device), token
            )
        sizes = [pattern.op("sgrad.values").size(0), *values.sizes[1:]]
        zeros = b.full(sizes, 0, values.element)
        values = zeros.op("sgrad.scatter_add", b.shared["positions", token], values)
    return pattern.op("sgrad.with_values", values)


def _to_parameter(x: Value, kind: Type) -> Value:
    # Only a call checks that integers fit, and that blocks are whole.
    if (x.element != kind.element and not kind.is_float) or "floordiv" in kind.text:
        raise Unsupported("it checks an argument")
    x = x.to(kind.element)
    return x.op("tensor.extract") if kind.layout == "scalar" else x


def _widen(x: Value) -> Value:
    x = x.to("i64") if x.element == "index" else x
    x = x if x.shape is not None else x.expand([])
    return x.to("f32") if x.element in HALVES else x


@rule(torch.ops.sparsegrad.call, torch.ops.sparsegrad.forward)
def _call(
    b: Context, key: str, operands: list[Value], numbers: list[Any], *_: Any
) -> list[Value | None]:
    callee = find_callee(key)
    program = callee.program
    plain = Program(program.source, program.name, program.cuda, 0, 0, True, False)
    if program != plain or program.cuda != (b.device.type == "cuda"):
        raise Unsupported("its program has options of its own")

    tokens, stream = iter(operands[len(callee.parameters) :]), iter(numbers)
    known = [list(islice(stream, next(stream))) for _ in callee.parameters]
    arguments = []
    for x, kind, sizes in zip(operands, callee.parameters, known, strict=False):
        x = _to_parameter(x, kind)
        if kind.is_sparse:
            listing = next(stream, UNSORTED)
            x = _make_sparse(b, next(tokens), x, len(sizes) - 1, listing)
        arguments.append(x)

    results: list[Value | None] = []
    patterns: list[Value | None] = []
    for y, kind in zip(
        b.call(program.source, program.name, callee.name, arguments),
        callee.results,
        strict=True,
    ):
        if kind.is_sparse:
            patterns.append(token := b.full([1], 0, "i64"))
            b.shared["pattern", token] = y
            values = y.op("sgrad.values")
            sizes = y.sizes[: y.rank - values.rank + 1]
            patterns += [b.full([size, 0], 0, "f32") for size in sizes]
            y = values
        results.append(_widen(y))
    # The forward op also gives a token for what it has saved.
    return [*results, *patterns, None]
