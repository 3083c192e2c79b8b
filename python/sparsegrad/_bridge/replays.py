"""Runs a pass that repeats as a CUDA graph, for `mode="reduce-overhead"`.

A graph reads and writes fixed addresses. An argument that keeps its storage, such as a
weight, is read there, and any other is copied. Results are the caller's to copy, and
last only as long as it holds the replay's `Lease`.
"""

import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from .._native import Error
from . import gpu

# A pass whose scalars keep changing is not worth more.
_MAX_RECORDINGS = 8

_Pass = Callable[[list[Any]], Any]


class Recording:
    def __init__(
        self,
        function: _Pass,
        arguments: Sequence[Any],
        moving: set[int],
        seed: int | None,
        pool: Any,
    ) -> None:
        self._seed, self.graph = seed, torch.cuda.CUDAGraph()
        self._copies = {
            i: torch.empty_like(arguments[i], memory_format=torch.contiguous_format)
            for i in moving
        }
        inputs = [self._copies.get(i, x) for i, x in enumerate(arguments)]
        place = gpu.find_gpu(arguments)
        if seed is not None:
            self._word = gpu.make_word(place)
        with gpu.capturing(self.graph, place, pool):
            if seed is not None:
                inputs[seed] = np.array(gpu.make_placeholder(self._word))
            self.outputs = function(inputs)
        # That of the backward pass, which reads what this one has saved.
        self.follower: Replayer | None = None

    def replay(self, arguments: Sequence[Any]) -> None:
        for i, copy in self._copies.items():
            copy.copy_(arguments[i].detach())
        if self._seed is not None:
            self._word.fill_(int(arguments[self._seed]))
        self.graph.replay()


class Lease:
    """No later replay overwrites the recording's outputs while this lives."""

    recording: Recording

    def __init__(self, lock: threading.Lock) -> None:
        self._lock = lock

    def __del__(self) -> None:
        self._lock.release()


class Replayer:
    """For one pass, whose argument at `seed`, if any, is a new seed in each call."""

    def __init__(
        self, seed: int | None = None, pool: Any = None, moving: Iterable[int] = ()
    ) -> None:
        self._seed, self._pool, self._moving = seed, pool, set(moving)
        self._lock = threading.Lock()
        self._recording: Recording | None = None
        self._recordings_left = _MAX_RECORDINGS
        # Of the last call.
        self._form: list[Any] = []
        self._places: dict[int, object] = {}

    def replay(
        self, function: _Pass, arguments: Sequence[Any], context: object
    ) -> Lease | None:
        """Gives None if the caller has to run `function` itself. `context` is what
        else that depends on."""
        if not self._lock.acquire(blocking=False):
            return None
        lease = Lease(self._lock)
        if not self._repeats(arguments, context):
            return None
        if self._recording is None and self._recordings_left:
            self._record(function, arguments)
        if self._recording is None:
            return None
        lease.recording = self._recording
        lease.recording.replay(arguments)
        return lease

    def _repeats(self, arguments: Sequence[Any], context: object) -> bool:
        """Drops a recording that does not suit this call."""
        form: list[Any] = [context, gpu.describe_settings(arguments)]
        places: dict[int, object] = {}
        for i, x in enumerate(arguments):
            if gpu.is_on_gpu(x):
                form.append((x.shape, x.stride(), x.is_neg()))
                # A temporary may well get the address of the last one, but not always.
                places[i] = weakref.ref(x.untyped_storage()), x.data_ptr()
            elif i != self._seed:
                # A graph holds its value. As text, -0 is not 0, and NaN is NaN.
                form.append(repr(x.tolist()))
        repeats = form == self._form
        moved = {i for i, place in places.items() if place != self._places.get(i)}
        if not repeats or not moved <= self._moving:
            self._recording = None
        if repeats:
            self._moving |= moved
        self._form, self._places = form, places
        return repeats

    def _record(self, function: _Pass, arguments: Sequence[Any]) -> None:
        self._recordings_left -= 1
        try:
            self._recording = Recording(
                function, arguments, self._moving, self._seed, self._pool
            )
        except Error as error:
            # Any other is no fault of the capture, such as an earlier late check's.
            if "is being captured" not in str(error):
                raise
            self._recordings_left = 0
            warnings.warn(
                f"SparseGrad: a function runs without a CUDA graph: {error}",
                stacklevel=1,
            )
