"""Compiles PyTorch models. Importing this registers the backend "sparsegrad"."""

from typing import Any

import torch

from .. import _torch_graphs  # noqa: F401 (defines the ops that a stored graph calls)
from .. import _torch_private as private
from ._backend import backend, optimize
from ._explain import Explanation, Profile, explain, profile
from ._export import export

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
    options: dict[str, Any] | None = None,
) -> Any:
    """`torch.compile(model, backend="sparsegrad")`, with the settings that graph models
    need: sizes are symbolic from the first call, and may depend on data."""
    return optimize(model, backend, {"options": options}, fullgraph, dynamic)
