"""A residual U-Net. With `import spconv.pytorch as spconv`, it runs on spconv."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import sparsegrad.spconv as spconv
import torch
from torch import nn


def normalized(convolution: Any) -> spconv.SparseSequential:
    channels = convolution.out_channels
    return spconv.SparseSequential(convolution, nn.BatchNorm1d(channels), nn.ReLU())


class Residual(spconv.SparseModule):
    def __init__(self, inputs: int, outputs: int, key: str) -> None:
        super().__init__()
        self.body = spconv.SparseSequential(
            normalized(
                spconv.SubMConv3d(inputs, outputs, 3, bias=False, indice_key=key)
            ),
            spconv.SubMConv3d(outputs, outputs, 3, bias=False, indice_key=key),
            nn.BatchNorm1d(outputs),
        )
        self.shortcut = spconv.SparseSequential()
        if inputs != outputs:
            self.shortcut.add(spconv.SubMConv3d(inputs, outputs, 1, bias=False))

    def forward(self, x: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        y: spconv.SparseConvTensor = self.body(x) + self.shortcut(x)
        return y.replace_feature(y.features.relu())


class UNet(nn.Module):
    """Gives `widths[0]` channels at each site, in the order of the sites."""

    def __init__(self, channels: int, widths: Sequence[int] = (16, 32, 64, 96)) -> None:
        super().__init__()
        self.stem = normalized(
            spconv.SubMConv3d(channels, widths[0], 3, bias=False, indice_key="level0")
        )
        self.encoders = nn.ModuleList(
            Residual(width, width, f"level{k}") for k, width in enumerate(widths)
        )
        self.downs, self.ups, self.decoders = (nn.ModuleList() for _ in range(3))
        for k, (fine, coarse) in enumerate(pairwise(widths)):
            key = f"down{k}"
            down = spconv.SparseConv3d(fine, coarse, 2, 2, bias=False, indice_key=key)
            up = spconv.SparseInverseConv3d(coarse, fine, 2, key, bias=False)
            self.downs.append(normalized(down))
            self.ups.append(normalized(up))
            self.decoders.append(Residual(2 * fine, fine, f"level{k}"))

    def forward(
        self, features: torch.Tensor, sites: torch.Tensor, shape: list[int], batch: int
    ) -> Any:
        x = self.stem(spconv.SparseConvTensor(features, sites, shape, batch))
        skips = []
        for k, down in enumerate(self.downs):
            skips.append(self.encoders[k](x))
            x = down(skips[k])
        x = self.encoders[-1](x)
        for k in reversed(range(len(skips))):
            x = self.ups[k](x)
            x = x.replace_feature(torch.cat([x.features, skips[k].features], 1))
            x = self.decoders[k](x)
        return x.features
