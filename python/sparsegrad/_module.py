"""Compiled modules and their functions."""

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from . import _native
from ._arrays import Type, convert, is_torch, share
from ._pattern import Pattern, Sparse, split, to_scipy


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

    def compile(self, function: str = "", wrt: tuple[int, ...] = ()) -> _native.Engine:
        return _native.Engine.compile(
            self.source,
            self.name,
            self.cuda,
            self.optimize,
            self.check_finite,
            function,
            wrt,
        )


class Devices:
    """One device for each CUDA stream in use; 0 stands for a device's own."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._devices: dict[int, _native.Device] = {}
        self.default = self.on_stream(0)

    def on_stream(self, stream: int) -> _native.Device:
        if stream not in self._devices:
            program = self._program
            self._devices[stream] = _native.Device(
                program.cuda, program.threads, program.memory_limit, stream
            )
        return self._devices[stream]


class Entry:
    """A native function with its types."""

    def __init__(self, engine: _native.Engine, name: str) -> None:
        self.native = engine.lookup(name)
        self.parameters = [Type(*fields) for fields in self.native.parameters]
        self.results = [Type(*fields) for fields in self.native.results]


class Function:
    """A compiled function. It may be called from several threads at once.

    If any argument is a PyTorch tensor, so is each result, and the call is a node
    in autograd. Otherwise results are NumPy and SciPy arrays. If any argument is
    a `Sparse`, so is each sparse result. Several results come as a tuple.
    """

    def __init__(
        self, name: str, engine: _native.Engine, program: Program, devices: Devices
    ) -> None:
        self.name = name
        self._entry = Entry(engine, name)
        self._program = program
        self._devices = devices
        self._derivatives: dict[tuple[int, ...], tuple[Entry, Entry]] = {}
        self._lock = threading.Lock()

    def __call__(self, *args: Any, **named: Any) -> Any:
        parameters = self._entry.parameters
        if named or len(args) != len(parameters):
            args = self._bind(args, named)
        arrays: list[Any] = []
        plans: list[_native.Plan | None] = []
        any_torch = any_sparse = False
        for value, kind in zip(args, parameters, strict=True):
            try:
                array, plan = self._split_argument(value, kind)
            except (TypeError, ValueError, _native.Error) as error:
                where = f"argument {len(arrays)} of @{self.name}, a {kind.text}"
                raise type(error)(f"{where}: {error}") from None
            arrays.append(array)
            plans.append(plan)
            any_torch = any_torch or is_torch(array)
            any_sparse = any_sparse or isinstance(value, Sparse)

        if any_torch:
            results = _torch_module().call(self, arrays, plans, any_sparse)
        else:
            results = self._call_numpy(arrays, plans, any_sparse)
        return results[0] if len(results) == 1 else tuple(results) or None

    def __repr__(self) -> str:
        parameters = ", ".join(kind.text for kind in self._entry.parameters)
        results = ", ".join(kind.text for kind in self._entry.results)
        return f"<sparsegrad.Function @{self.name}({parameters}) -> ({results})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_function, (self._program, self.name)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Function":
        return self

    def _bind(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        """Keywords are the parameters' `sgrad.name`s."""
        rest = [kind.name or "" for kind in self._entry.parameters[len(args) :]]
        if len(args) > len(self._entry.parameters) or sorted(rest) != sorted(named):
            raise TypeError(
                f"@{self.name} takes {len(self._entry.parameters)} arguments, but got "
                f"{len(args)}" + (f" and the keywords {list(named)}" if named else "")
            )
        return (*args, *(named[name] for name in rest))

    def _split_argument(
        self, value: Any, kind: Type
    ) -> tuple[Any, _native.Plan | None]:
        if kind.is_sparse:
            sparse = split(value)
            plan = sparse.pattern._plan(self._program.cuda, kind.layout == "csc")
            return convert(sparse.values, kind.element), plan
        if (
            value.layout is not _torch_module().STRIDED
            if is_torch(value)
            else isinstance(value, Sparse) or hasattr(value, "tocoo")
        ):
            raise TypeError("expected a dense array, but got a sparse one")
        return convert(value, kind.element), None

    def _call_numpy(
        self, arrays: list[Any], plans: list[_native.Plan | None], keep_plans: bool
    ) -> list[Any]:
        arguments = [
            share(array) if plan is None else (plan, share(array))
            for array, plan in zip(arrays, plans, strict=True)
        ]
        kinds = self._entry.results
        results = self._entry.native.call(
            self._devices.default, arguments, len(kinds), True
        )
        for k, kind in enumerate(kinds):
            if kind.layout == "scalar":
                results[k] = results[k][()]
            elif kind.layout != "dense":
                plan, values = results[k]
                sparse = self._wrap_sparse(plan, values, kind)
                results[k] = (
                    sparse if keep_plans else to_scipy(sparse, plan, kind.layout)
                )
        return results

    def _wrap_sparse(self, plan: _native.Plan, values: Any, kind: Type) -> Sparse:
        return Sparse(
            Pattern._wrap(plan, self._program.cuda, kind.layout == "csc"), values
        )

    def _differentiate(self, wrt: tuple[int, ...]) -> tuple[Entry, Entry]:
        """The forward and the backward function, compiled on first use."""
        with self._lock:
            if wrt not in self._derivatives:
                engine = self._program.compile(self.name, wrt)
                self._derivatives[wrt] = (
                    Entry(engine, f"{self.name}_forward"),
                    Entry(engine, f"{self.name}_backward"),
                )
            return self._derivatives[wrt]


@cache
def _torch_module() -> Any:
    from . import _torch

    return _torch


class Module:
    """The public functions of a program, as `module.name` and `module["name"]`."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._devices = Devices(program)
        engine = program.compile()
        self._functions = {
            name: Function(name, engine, program, self._devices)
            for name in engine.names
        }
        vars(self).update({**self._functions, **vars(self)})

    def __getitem__(self, name: str) -> Function:
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __getattr__(self, name: str) -> Function:
        raise AttributeError(f"the module has no function '{name}', only {list(self)}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self._program,)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Module":
        return self


def _load_function(program: Program, name: str) -> Function:
    return Module(program)[name]


def compile(
    text_or_path: str | bytes | os.PathLike[str],
    *,
    device: Literal["cpu", "cuda"] = "cpu",
    threads: int = 0,
    memory_limit: int = 0,
    optimize: bool = True,
    check_finite: bool = False,
) -> Module:
    """Compiles MLIR text or bytecode, or a file of either.

    A `str` is text if it holds a line break or a brace, and a path otherwise.
    With `threads` 0, calls follow OpenMP's setting, as `torch.set_num_threads`
    changes it. `memory_limit` bounds the bytes that calls and their results hold.
    `check_finite` fails a call at the first op that gives a NaN or an infinity.
    """
    if device not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', but is {device!r}")
    if isinstance(text_or_path, bytes):
        source, name = text_or_path, "<bytes>"
    elif isinstance(text_or_path, str) and any(c in text_or_path for c in "\n{"):
        source, name = text_or_path.encode(), "<string>"
    else:
        path = Path(text_or_path)
        source, name = path.read_bytes(), os.fsencode(path).decode(errors="replace")
    return Module(
        Program(
            source,
            name,
            device == "cuda",
            threads,
            memory_limit,
            optimize,
            check_finite,
        )
    )
