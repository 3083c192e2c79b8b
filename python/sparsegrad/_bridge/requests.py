"""What a compiled model's backward pass is asked for, and will be asked for next time.

A forward pass cannot know it, but training loops repeat themselves. If the last call was
asked for some gradients only, the next saves for those alone. If it was asked for forces
that are differentiated again, the next computes them along with the energy. A wrong
forecast costs time, and changes no result but for rounding.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from .._program import Callee, Positions
from .._values import Emitter
from . import gpu, private
from .run import Cotangents

# After a forecast has failed, the next needs this many equal requests in a row. It
# lapses after as many calls without a backward pass.
_PATIENCE = 3


class Request(NamedTuple):
    wrt: Positions
    # A result, if the gradients are those of its sum and autograd is to record them.
    summed: int | None = None


def find_asked(node: Any, arrays_are_tensors: list[bool], wrt: Positions) -> Positions:
    """Those of `wrt` whose gradients the running backward pass goes on with."""
    if private.wants_all_gradients():
        return wrt
    positions = [i for i, is_tensor in enumerate(arrays_are_tensors) if is_tensor]
    sources = dict(zip(positions, node.next_functions, strict=True))
    return tuple(i for i in wrt if private.will_reach(sources[i][0]))


def find_common_factor(used: Cotangents) -> torch.Tensor | None:
    """The one number that the cotangents repeat, if they are those of a sum."""
    cotangent, *others = used.values()
    if others or not cotangent.numel():
        return None
    first = cotangent[(0,) * cotangent.ndim]
    if cotangent.numel() == 1:
        return first
    if cotangent.requires_grad:
        return None
    if not any(cotangent.stride()):
        return first
    return first if not gpu.is_capturing() and (cotangent == first).all() else None


@dataclass
class Forecast:
    """For the calls of one function, with one set of arguments that need gradients."""

    last: Request | None = None
    streak: int = 0
    needed: int = 1
    unanswered: int = 0

    def predict(self) -> Request | None:
        self.unanswered += 1
        is_sure = self.streak >= self.needed and self.unanswered <= _PATIENCE
        return self.last if is_sure else None

    def note(self, request: Request, has_failed: bool) -> None:
        self.streak = self.streak + 1 if request == self.last else 1
        self.last, self.unanswered = request, 0
        if has_failed:
            self.needed = _PATIENCE


_FORECASTS: WeakKeyDictionary[Callee, dict[Positions, Forecast]] = WeakKeyDictionary()
_EXTENDED: WeakKeyDictionary[Callee, dict[Request, Callee]] = WeakKeyDictionary()


def get_forecast(callee: Callee, wrt: Positions) -> Forecast | None:
    # A checkpoint repeats a call, and expects it to save the same tensors.
    if callee.habits is None or private.get_saving_hooks(False):
        return None
    return _FORECASTS.setdefault(callee, {}).setdefault(wrt, Forecast())


def append_gradients(callee: Callee, request: Request) -> Callee:
    """A function that gives the results of `callee`, and then those gradients."""
    known = _EXTENDED.setdefault(callee, {})
    if request not in known:
        known[request] = _build_extended(callee, request)
    return known[request]


def _build_extended(callee: Callee, request: Request) -> Callee:
    program, habits, b = callee.program, callee.habits, Emitter("with_gradients")
    assert habits and request.summed is not None
    arguments = []
    for i, kind in enumerate(callee.parameters):
        is_index = kind.layout == "dense" and not kind.is_float and "x" in kind.text
        x = b.parameter(kind.text, f"argument{i}", keep=is_index)
        arguments.append(x.isolate() if i in request.wrt else x)
    results = b.call(program.source, program.name, callee.name, arguments)
    total = results[request.summed]
    ones = b.full(total.sizes, 1, "f32").to(total.element)
    results += b.gradients([total], [ones], [arguments[i] for i in request.wrt])
    sources = habits.reaches[request.summed] & habits.curved
    return Callee(
        "with_gradients",
        replace(program, source=b.native.finish([x.raw for x in results], [], True)),
        callee.devices,
        callee.parameters,
        [*callee.results, *(callee.parameters[i] for i in request.wrt)],
        replace(habits, reaches=habits.reaches + (sources,) * len(request.wrt)),
    )
