"""`torch.einsum` for symbolic sizes."""

from itertools import chain
from typing import Any

import torch
from torch.backends import opt_einsum

from .._bridge import private


def einsum(equation: str, *operands: Any) -> torch.Tensor:
    """Where the package opt_einsum is installed, as it is with e3nn, PyTorch has it
    order the products. That would make constants of their sizes, and so trace again for
    each number of edges. Here it orders them for the sizes of the first call."""
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    if len(operands) < 3 or not (opt_einsum.enabled and opt_einsum.is_available()):
        return torch.einsum(equation, *operands)
    shapes = [tuple(map(private.estimate, x.shape)) for x in operands]
    pairs, _ = opt_einsum.get_opt_einsum().contract_path(
        equation, *shapes, shapes=True, optimize=opt_einsum.strategy
    )
    return torch.ops.aten.einsum(equation, operands, path=list(chain(*pairs)))
