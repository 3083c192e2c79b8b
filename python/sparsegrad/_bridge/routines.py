"""Recognises the calls of a compiled model that repeat earlier ones.

A call on a GPU waits to learn whether its index tensors are those of its kept work, and
whether they are in range. One with the very tensors of the last calls need not, if
PyTorch has seen no change in them. The GPU still compares them, as an assertion.
"""

import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .._program import Callee, Positions
from . import gpu, private
from .replays import Replayer

# The second call compares what the first has kept. That finds out a program which
# changes its indices at each step where PyTorch cannot see it.
_CALLS_THAT_WAIT = 2
_MAX_ROUTINES = 8

# Unlike its `id`, a tensor's number never passes to another.
_numbers, _next_number = WeakIdKeyDictionary(), itertools.count().__next__


class Trust(NamedTuple):
    """As in the runtime's `CallOptions`."""

    stamps: tuple[int, ...] = ()
    is_steady: bool = False


@dataclass
class Routine:
    """The calls of one function that have the same sizes and index tensors."""

    # The index tensors. Once one has died, another tensor may have its `id`.
    watched: list[weakref.ref[torch.Tensor]]
    seed: int | None
    may_replay: bool
    # That of its latest call.
    trust: Trust
    successes: int = 0
    _replayers: dict[Positions, Replayer] = field(default_factory=dict)

    def find_replayer(self, wrt: Positions) -> Replayer | None:
        # A checkpoint wants both of its runs to save the same tensors.
        if not (self.may_replay and self.trust.is_steady) or private.get_saving_hooks(
            False
        ):
            return None
        if wrt not in self._replayers:
            self._replayers[wrt] = Replayer(self.seed)
        return self._replayers[wrt]


@dataclass
class _History:
    seed: int | None
    may_replay: bool
    # The one that was used last comes last.
    routines: dict[tuple[Any, ...], Routine] = field(default_factory=dict)


_histories: WeakKeyDictionary[Callee, _History] = WeakKeyDictionary()


def watch(callee: Callee, seed: int | None, may_replay: bool) -> None:
    """`seed` is the position of a parameter that gets a new seed in each call."""
    if callee.program.cuda:
        _histories[callee] = _History(seed, may_replay)


def find_routine(callee: Callee, arrays: Sequence[Any]) -> Routine | None:
    history = _histories.get(callee) if callee.program.cuda else None
    if history is None:
        return None
    parts: list[Any] = []
    indices: dict[int, torch.Tensor] = {}
    for i, (array, kind) in enumerate(zip(arrays, callee.parameters, strict=True)):
        if kind.is_float or i == history.seed:
            parts.append(array.shape)
        elif not isinstance(array, torch.Tensor):
            parts.append(array.tobytes())
        elif array.ndim == 0:
            # No work is kept for it. It may well be a counter, as in batch norm.
            parts.append(())
        elif array.is_inference():
            # It has no version.
            return None
        else:
            base = private.get_base(array)
            indices[i] = array if base is None else base
            view = array.data_ptr(), array.shape, array.stride()
            parts.append((id(indices[i]), private.get_version(array), view))

    key, routines = tuple(parts), history.routines
    routine = routines.pop(key, None)
    if routine is None or not _is_alive(routine):
        living = [item for item in list(routines.items()) if _is_alive(item[1])]
        history.routines = routines = dict(living[1 - _MAX_ROUTINES :])
        stamps = [0] * len(parts)
        for i, tensor in indices.items():
            stamps[i] = hash((_numbers.setdefault(tensor, _next_number()), parts[i]))
        watched = list(map(weakref.ref, indices.values()))
        routine = Routine(
            watched, history.seed, history.may_replay, Trust(tuple(stamps))
        )
    routines[key] = routine
    # The user may replay a graph on other indices.
    is_steady = routine.successes >= _CALLS_THAT_WAIT and not gpu.is_capturing()
    routine.trust = Trust(routine.trust.stamps, is_steady)
    return routine


def _is_alive(routine: Routine) -> bool:
    return all(reference() is not None for reference in routine.watched)
