"""JAX functions as programs, by way of StableHLO and `linalg`."""

from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters import mlir

from ._rules import RULES
from ._stablehlo import convert_to_linalg

__all__ = ["export"]


def export(function: Callable[..., Any], *examples: Any) -> str:
    """A module whose @main is `function`, for arguments shaped like `examples`.

    Its parameters and results are the leaves of the function's, in the order of
    `jax.tree.leaves`. So a BCOO matrix is its values and then its indices.
    """
    traced = jax.jit(function, keep_unused=True).trace(*examples)
    lowered = traced.lower(
        lowering_platforms=("cpu",),
        _private_parameters=mlir.LoweringParameters(override_lowering_rules=RULES),
    )
    return convert_to_linalg(lowered.compiler_ir("stablehlo"))
