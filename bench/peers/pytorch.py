"""What several suites need of PyTorch."""

from collections.abc import Callable
from typing import Any

import torch


def to_csr(matrix: Any, index: Any = torch.int32) -> Any:
    pattern = (torch.from_numpy(a).to(index) for a in (matrix.indptr, matrix.indices))
    return torch.sparse_csr_tensor(
        *pattern, torch.from_numpy(matrix.data), matrix.shape
    )


def compiled(function: Callable[..., Any]) -> Any:
    """One whole graph, with static sizes except those marked by `vary`. With
    `fullgraph`, what cannot be compiled is an error and never runs eagerly."""
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


def vary(tensor: Any, dim: int = 0) -> Any:
    """Lets one compiled graph serve every count of nodes, edges or voxels."""
    torch._dynamo.mark_dynamic(tensor, dim)
    return tensor


def step(
    function: Callable[..., Any], arguments: Any, leaves: Any, cotangent: Any
) -> tuple[Any, ...]:
    """The function's result, and then the gradients of `leaves`."""
    y = function(*arguments)
    return y.detach(), *torch.autograd.grad(y, leaves, cotangent)
