"""What `sparsegrad.torch.compile` makes of a module or a function."""

import inspect
import warnings
from collections.abc import Callable
from functools import wraps
from itertools import chain, repeat
from typing import Any

import torch

from .._bridge import private
from .._native import Error
from ._dynamo import get_equivalents, mark_as_ours
from ._unseen import Witness

_Function = Callable[..., Any]


def watch_first_call(function: _Function, may_fall_back: bool) -> _Function:
    """Says so if work on a graph stays in PyTorch, of which no backend hears."""
    is_first = True

    @wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        nonlocal is_first
        if torch.compiler.is_compiling() or not is_first:
            return function(*args, **named)
        with Witness() as witness:
            result = function(*args, **named)
        lines = [str(op) for op, is_on_graph in witness.seen.items() if is_on_graph]
        if lines and not may_fall_back:
            raise Error("\n".join(lines))
        is_first = False
        if lines:
            hint = "sparsegrad.torch.explain lists all such ops, and the causes"
            warnings.warn(f"SparseGrad: {lines[0]}; {hint}", stacklevel=2)
        return result

    return call


def warn_of_torchscript(model: Any) -> None:
    modules = model.named_modules() if isinstance(model, torch.nn.Module) else ()
    for name, module in modules:
        if isinstance(module, torch.jit.ScriptModule):
            warnings.warn(
                f"SparseGrad: the module '{name}' is TorchScript, which runs in PyTorch "
                "between two graphs. Build the model without it; for e3nn, first call "
                "e3nn.set_optimization_defaults(jit_script_fx=False)",
                stacklevel=3,
            )
            return


class CompiledModule(private.OptimizedModule):
    """Also compiles the methods that the module adds to those of `torch.nn.Module`."""

    def __init__(
        self, module: torch.nn.Module, context: Any, may_fall_back: bool
    ) -> None:
        # The base class would pass these on to the module.
        object.__setattr__(self, "_may_fall_back", may_fall_back)
        object.__setattr__(self, "_methods", {})
        super().__init__(module, context)

    def _initialize(self) -> None:
        super()._initialize()
        module = self._orig_mod
        # Dynamo takes an equivalent only for a function that another one calls.
        if get_equivalents().get(getattr(module.forward, "__code__", None)):
            self.forward = self.dynamo_ctx(private.wrap_inline(module))
        self.forward = self._finish(module, self.forward)

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        if (
            not inspect.ismethod(found)
            or found.__self__ is not self._orig_mod
            or name.startswith(("_", "reset_", "init_"))
            or hasattr(torch.nn.Module, name)
        ):
            return found
        if found not in self._methods:
            # It may hold any code. If Dynamo fails, it logs why and runs it eagerly.
            lenient = private.dynamo.config.patch(suppress_errors=self._may_fall_back)
            self._methods[found] = self._finish(found, lenient(self.dynamo_ctx(found)))
        return self._methods[found]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._orig_mod, self.dynamo_ctx, self._may_fall_back)

    def _finish(self, eager: _Function, compiled: _Function) -> _Function:
        """A lazy layer finds its sizes in its first call, which Dynamo cannot trace."""
        watched = watch_first_call(compiled, self._may_fall_back)
        if not any(map(torch.nn.parameter.is_lazy, self._orig_mod.parameters())):
            return watched
        functions = chain([eager], repeat(watched))
        return wraps(watched)(lambda *args, **named: next(functions)(*args, **named))


mark_as_ours(CompiledModule)
