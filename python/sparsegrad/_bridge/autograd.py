"""Calls with PyTorch tensors, as nodes in autograd.

A node takes only dense tensors: a sparse argument enters as its values, and
PyTorch puts their gradient back on the argument's pattern.

A first derivative runs the backward pass that was compiled with the forward one.
All others come from the function's pullback, which is a compiled function too and
is applied like any other. `requests` chooses which first derivative a model prepares.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from .._arrays import between_graphs, convert
from .._native import Rulebook
from .._pattern import wrap_result
from .._program import Callee, Positions
from . import private
from .gpu import find_gpu
from .modes import check_untraced, is_transformed
from .requests import (
    Forecast,
    Request,
    append_gradients,
    find_asked,
    find_common_factor,
    get_forecast,
)
from .routines import find_routine
from .run import Cotangents, Passes, Plans, Tensors, relist, run
from .sparse import assemble


def call(
    callee: Callee,
    arrays: list[Any],
    plans: Plans,
    keep_plans: bool,
    donated: Positions = (),
) -> list[Any]:
    """`arrays` holds tensors and arrays of the parameters' dtypes, and numbers."""
    results: list[Any]
    results, plans = apply(callee, arrays, plans, donated)
    for k, plan in enumerate(plans):
        if isinstance(plan, Rulebook):
            results[k] = plan
        elif plan is not None:
            kind = callee.results[k]
            results[k] = (
                wrap_result(plan, results[k], kind)
                if keep_plans
                else assemble(results[k], plan, kind.layout)
            )
    return results


def apply(
    callee: Callee, arrays: Sequence[Any], plans: Plans, donated: Positions = ()
) -> tuple[Tensors, Plans]:
    """A call that autograd records needs its arguments, so it takes no donation."""
    arrays, tensors, wrt = list(arrays), [], []
    for i, array in enumerate(arrays):
        if isinstance(array, torch.Tensor):
            tensors.append(array)
            if array.requires_grad:
                wrt.append(i)
        elif type(array) is not np.ndarray:
            arrays[i] = convert(array, callee.parameters[i].element)

    if callee.program.cuda:
        # So that autograd takes each gradient back to its argument's device.
        for i in wrt:
            if callee.parameters[i].layout == "scalar":
                arrays[i] = arrays[i].cpu()
            elif not arrays[i].is_cuda:
                arrays[i] = arrays[i].cuda(find_gpu(tensors, plans))
    if is_transformed(tensors):
        site = _Site(callee, plans)
        if any(map(private.has_old_batch, tensors)):
            return _apply_to_old_batch(site, list(map(_own, arrays))), site.result_plans
        results = _Transformed.apply(site, *map(_own, arrays))
        return list(results), site.result_plans
    if wrt and callee.floats and torch.is_grad_enabled():
        recorded = _prepare(callee, tuple(wrt), plans, arrays)
        results, count = _record(recorded, *arrays), len(callee.results)
        return list(results[:count]), recorded.passes.result_plans[:count]
    return run(callee, arrays, plans, donated, find_routine(callee, arrays))


@dataclass
class _Recorded:
    """A call that autograd records."""

    passes: Passes
    # The arguments that need gradients. The passes may be those for only some.
    wrt: Positions
    # Until it has heard the call's first request.
    forecast: Forecast | None
    # The gradients that follow the function's own results, if any.
    appended: Request | None = None


def _prepare(
    callee: Callee, wrt: Positions, plans: Plans, arrays: list[Any]
) -> _Recorded:
    forecast = get_forecast(callee, wrt)
    request = (forecast and forecast.predict()) or Request(wrt)
    if request.summed is None:
        passes = Passes(callee, request.wrt, plans, find_routine(callee, arrays))
        return _Recorded(passes, wrt, forecast)
    passes = Passes(append_gradients(callee, request), wrt, plans)
    return _Recorded(passes, wrt, forecast, request)


def _own(array: Any) -> torch.Tensor:
    """Nothing would notice if a NumPy argument changed before the backward pass."""
    return array if isinstance(array, torch.Tensor) else torch.from_numpy(array.copy())


@cache
def _get_nothing() -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.empty(0, device="cpu")


def select_used(callee: Callee, cotangents: Sequence[Any]) -> Cotangents:
    return {
        k: cotangent if cotangent.layout == torch.strided else cotangent.to_dense()
        for k in callee.floats
        if (cotangent := cotangents[k]) is not None
        and not private.is_symbolic_zero(cotangent)
    }


def _pull_back(
    callee: Callee,
    wrt: Positions,
    arguments: Sequence[torch.Tensor],
    plans: Plans,
    used: Cotangents,
    result_plans: Plans,
) -> Tensors:
    """Gradients that can be differentiated and transformed in their turn."""
    gradients, _ = apply(
        callee.pullback(wrt, tuple(used)),
        [*arguments, *used.values()],
        [*plans, *(result_plans[k] for k in used)],
    )
    return [relist(g, plans[i]) for i, g in zip(wrt, gradients, strict=True)]


class _Arguments:
    """Keeps a call's arguments for the few backward passes that read them.

    The caller may change an argument in place unless one does. So autograd saves its
    `data`, of which it checks no version. If that requires gradients, it must also be
    an extra result, to get the history that a second derivative follows.
    """

    def __init__(self) -> None:
        # By position: what shares the argument's version counter, and its value.
        self._watches: dict[int, tuple[torch.Tensor, int]] = {}
        self.extras: list[int] = []

    def keep(self, i: int, array: Any, may_change: bool) -> torch.Tensor | None:
        """Gives what autograd is to save, if anything."""
        if type(array) is np.ndarray:
            return _own(array)
        if type(array) is torch.nn.Parameter and array.requires_grad:
            # The graph holds it anyway.
            self._watches[i] = array, private.get_version(array)
            return None
        if array.requires_grad:
            self.extras.append(i)
        if array.is_inference() or (may_change and array.grad_fn):
            return array.clone()
        watch = array.detach()
        watch.data = _get_nothing()
        self._watches[i] = watch, private.get_version(watch)
        return array.data

    def restore(self, kept: Sequence[torch.Tensor | None], name: str) -> Tensors:
        for i, (watch, version) in self._watches.items():
            if private.get_version(watch) != version:
                raise RuntimeError(
                    f"argument {i} of @{name} is needed for the gradient, but has "
                    "been modified by an inplace operation"
                )
        return [self._watches[i][0] if t is None else t for i, t in enumerate(kept)]


def _protect(saved: Tensors, visible: list[Any], changeable: frozenset[int]) -> Tensors:
    """`saved`, made safe against changes in place of the arguments and results that
    share memory with it. Those that may change are copied. The others are appended,
    so that autograd refuses the backward pass after a change."""
    addresses = [tensor.data_ptr() for tensor in saved]
    copied, watched = set(), []
    for k, t in enumerate(visible):
        if type(t) is not np.ndarray and t.data_ptr() in addresses and t.numel():
            if k in changeable:
                copied.add(t.data_ptr())
            else:
                watched.append(t)
    if copied:
        saved = [t.clone() if t.data_ptr() in copied else t for t in saved]
    return saved + watched


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recorded: _Recorded, *arrays: Any) -> tuple[Any, ...]:
        ctx.recorded, passes = recorded, recorded.passes
        ctx.are_tensors = list(map(torch.is_tensor, arrays))
        ctx.arguments = arguments = _Arguments()
        callee = passes.callee
        changeable = callee.habits.changeable if callee.habits else frozenset()
        kept = [arguments.keep(i, x, i in changeable) for i, x in enumerate(arrays)]
        # What is saved may hold an argument, which as an extra result holds this node.
        results, saved = passes.forward(
            [x if t is None else t.data for x, t in zip(arrays, kept, strict=True)]
        )
        saved = _protect(saved, [*arrays, *results], changeable)
        appended = results[-len(recorded.appended.wrt) :] if recorded.appended else []
        ctx.save_for_backward(*kept, *saved, *appended)
        if callee.constants:
            ctx.mark_non_differentiable(*(results[k] for k in callee.constants))
        ctx.set_materialize_grads(False)
        return (*results, *[kept[i] for i in arguments.extras])

    @staticmethod
    @between_graphs
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[Any, ...]:
        passes: Passes = ctx.recorded.passes
        gradients: dict[int, Any] = {}
        if used := select_used(passes.callee, cotangents):
            gradients = _differentiate(ctx, used)
        extras = cotangents[len(passes.callee.results) :]
        for i, extra in zip(ctx.arguments.extras, extras, strict=True):
            if extra is not None:
                gradients[i] = gradients[i] + extra if i in gradients else extra
        return (None, *map(gradients.get, range(len(passes.plans))))


def _differentiate(ctx: Any, used: Cotangents) -> dict[int, torch.Tensor]:
    recorded: _Recorded = ctx.recorded
    passes, appended, wrt = recorded.passes, recorded.appended, recorded.wrt
    callee, plans, tensors = passes.callee, passes.plans, ctx.saved_tensors
    restore = partial(ctx.arguments.restore, tensors[: len(plans)], callee.name)
    cotangents = list(used.values())
    check_untraced(cotangents, "the cotangent of an untraced call")
    is_plain, records = not is_transformed(cotangents), torch.is_grad_enabled()
    forecast, recorded.forecast = recorded.forecast, None
    factor = None
    if callee.habits:
        wrt = find_asked(ctx, ctx.are_tensors, wrt)
        if is_plain and (appended or (records and forecast)):
            factor = find_common_factor(used)
    reached = callee.select_reached(wrt, used)
    if not reached:
        return {}
    summed = Request(reached, None if factor is None else next(iter(used)))
    is_prepared = set(reached) <= set(passes.wrt)
    if forecast:
        request = summed if records and factor is not None else Request(wrt)
        forecast.note(request, not is_prepared or appended not in (None, summed))

    if factor is not None and (summed == appended or (forecast and not appended)):
        if not appended:
            tensors, _ = apply(append_gradients(callee, summed), restore(), plans)
        gradients = [factor * gradient for gradient in tensors[-len(reached) :]]
    elif records or not is_plain or not is_prepared:
        gradients = _pull_back(
            callee, reached, restore(), plans, used, passes.result_plans
        )
    else:
        found = passes.backward(tensors[len(plans) :], used, restore)
        gradients = [found[passes.wrt.index(i)] for i in reached]
    return dict(zip(reached, gradients, strict=True))


# `_Node.apply`, without the checks for torch.func that have been made already.
_record = super(torch.autograd.Function, _Node).apply


@dataclass
class _Site:
    """What a transformed call has besides tensors."""

    callee: Callee
    plans: Plans
    result_plans: Plans = field(default_factory=list)


class _Transformed(torch.autograd.Function):
    """A call under torch.func or in forward mode. It saves only its arguments."""

    @staticmethod
    def forward(site: _Site, *arguments: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results, site.result_plans = run(site.callee, arguments, site.plans)
        return tuple(results)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        ctx.site, *arguments = inputs
        ctx.result_types = [(t.shape, t.dtype, t.device) for t in output]
        ctx.save_for_backward(*arguments)
        ctx.save_for_forward(*arguments)
        ctx.set_materialize_grads(False)

    @staticmethod
    @between_graphs
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[Any, ...]:
        site: _Site = ctx.site
        arguments = ctx.saved_tensors
        gradients: dict[int, torch.Tensor] = {}
        wrt = tuple(i for i, needed in enumerate(ctx.needs_input_grad[1:]) if needed)
        used = select_used(site.callee, cotangents)
        if used and (wrt := site.callee.select_reached(wrt, used)):
            check_untraced(list(used.values()), "the cotangent of an untraced call")
            found = _pull_back(
                site.callee, wrt, arguments, site.plans, used, site.result_plans
            )
            gradients = dict(zip(wrt, found, strict=True))
        return (None, *map(gradients.get, range(len(arguments))))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> tuple[Any, ...]:
        """The pullback is linear in its cotangents, so its own pullback with respect
        to them, at any point, maps the arguments' tangents to the results'."""
        site: _Site = ctx.site
        callee, floats = site.callee, site.callee.floats
        given = {
            i: tangent
            for i, tangent in enumerate(tangents)
            if tangent is not None and not private.is_symbolic_zero(tangent)
        }
        found = [
            torch.zeros(shape, dtype=dtype, device=device)
            for shape, dtype, device in (ctx.result_types[k] for k in floats)
        ]
        if given and floats:
            found = _pull_back(
                callee.pullback(tuple(given), floats),
                tuple(range(len(tangents), len(tangents) + len(floats))),
                [*ctx.saved_tensors, *(zeros + 1 for zeros in found)],
                [*site.plans, *(site.result_plans[k] for k in floats)],
                dict(enumerate(given.values())),
                [site.plans[i] for i in given],
            )
        by_result = dict(zip(floats, found, strict=True))
        return tuple(map(by_result.get, range(len(callee.results))))

    @staticmethod
    def vmap(
        info: Any, dims: tuple[int | None, ...], site: _Site, *arguments: torch.Tensor
    ) -> tuple[tuple[torch.Tensor, ...], tuple[int, ...]]:
        stacked = _apply_to_members(site, arguments, dims[1:], info.batch_size)
        return tuple(stacked), (0,) * len(stacked)


def _apply_to_members(
    site: _Site,
    arguments: Sequence[torch.Tensor],
    dims: Sequence[int | None],
    size: int,
) -> Tensors:
    """One call for each member of a batch that lies along `dims`."""
    members: list[Tensors] = []
    for member in range(size):
        selected = [
            argument if dim is None else argument.select(dim, member)
            for argument, dim in zip(arguments, dims, strict=True)
        ]
        results, plans = apply(site.callee, selected, site.plans)
        if members and not all(map(_are_alike, plans, site.result_plans)):
            raise ValueError(
                f"under vmap, the sparse results of @{site.callee.name} must have "
                "one pattern for the whole batch"
            )
        members.append(results)
        site.result_plans = plans
    return list(map(torch.stack, zip(*members, strict=True)))


def _apply_to_old_batch(site: _Site, arguments: Tensors) -> Tensors:
    """For the vmap of `is_grads_batched` and `vectorize`, which asks no function for
    its rule. A tensor that is not batched at a level comes out of it with no rows."""
    for level in range(private.count_old_vmaps(), 0, -1):
        opened = [private.remove_old_batch(x, level, 0, 0) for x in arguments]
        if size := max(map(len, opened)):
            dims = [0 if len(x) else None for x in opened]
            chosen = [
                x if len(x) else y for x, y in zip(opened, arguments, strict=True)
            ]
            stacked = _apply_to_members(site, chosen, dims, size)
            return [private.add_old_batch(y, 0, level) for y in stacked]
    raise ValueError(f"@{site.callee.name} cannot take an empty batch")


def _are_alike(plan: Any, other: Any) -> bool:
    if isinstance(plan, Rulebook):
        raise NotImplementedError("under vmap, a call cannot give a rulebook")
    return plan is None or (
        plan.shape == other.shape
        and np.array_equal(plan.indices(True), other.indices(True))
    )
