"""Sparse convolutions."""

import math
from typing import Any

import torch
from torch import nn

from .._arrays import get_autocast_dtype, is_dynamo_tracing
from ._layers import WindowLayer
from ._window import Sizes, Window, expand
from .core import ConvAlgo, SparseConvTensor


class SparseConvolution(WindowLayer):
    """The base of all convolutions. `weight` is [out, window..., in / groups].

    `algo`, `fp32_accum` and `large_kernel_fast_algo` tune spconv, and change nothing.
    """

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Sizes = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        *,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        counts = record_voxel_count and not (subm or inverse)
        super().__init__(
            ndim, kernel_size, stride, padding, dilation, indice_key, algo, counts, name
        )
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"cannot split {in_channels} input and {out_channels} output channels "
                f"into {groups} groups"
            )
        if subm and any(size % 2 == 0 for size in self.kernel_size):
            raise ValueError(
                f"a submanifold kernel must be odd, but is {self.kernel_size}"
            )
        self.in_channels, self.out_channels = int(in_channels), int(out_channels)
        self.groups = int(groups)
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.output_padding = expand("output_padding", output_padding, ndim, 0)
        self.fp32_accum = fp32_accum

        def create(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        self.weight = create(out_channels, *self.kernel_size, in_channels // groups)
        self.register_parameter("bias", create(out_channels) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As for PyTorch's convolutions. One seed gives spconv's numbers."""
        bound = 1 / math.sqrt(max(math.prod(self.weight.shape[1:]), 1))
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}, "
            f"groups={self.groups}, bias={self.bias is not None}"
        )

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        self._check_input(input)
        features, weight = input.features, self.weight
        if features.shape[1] != self.in_channels:
            raise ValueError(
                f"{self._describe()} takes {self.in_channels} channels, but got "
                f"{features.shape[1]}"
            )
        if features.dtype != weight.dtype and not get_autocast_dtype(features):
            raise TypeError(
                f"{self._describe()} has weights of {weight.dtype}, but got features of "
                f"{features.dtype}"
            )
        if self.inverse:
            window, output = self._recall(input)
        else:
            window = self._get_window()
            output = self._find_outputs(input, window)

        if window.is_pointwise() and self.groups == 1:
            # spconv reads such a weight's memory as [in, out], whatever its shape says.
            matrix = weight.reshape(self.in_channels, self.out_channels)
            features = nn.functional.linear(features, matrix.T, self.bias)
        else:
            action = "invert" if self.inverse else "convolve"
            features = self._run(action, window, input, output, weight, self.bias)
        output = output.replace_feature(features)
        return output if add_input is None else output + add_input

    def _recall(self, x: SparseConvTensor) -> tuple[Window, SparseConvTensor]:
        """The window of the layer to invert, and a tensor with that layer's input sites."""
        data = x.find_indice_pair(self.indice_key)
        if data is None or data.is_subm:
            keys = [key for key, data in x.indice_dict.items() if not data.is_subm]
            raise ValueError(
                f"{self._describe()} needs an earlier convolution or pool with that key "
                f"that is not submanifold, but the input has only the keys {keys}"
            )
        if data.ksize != self.kernel_size:
            raise ValueError(
                f"{self._describe()} has the kernel size {self.kernel_size}, but the "
                f"layer that it inverts has {data.ksize}"
            )
        y = x.shadow_copy()
        if not data.window.is_pointwise():
            y.indices, y.spatial_shape = data.indices, data.spatial_shape
            if not is_dynamo_tracing():
                y._sites = data._sites
        return data.window, y


class _SubMConv(SparseConvolution):
    """Keeps the input's sites and their order. The window is centred on each, whatever
    `stride` and `padding` say."""

    _NDIM: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self._NDIM,
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            subm=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class _SparseConv(SparseConvolution):
    """Has an output site wherever the window holds an input site."""

    _NDIM: int
    _TRANSPOSED = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self._NDIM,
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            transposed=self._TRANSPOSED,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class _SparseConvTranspose(_SparseConv):
    """Spreads each input site over a window of output sites."""

    _TRANSPOSED = True


class _SparseInverseConv(SparseConvolution):
    """Goes back to the sites, in their order, that the layer with `indice_key` took."""

    _NDIM: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        indice_key: str,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        *,
        groups: int = 1,
    ) -> None:
        super().__init__(
            *(self._NDIM, in_channels, out_channels, kernel_size),
            groups=groups,
            bias=bias,
            inverse=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class SubMConv1d(_SubMConv):
    _NDIM = 1


class SubMConv2d(_SubMConv):
    _NDIM = 2


class SubMConv3d(_SubMConv):
    _NDIM = 3


class SubMConv4d(_SubMConv):
    _NDIM = 4


class SparseConv1d(_SparseConv):
    _NDIM = 1


class SparseConv2d(_SparseConv):
    _NDIM = 2


class SparseConv3d(_SparseConv):
    _NDIM = 3


class SparseConv4d(_SparseConv):
    _NDIM = 4


class SparseConvTranspose1d(_SparseConvTranspose):
    _NDIM = 1


class SparseConvTranspose2d(_SparseConvTranspose):
    _NDIM = 2


class SparseConvTranspose3d(_SparseConvTranspose):
    _NDIM = 3


class SparseConvTranspose4d(_SparseConvTranspose):
    _NDIM = 4


class SparseInverseConv1d(_SparseInverseConv):
    _NDIM = 1


class SparseInverseConv2d(_SparseInverseConv):
    _NDIM = 2


class SparseInverseConv3d(_SparseInverseConv):
    _NDIM = 3


class SparseInverseConv4d(_SparseInverseConv):
    _NDIM = 4
