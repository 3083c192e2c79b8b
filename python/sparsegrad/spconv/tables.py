"""Layers that give or take a list of tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from .core import SparseConvTensor
from .functional import sparse_add
from .modules import SparseModule


class _Table(SparseModule):
    def input_spatial_size(self, out_size: Any) -> Any:
        return out_size


class ConcatTable(_Table):
    """Applies each of its modules to one input, and lists the results."""

    def add(self, module: nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values()]  # type: ignore[misc, unused-ignore]


class JoinTable(_Table):
    """Concatenates the channels of tensors with the same sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        first = input[0]
        return first.replace_feature(torch.cat([first._align(x) for x in input], 1))


class AddTable(_Table):
    """Adds tensors with the same sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        total = input[0]
        for x in input[1:]:
            total = total + x
        return total


class AddTableMisaligned(_Table):
    """Adds tensors with any sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)
