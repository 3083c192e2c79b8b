"""Python's values to and from the native module's, for calls in both directions."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _native
from ._arrays import Type, convert, share
from ._pattern import is_sparse, split, to_scipy, wrap_result


def split_value(value: Any, kind: Type, gpu: int) -> tuple[Any, Any]:
    """An array, with a sparse tensor's plan or a rulebook."""
    fx = sys.modules.get("torch.fx")
    if fx is not None and isinstance(value, fx.Proxy):
        raise NotImplementedError("SparseGrad cannot be traced by torch.fx")
    if kind.layout == "rulebook":
        if not isinstance(value, _native.Rulebook):
            raise TypeError(f"expected a Rulebook, but got {type(value).__name__}")
        return np.empty(0, bool), value
    if kind.is_sparse:
        sparse = split(value)
        plan = sparse.pattern._plan(gpu, kind.layout == "csc")
        return convert(sparse.values, kind.element), plan
    if is_sparse(value):
        raise TypeError("expected a dense array, but got a sparse one")
    return convert(value, kind.element), None


def to_native(array: Any, plan: Any) -> Any:
    return share(array) if plan is None else (plan, share(array))


def to_numpy(value: Any, kind: Type, keep_plans: bool = False) -> Any:
    if kind.layout == "scalar":
        return value[()]
    if kind.layout == "rulebook":
        return value[0]
    if not kind.is_sparse:
        return value
    plan, values = value
    sparse = wrap_result(plan, values, kind)
    return sparse if keep_plans else to_scipy(sparse, plan, kind.layout)


def call_external(
    function: Callable[..., Any],
    values: list[Any],
    parameters: list[Any],
    results: list[Any],
    gpu: int,
) -> list[Any]:
    arguments = []
    for value, fields in zip(values, parameters, strict=True):
        # Copies, since the function may write to them or keep them.
        own = (value[0], value[1].copy()) if type(value) is tuple else value.copy()
        arguments.append(to_numpy(own, Type(*fields)))
    given = function(*arguments)
    if len(results) <= 1:
        given = [given][: len(results)]
    elif not isinstance(given, tuple | list) or len(given) != len(results):
        raise TypeError(f"expected a tuple of {len(results)} results")
    return [
        to_native(*split_value(value, Type(*fields), gpu))
        for value, fields in zip(given, results, strict=True)
    ]
