"""A program and its machine code, apart from how Python calls them."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from typing import Any
from weakref import WeakValueDictionary

from . import _native
from ._arrays import Type
from ._progress import showing_progress

Positions = tuple[int, ...]


@dataclass(frozen=True)
class Program:
    """All that is needed to compile a module again."""

    source: bytes
    name: str
    cuda: bool
    threads: int
    memory_limit: int
    optimize: bool
    check_finite: bool
    tf32: bool = False
    late_checks: bool = False
    externals: tuple[tuple[str, Callable[..., Any]], ...] = ()

    def digest(self) -> str:
        """Stored graphs name their programs by this, so an option that has a default
        counts only when it is set."""
        # External functions are told apart only within this process.
        externals = tuple((name, id(function)) for name, function in self.externals)
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        values |= {"source": b"", "externals": externals}
        options = ", ".join(
            f"{field.name}={values[field.name]!r}"
            for field in fields(self)
            if values[field.name] != field.default
        )
        text = f"Program({options})".encode() + self.source
        return hashlib.sha256(text).hexdigest()[:24]

    def compile(self, derivative: _native.Derivative | None = None) -> _native.Engine:
        with showing_progress("generating code"):
            return _native.Engine.compile(
                self.source,
                self.name,
                self.cuda,
                self.optimize,
                self.check_finite,
                derivative,
            )


def _adapt(external: Callable[..., Any]) -> Callable[..., Any]:
    # That module needs patterns, which need this one.
    from ._exchange import call_external

    return partial(call_external, external)


class Devices:
    """A program's devices. That of a GPU is opened at its first use, by when the
    process has chosen its GPU."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._devices: dict[tuple[int, int, bool], _native.Device] = {}
        # A graph is captured in another stream than that of the steps before it.
        self._keepers: dict[tuple[int, bool], _native.Device] = {}
        if not program.cuda:
            self.open()

    def open(
        self,
        gpu: int = -1,
        stream: int = 0,
        tf32: bool = False,
        allocator: _native.TorchAllocator | None = None,
    ) -> _native.Device:
        """By default, with a stream of its own on the GPU that was current then."""
        key, program = (gpu, stream, tf32), self._program
        if key not in self._devices:
            device = _native.Device(
                program.cuda,
                program.threads,
                program.memory_limit,
                stream,
                gpu,
                tf32 or program.tf32,
                program.late_checks,
                allocator,
            )
            device.externals = {
                name: _adapt(function) for name, function in program.externals
            }
            device.keep_work_on(self._keepers.setdefault((device.gpu, tf32), device))
            self._devices[key] = device
        return self._devices[key]


@cache
def get_planning_devices(cuda: bool) -> Devices:
    """For work on patterns, which belongs to no program."""
    return Devices(Program(b"", "", cuda, 0, 0, True, False))


class Entry:
    """A native function with its types."""

    def __init__(self, engine: _native.Engine, name: str) -> None:
        self.name = name
        self.native = engine.lookup(name)
        self.parameters = [Type(*fields) for fields in self.native.parameters]
        self.results = [Type(*fields) for fields in self.native.results]


@dataclass(frozen=True)
class Habits:
    """How the PyTorch ops that a function stands for behave in autograd."""

    # For each result, the parameters that its gradient reaches. Others get None.
    reaches: tuple[frozenset[int], ...]
    # The parameters that the gradients depend on.
    curved: frozenset[int]
    # What the caller may change in place before the backward pass, counting the
    # parameters and then the results.
    changeable: frozenset[int]

    def differentiate(self, arity: int, wrt: Positions, results: Positions) -> "Habits":
        """Those of the pullback, whose cotangents follow `arity` parameters."""
        reached = frozenset().union(*(self.reaches[k] for k in results))
        sources = (reached & self.curved).union(range(arity, arity + len(results)))
        return Habits((sources,) * len(wrt), sources, frozenset())


class Callee:
    """One function of a program, and its derivatives, each compiled on first use.

    Two threads may compile the same one. A lock would prevent that, but a forked
    child could inherit it locked.
    """

    def __init__(
        self,
        name: str,
        program: Program,
        devices: Devices,
        parameters: list[Type],
        results: list[Type],
        habits: Habits | None = None,
    ) -> None:
        self.name = name
        self.program = program
        self.devices = devices
        self.parameters = parameters
        self.results = results
        # The positions of the results that have cotangents.
        self.floats = tuple(k for k, kind in enumerate(results) if kind.is_float)
        self.habits = habits
        # Those of them that are constants all the same.
        self.constants = tuple(
            k for k in self.floats if habits and not habits.reaches[k]
        )
        self._entry: Entry | None = None
        self._result_sizes: list[tuple[list[str], list[str]]] | None = None
        self._splits: dict[Positions, tuple[Entry, Entry]] = {}
        self._pullbacks: dict[tuple[Positions, Positions], Callee] = {}

    @classmethod
    def from_entry(cls, entry: Entry, program: Program, devices: Devices) -> "Callee":
        callee = cls(entry.name, program, devices, entry.parameters, entry.results)
        callee._entry = entry
        return callee

    @property
    def entry(self) -> Entry:
        """The function itself."""
        if self._entry is None:
            self._entry = Entry(self.program.compile(), self.name)
        return self._entry

    def split(self, wrt: Positions) -> tuple[Entry, Entry]:
        """The forward and the backward function for the parameters `wrt`."""
        if wrt not in self._splits:
            engine = self.program.compile(_native.Derivative(self.name, wrt, True, ()))
            self._splits[wrt] = (
                Entry(engine, f"{self.name}_forward"),
                Entry(engine, f"{self.name}_backward"),
            )
        return self._splits[wrt]

    @property
    def splits(self) -> list[Positions]:
        """Each `wrt` for which the function has been split."""
        return list(self._splits)

    def select_reached(self, wrt: Positions, results: Iterable[int]) -> Positions:
        """Those of the parameters `wrt` that get a gradient from `results`."""
        if self.habits is None:
            return wrt
        reached = frozenset().union(*(self.habits.reaches[k] for k in results))
        return tuple(filter(reached.__contains__, wrt))

    def pullback(self, wrt: Positions, results: Positions) -> "Callee":
        """Takes the arguments and the cotangents of `results`, and gives the
        gradients of `wrt`."""
        if (wrt, results) not in self._pullbacks:
            source, name = _native.build_pullback(
                self.program.source,
                self.program.name,
                _native.Derivative(self.name, wrt, False, results),
            )
            self._pullbacks[wrt, results] = Callee(
                name,
                replace(self.program, source=source),
                self.devices,
                [*self.parameters, *(self.results[k] for k in results)],
                [self.parameters[i] for i in wrt],
                self.habits
                and self.habits.differentiate(len(self.parameters), wrt, results),
            )
        return self._pullbacks[wrt, results]

    @property
    def result_sizes(self) -> list[tuple[list[str], list[str]]]:
        """Formulas for the sizes of each result's pattern and values."""
        if self._result_sizes is None:
            self._result_sizes = _native.infer_result_sizes(
                self.program.source, self.program.name, self.name
            )
        return self._result_sizes


# By the keys that name them in traced graphs. A key means the same in any process.
CALLEES: WeakValueDictionary[str, Callee] = WeakValueDictionary()
