"""Runs compiled code on PyTorch's tensors, without a word to autograd.

A sparse tensor is its values here, with a plan at the same place in another list.
A rulebook takes the place of a plan, beside an empty tensor.
"""

import datetime
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from .. import _donation, _native, _tokens
from .._arrays import share
from .._exchange import to_native
from .._program import Callee, Entry, Positions
from .gpu import OutOfMemoryError, find_gpu, open_current, to_tensor
from .replays import Lease, Replayer
from .routines import Routine, Trust

Plans = list[_native.Plan | None]
Tensors = list[torch.Tensor]
# By the position of their results.
Cotangents = dict[int, torch.Tensor]

# `types.CapsuleType`, from Python 3.13 on.
_CAPSULE = type(datetime.datetime_CAPI)
_NO_TRUST = Trust()


def _export(arrays: Sequence[Any], plans: Plans) -> list[Any]:
    return [to_native(*pair) for pair in zip(arrays, plans, strict=True)]


def _import(items: list[Any]) -> tuple[Tensors, Plans]:
    tensors, plans = [], []
    for item in items:
        plan, values = item if type(item) is tuple else (None, item)
        is_reused = isinstance(values, torch.Tensor)
        tensors.append(values if is_reused else to_tensor(values))
        plans.append(plan)
    return tensors, plans


def _find_device(callee: Callee, arrays: Sequence[Any], plans: Plans) -> _native.Device:
    if not callee.program.cuda:
        return callee.devices.open()
    return open_current(callee.devices, find_gpu(arrays, plans))


def _invoke(
    callee: Callee,
    entry: Entry,
    device: _native.Device,
    items: list[Any],
    num_results: int,
    donated: Positions = (),
    trust: Trust = _NO_TRUST,
) -> list[Any]:
    if callee.program.cuda:
        items = [
            share(torch.from_dlpack(item).cpu())
            if kind.layout == "scalar" and type(item) is _CAPSULE
            else item
            for item, kind in zip(items, entry.parameters, strict=True)
        ]
    try:
        return entry.native.call(device, items, num_results, False, donated, *trust)
    except _native.Error as error:
        # The user knows the function, and not the entry points derived from it.
        message = str(error).replace(f"'{entry.name}'", f"'{callee.name}'")
        if "the GPU refused them" in message:
            # Some handlers look for these very words.
            raise OutOfMemoryError(f"CUDA out of memory. {message}") from None
        raise _native.Error(message) from None


def run(
    callee: Callee,
    arrays: Sequence[Any],
    plans: Plans,
    donated: Positions = (),
    routine: Routine | None = None,
) -> tuple[Tensors, Plans]:
    if routine is None:
        return _run(callee, plans, donated, _NO_TRUST, arrays)
    function = partial(_run, callee, plans, donated, routine.trust)
    replayer = routine.find_replayer(())
    if lease := replayer and replayer.replay(function, arrays, plans):
        results, result_plans = lease.recording.outputs
        return _copy(results), result_plans
    outcome = function(arrays)
    routine.successes += 1
    return outcome


def _copy(tensors: Tensors) -> Tensors:
    return [tensor.clone() for tensor in tensors]


def _run(
    callee: Callee,
    plans: Plans,
    donated: Positions,
    trust: Trust,
    arrays: Sequence[Any],
) -> tuple[Tensors, Plans]:
    if donated:
        arrays = [
            torch.as_tensor(_donation.prepare(array)) if i in donated else array
            for i, array in enumerate(arrays)
        ]
    items = _export(arrays, plans)
    device = _find_device(callee, arrays, plans)
    count = len(callee.results)
    items = _invoke(callee, callee.entry, device, items, count, donated, trust)
    if donated:
        items = [_donation.resolve(item, arrays) for item in items]
    return _import(items)


def relist(gradient: torch.Tensor, plan: _native.Plan | None) -> torch.Tensor:
    """From storage order to the order in which the argument was listed."""
    if plan is None or plan.is_canonical:
        return gradient
    return gradient[to_tensor(plan.positions(False))]


class Passes:
    """The forward and the backward pass of one call.

    The caller keeps what the forward pass saves, as tensors. The last may be a token
    for the opaque items, so that autograd and checkpoints free those with the rest.
    """

    def __init__(
        self,
        callee: Callee,
        wrt: Positions,
        plans: Plans,
        routine: Routine | None = None,
    ) -> None:
        self.callee = callee
        self.wrt = wrt
        self.plans = plans
        self.result_plans: Plans = []
        self._routine = routine
        self._trust = routine.trust if routine else _NO_TRUST
        self._num_tensors = 0
        self._has_token = False

    def forward(self, arguments: Tensors) -> tuple[Tensors, Tensors]:
        """Gives the results and the saved tensors."""
        routine = self._routine
        replayer = routine and routine.find_replayer(self.wrt)
        lease = replayer and replayer.replay(self._run_forward, arguments, self.plans)
        results, self.result_plans, saved, others = (
            lease.recording.outputs if lease else self._run_forward(arguments)
        )
        if routine:
            routine.successes += 1
        if len(self.callee.floats) > 1:
            self._result_types = [(t.shape, t.dtype, t.device) for t in results]
        self._num_tensors = len(saved)
        self._has_token = bool(lease) or any(item is not None for item in others)
        if self._has_token:
            saved = [*saved, _tokens.issue((others, lease))]
        return _copy(results) if lease else results, saved

    def _run_forward(
        self, arguments: Tensors
    ) -> tuple[Tensors, Plans, Tensors, list[Any]]:
        callee = self.callee
        forward, _ = callee.split(self.wrt)
        count = len(callee.results)
        device = _find_device(callee, arguments, self.plans)
        items = _export(arguments, self.plans)
        items = _invoke(callee, forward, device, items, count, (), self._trust)
        # For each saved value: None for a dense tensor, the plan of a sparse one,
        # or the opaque item.
        saved, others = [], []
        for item in items[count:]:
            if type(item) in (_CAPSULE, _native.Lent):
                saved.append(to_tensor(item))
                item = None
            elif type(item) is tuple:
                item, values = item
                saved.append(to_tensor(values))
            others.append(item)
        return *_import(items[:count]), saved, others

    def backward(
        self,
        saved: Sequence[torch.Tensor],
        used: Cotangents,
        get_arguments: Callable[[], Sequence[torch.Tensor]],
    ) -> Tensors:
        """The gradients, from the cotangents of the results that were `used`.

        The other results get zeros as cotangents. That is exact unless a zero meets
        an infinite derivative, which shows as a NaN. Only then is the function
        differentiated anew, as if it had no other results.
        """
        callee = self.callee
        is_partial = len(used) + len(callee.constants) < len(callee.floats)
        gradients = []
        others: list[Any] | None = [None] * self._num_tensors
        lease = None
        if self._has_token:
            # None if a hook has kept only a copy of the token.
            others, lease = _tokens.redeem(saved[self._num_tensors]) or (None, None)
        if others is not None and not (is_partial and callee.program.check_finite):
            arrays = [*saved[: self._num_tensors], *used.values()]
            if lease:
                gradients = self._replay_backward(lease, others, tuple(used), arrays)
            else:
                gradients = self._run_backward(others, tuple(used), arrays)
        if not gradients or (is_partial and any(g.isnan().any() for g in gradients)):
            gradients, _ = run(
                callee.pullback(self.wrt, tuple(used)),
                [*get_arguments(), *used.values()],
                [*self.plans, *(self.result_plans[k] for k in used)],
            )
        return [
            relist(gradient, self.plans[i])
            for i, gradient in zip(self.wrt, gradients, strict=True)
        ]

    def _replay_backward(
        self, lease: Lease, others: list[Any], results: Positions, arrays: Tensors
    ) -> Tensors:
        """That of a replayed forward pass. Its cotangents are new in each step."""
        function = partial(self._run_backward, others, results)
        recording = lease.recording
        if recording.follower is None:
            cotangents = range(self._num_tensors, len(arrays))
            recording.follower = Replayer(None, recording.graph.pool(), cotangents)
        own = recording.follower.replay(function, arrays, results)
        return _copy(own.recording.outputs) if own else function(arrays)

    def _run_backward(
        self, others: list[Any], results: Positions, arrays: Tensors
    ) -> Tensors:
        """`arrays` are the saved tensors, and then the cotangents of `results`."""
        saved = arrays[: self._num_tensors]
        used = dict(zip(results, arrays[self._num_tensors :], strict=True))
        tensors = map(share, saved)
        items = []
        for item in others:
            if item is None:
                item = next(tensors)
            elif type(item) is _native.Plan:
                item = item, next(tensors)
            items.append(item)
        floats = self.callee.floats
        items += _export(
            [used[k] if k in used else self._make_zeros(k) for k in floats],
            [self.result_plans[k] for k in floats],
        )
        _, backward = self.callee.split(self.wrt)
        device = _find_device(self.callee, [*used.values(), *saved], self.plans)
        trust = self._trust
        if trust.stamps:
            trust = Trust((0,) * len(items), trust.is_steady)
        items = _invoke(self.callee, backward, device, items, len(self.wrt), (), trust)
        return _import(items)[0]

    def _make_zeros(self, result: int) -> torch.Tensor:
        shape, dtype, device = self._result_types[result]
        return torch.zeros(shape, dtype=dtype, device=device)
