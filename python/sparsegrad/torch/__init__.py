"""Compiles PyTorch models. Importing this registers the backend "sparsegrad"."""

from typing import Any

import torch

from .._bridge import (
    graphs,  # noqa: F401 (defines the ops that a stored graph calls)
    private,
)
from ._backend import backend, optimize, read_options
from ._explain import Explanation, Profile, explain, profile
from ._export import export
from ._models import CompiledModule, warn_of_torchscript, watch_first_call

__all__ = [
    "Explanation",
    "Profile",
    "backend",
    "compile",
    "explain",
    "export",
    "profile",
]

# An installed package has an entry point, which PyTorch registers by itself.
if "sparsegrad" not in torch.compiler.list_backends(exclude_tags=None):
    private.dynamo.register_backend(backend, name="sparsegrad")


def compile(
    model: Any,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = True,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """`torch.compile(model, backend="sparsegrad")`, with the settings that graph models
    need: sizes are symbolic from the first call, and may depend on data. A module's
    other public methods are compiled too, when they are called."""
    may_fall_back = read_options(options)
    warn_of_torchscript(model)
    named = {"mode": mode, "options": options}
    compiled = optimize(model, backend, named, fullgraph, dynamic)
    if isinstance(compiled, private.OptimizedModule):
        return CompiledModule(compiled._orig_mod, compiled.dynamo_ctx, may_fall_back)
    return watch_first_call(compiled, may_fall_back)
