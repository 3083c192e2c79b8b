"""The ops that communicate. Each one's gradient is another of them, so they have
derivatives of every order. They are custom ops, which Dynamo keeps in its graph.

An exchange is two ops, so that work can go between them. `start` gives a ticket, a
scalar that holds the number of the transfer, and `finish` redeems it. The gradient of
`finish` starts the reverse transfer and passes that ticket as the cotangent, which the
gradient of `start` redeems. So the work between them hides both transfers.
"""

import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._native import Error
from ._group import Group

_LIBRARY = torch.library.Library("sparsegrad_distributed", "DEF")
_ROUTE = "Tensor sent, Tensor route, str group, bool is_reverse"

# What completes each transfer that is under way, by its number.
_transfers: dict[int, Callable[[], Tensor]] = {}
_numbers = itertools.count(1)


def make_route(
    fingerprint: int, num_owned: int, sent: Sequence[int], received: Sequence[int]
) -> Tensor:
    """A tensor, so that compiled code serves any part. It stays in host memory."""
    return torch.tensor([fingerprint, num_owned, *sent, *received], device="cpu")


def _as_bytes(x: Tensor) -> Tensor:
    """The transports know only some dtypes."""
    width = math.prod(x.shape[1:]) * x.element_size()
    return x.as_strided([x.numel()], [1]).view(torch.uint8).view(len(x), width)


def _start(x: Tensor, sent: Tensor, route: Tensor, name: str, reverse: bool) -> Tensor:
    group = Group(name)
    fingerprint, num_owned, *counts = route.tolist()
    if len(counts) != 2 * group.size:
        raise Error(f"{len(counts) // 2} parts cannot run on {group.size} processes")
    outgoing, incoming = counts[: group.size], counts[group.size :]
    if reverse:
        outgoing, incoming = incoming, outgoing
    num_rows = sum(outgoing) if reverse else num_owned
    if x.shape[:1] != (num_rows,):
        rows = "halo rows" if reverse else "nodes"
        group.agree(f"has {num_rows} {rows}, but got the shape {list(x.shape)}", True)
    group.agree(
        f"{'returns' if reverse else 'exchanges'} rows of shape {list(x.shape[1:])} "
        f"and {x.dtype} on partition {fingerprint:x}"
    )

    sent = sent.to(x.device)
    source = (x if reverse else x.index_select(0, sent)).contiguous()
    target = x.new_empty(sum(incoming), *x.shape[1:])
    work = group.size > 1 and dist.all_to_all_single(
        _as_bytes(target),
        _as_bytes(source),
        incoming,
        outgoing,
        group.handle,
        async_op=True,
    )

    def complete() -> Tensor:
        if work:
            work.wait()
        if not reverse:
            return target
        total = target.new_zeros(num_owned, *target.shape[1:])
        # No process returns a row twice, so the order is fixed even with atomic adds.
        for rows, terms in zip(
            sent.split(incoming), target.split(incoming), strict=True
        ):
            if len(rows):
                total.index_add_(0, rows, terms)
        return total

    _transfers[number := next(_numbers)] = complete
    ticket = torch.tensor(number, dtype=torch.float64, device="cpu")
    # An exception, or a checkpoint that has all it needs, may never redeem it.
    weakref.finalize(ticket.untyped_storage(), _transfers.pop, number, None)
    return ticket


def _finish(ticket: Tensor, *_: Any) -> Tensor:
    if (complete := _transfers.pop(int(ticket), None)) is None:
        raise Error("this exchange has been waited for already")
    return complete()


def _reduce(x: Tensor, name: str, kind: str) -> Tensor:
    group, result = Group(name), x.clone(memory_format=torch.contiguous_format)
    group.agree(f"takes a {kind} of shape {list(x.shape)} and {x.dtype}")
    if group.size > 1:
        dist.all_reduce(result, getattr(dist.ReduceOp, kind.upper()), group.handle)
    return result


def _keep_route(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    x, sent, route, name, reverse = inputs[:5]
    ctx.way_back = sent, route, name, not reverse
    ctx.type = x.shape, x.dtype, x.device


def _keep_group(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.group = inputs[1]


def _define(
    name: str,
    parameters: str,
    run: Callable[..., Tensor],
    describe: Callable[..., Tensor],
    keep: Callable[..., None],
    differentiate: Callable[[Any, Tensor], Tensor],
) -> Any:
    """Only the first parameter has a gradient."""
    _LIBRARY.define(f"{name}({parameters}) -> Tensor")
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    op = getattr(torch.ops.sparsegrad_distributed, name).default
    rest = [None] * parameters.count(",")
    torch.library.register_fake(op, describe, lib=_LIBRARY)
    torch.library.register_autograd(
        op,
        lambda ctx, cotangent: (differentiate(ctx, cotangent), *rest),
        setup_context=keep,
        lib=_LIBRARY,
    )
    return op


start: Any = _define(
    "start",
    f"Tensor x, {_ROUTE}",
    _start,
    lambda *_: torch.empty((), dtype=torch.float64, device="cpu"),
    _keep_route,
    lambda ctx, ticket: finish(ticket, *ctx.way_back, *ctx.type),
)
finish: Any = _define(
    "finish",
    f"Tensor ticket, {_ROUTE}, SymInt[] shape, ScalarType dtype, Device device",
    _finish,
    lambda *args: torch.empty(args[-3], dtype=args[-2], device=args[-1]),
    _keep_route,
    lambda ctx, cotangent: start(cotangent, *ctx.way_back),
)
# Only a sum may be differentiated. The other kind, "max", is for detached tensors.
all_reduce: Any = _define(
    "all_reduce",
    "Tensor x, str group, str kind",
    _reduce,
    lambda x, *_: x.new_empty(x.shape),
    _keep_group,
    lambda ctx, cotangent: all_reduce(cotangent, ctx.group, "sum"),
)
