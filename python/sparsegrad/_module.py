"""Compiled modules and their functions."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

from . import _donation, _native
from ._arrays import (
    CPU,
    between_graphs,
    import_torch_modes,
    is_dynamo_tracing,
    is_torch,
)
from ._exchange import split_value, to_native, to_numpy
from ._pattern import Sparse
from ._program import CALLEES, Callee, Devices, Entry, Positions, Program
from ._values import Emitter, Value


class Function:
    """A compiled function. It may be called from several threads at once.

    If any argument is a PyTorch tensor, so is each result, and the call is a node
    in autograd. Otherwise results are NumPy and SciPy arrays. If any argument is
    a `Sparse`, so is each sparse result. Several results come as a tuple.
    """

    def __init__(self, callee: Callee) -> None:
        self.name = callee.name
        self._callee = callee
        self._arity = len(callee.parameters)
        self._key = f"{callee.name}:{callee.program.digest()}"
        # Equal functions share a key, which must be valid while any of them lives.
        self._keyed = CALLEES.setdefault(self._key, callee)

    def __call__(self, *args: Any, **named: Any) -> Any:
        if named or len(args) != self._arity:
            args = self._bind(args, named)
        if is_dynamo_tracing() and import_torch_graphs().can_trace(self._key, args):
            results = import_torch_graphs().trace(self._key, args)
        else:
            results = self._call(args)
        return results[0] if len(results) == 1 else tuple(results) or None

    @between_graphs
    def _call(self, args: tuple[Any, ...]) -> Any:
        donated: Positions = ()
        if _donation.Donated in map(type, args):
            donated = tuple(
                i for i, a in enumerate(args) if type(a) is _donation.Donated
            )
            args = tuple(a.array if i in donated else a for i, a in enumerate(args))
        listed = [a.values if isinstance(a, Sparse) else a for a in args]
        tensors = list(filter(is_torch, listed))
        if tensors and (tracer := import_torch_modes().find_tracer(tensors)):
            if not import_torch_graphs().can_trace(self._key, args):
                raise NotImplementedError(
                    f"SparseGrad cannot make this call of @{self.name} {tracer}: it "
                    "must be outside torch.func, have results, and pass sparse "
                    "tensors as Pattern.with_values(...)"
                )
            return import_torch_graphs().trace(self._key, args)

        arrays: list[Any] = []
        plans: list[Any] = []
        any_sparse = False
        gpu = self._find_gpu(tensors) if self._callee.program.cuda else CPU
        for value, kind in zip(args, self._callee.parameters, strict=True):
            try:
                array, plan = split_value(value, kind, gpu)
            except (TypeError, ValueError, _native.Error) as error:
                where = f"argument {len(arrays)} of @{self.name}, a {kind.text}"
                raise type(error)(f"{where}: {error}") from None
            arrays.append(array)
            plans.append(plan)
            any_sparse = any_sparse or isinstance(value, Sparse)
        if tensors:
            return _import_torch().call(
                self._callee, arrays, plans, any_sparse, donated
            )
        return self._call_numpy(arrays, plans, any_sparse, donated)

    def __repr__(self) -> str:
        parameters = ", ".join(kind.text for kind in self._callee.parameters)
        results = ", ".join(kind.text for kind in self._callee.results)
        return f"<sparsegrad.Function @{self.name}({parameters}) -> ({results})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_function, (self._callee.program, self.name)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Function":
        return self

    def _bind(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        """Keywords are the parameters' `sgrad.name`s."""
        rest = [kind.name or "" for kind in self._callee.parameters[len(args) :]]
        if len(args) > len(self._callee.parameters) or sorted(rest) != sorted(named):
            raise TypeError(
                f"@{self.name} takes {len(self._callee.parameters)} arguments, but got "
                f"{len(args)}" + (f" and the keywords {list(named)}" if named else "")
            )
        return (*args, *(named[name] for name in rest))

    def _find_gpu(self, tensors: list[Any]) -> int:
        if not tensors:
            return self._callee.devices.open().gpu
        from ._bridge.gpu import find_gpu

        return find_gpu(tensors)

    def _call_numpy(
        self,
        arrays: list[Any],
        plans: list[Any],
        keep_plans: bool,
        donated: Positions,
    ) -> list[Any]:
        for i in donated:
            arrays[i] = _donation.prepare(arrays[i])
        arguments = list(map(to_native, arrays, plans))
        kinds = self._callee.results
        results = self._callee.entry.native.call(
            self._callee.devices.open(), arguments, len(kinds), True, donated
        )
        if donated:
            results = [_donation.resolve(item, arrays) for item in results]
        return [
            to_numpy(result, kind, keep_plans)
            for result, kind in zip(results, kinds, strict=True)
        ]


@cache
def _import_torch() -> Any:
    from ._bridge import autograd

    return autograd


def import_torch_graphs() -> Any:
    """Not cached, since Dynamo traces it."""
    from ._bridge import graphs

    return graphs


class Module:
    """The public functions of a program, as `module.name` and `module["name"]`."""

    def __init__(self, program: Program) -> None:
        self._program = program
        devices = Devices(program)
        engine = program.compile()
        self._functions = {
            name: Function(Callee.from_entry(Entry(engine, name), program, devices))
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
    tf32: bool = False,
    late_checks: bool = False,
    externals: Mapping[str, Callable[..., Any]] | None = None,
) -> Module:
    """Compiles MLIR text or bytecode, or a file of either.

    A `str` is text if it holds a line break or a brace, and a path otherwise.
    With `threads` 0, calls follow OpenMP's setting, as `torch.set_num_threads`
    changes it. `memory_limit` bounds the bytes that calls and their results hold.
    `check_finite` fails a call at the first op that gives a NaN or an infinity.

    On a GPU, `tf32` lets products round their f32 factors for the tensor cores, as
    does PyTorch's own setting. With `late_checks` a call does not wait for its range
    checks, and a later call or `synchronize` reports a bad index.

    `externals` has the functions that the program declares without a body. Each
    takes NumPy and SciPy arrays, and gives what a call would accept as arguments.
    """
    for key, external in (externals or {}).items():
        if not isinstance(key, str) or not callable(external):
            raise TypeError(f"externals must map names to functions, unlike {key!r}")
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
            tf32,
            late_checks,
            tuple((externals or {}).items()),
        )
    )


def compile_rule(
    rule: Callable[..., Sequence[Value]], types: Sequence[str], cuda: bool
) -> Function:
    """A function of what `rule` builds from parameters of these types."""
    b = Emitter(rule.__name__)
    results = rule(*(b.parameter(kind, f"x{i}") for i, kind in enumerate(types)))
    source = b.native.finish([result.raw for result in results], [], False)
    return compile(source, device="cuda" if cuda else "cpu")[rule.__name__]


def synchronize(gpu: int | None = None) -> None:
    """Waits for SparseGrad's work on `gpu`, by default the current one, and raises
    the error of any late check that has failed there."""
    ordinal = -1 if gpu is None else gpu
    _native.Device(True, 0, 0, 0, ordinal, False, False, None).synchronize()
