"""The sparse backbone of the SECOND detector, from voxels to a bird's-eye map."""

from typing import Any

import sparsegrad.spconv as spconv
import torch
from torch import nn


def block(convolution: Any) -> spconv.SparseSequential:
    norm = nn.BatchNorm1d(convolution.out_channels, eps=1e-3, momentum=0.01)
    return spconv.SparseSequential(convolution, norm, nn.ReLU())


def keep(inputs: int, outputs: int, level: int) -> spconv.SparseSequential:
    key = f"level{level}"
    return block(
        spconv.SubMConv3d(inputs, outputs, 3, padding=1, bias=False, indice_key=key)
    )


def shrink(
    inputs: int, outputs: int, size: Any, stride: Any, padding: Any
) -> spconv.SparseSequential:
    return block(
        spconv.SparseConv3d(inputs, outputs, size, stride, padding, bias=False)
    )


class Backbone(nn.Module):
    def __init__(self, channels: int, width: int = 16) -> None:
        super().__init__()
        self.layers = spconv.SparseSequential(
            keep(channels, width, 0),
            keep(width, width, 0),
            shrink(width, 2 * width, 3, 2, 1),
            keep(2 * width, 2 * width, 1),
            keep(2 * width, 2 * width, 1),
            shrink(2 * width, 4 * width, 3, 2, 1),
            keep(4 * width, 4 * width, 2),
            keep(4 * width, 4 * width, 2),
            shrink(4 * width, 4 * width, 3, 2, (0, 1, 1)),
            keep(4 * width, 4 * width, 3),
            keep(4 * width, 4 * width, 3),
            shrink(4 * width, 8 * width, (3, 1, 1), (2, 1, 1), 0),
        )

    def forward(
        self, features: torch.Tensor, sites: torch.Tensor, shape: list[int], batch: int
    ) -> Any:
        x = self.layers(spconv.SparseConvTensor(features, sites, shape, batch))
        return x.dense().flatten(1, 2)
