"""Pooling over the sites of a window or of a sample."""

import torch

from ._layers import WindowLayer
from ._window import Sizes
from .core import ConvAlgo, SparseConvTensor
from .modules import SparseModule


class _Pool(WindowLayer):
    _KIND: str

    def __init__(
        self,
        ndim: int,
        kernel_size: Sizes = 3,
        stride: Sizes | None = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        indice_key: str | None = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        if subm:
            raise NotImplementedError("there are no submanifold pools")
        if ndim == 4 and self._KIND == "mean":
            raise NotImplementedError("there is no 4-D average pool")
        stride = kernel_size if stride is None else stride
        super().__init__(
            *(ndim, kernel_size, stride, padding, dilation),
            *(indice_key, algo, record_voxel_count, name),
        )

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._check_input(input)
        window = self._get_window()
        output = self._find_outputs(input, window)
        return output.replace_feature(self._run(self._KIND, window, input, output))


class _PoolOfRank(_Pool):
    _NDIM: int

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            *(self._NDIM, kernel_size, stride, padding, dilation),
            *(indice_key, False, algo, record_voxel_count, name),
        )


class SparseMaxPool(_Pool):
    """The largest feature among each window's sites."""

    _KIND = "max"


class SparseAvgPool(_Pool):
    """The mean over each window's sites."""

    _KIND = "mean"


class _GlobalPool(SparseModule):
    """Gives a dense [N, C], with zeros for a sample that has no site."""

    _KIND: str

    def forward(self, input: SparseConvTensor) -> torch.Tensor:
        input._check_sites()
        # A sum of many rows needs more than half precision.
        given = input.features.dtype
        features = input.features.to(torch.promote_types(given, torch.float32))
        samples = input.indices[:, :1].long().expand_as(features)
        # The gradient of a maximum is shared with a base of the same value.
        base = features.new_full((input.batch_size, features.shape[1]), -torch.inf)
        pooled = base.scatter_reduce(
            0, samples, features, self._KIND, include_self=False
        )
        is_used = samples.new_zeros(input.batch_size, dtype=torch.bool)
        is_used = is_used.index_fill(0, input.indices[:, 0].long(), True)
        return pooled.where(is_used[:, None], 0).to(given)


class SparseGlobalMaxPool(_GlobalPool):
    _KIND = "amax"


class SparseGlobalAvgPool(_GlobalPool):
    _KIND = "mean"


class SparseMaxPool1d(_PoolOfRank, SparseMaxPool):
    _NDIM = 1


class SparseMaxPool2d(_PoolOfRank, SparseMaxPool):
    _NDIM = 2


class SparseMaxPool3d(_PoolOfRank, SparseMaxPool):
    _NDIM = 3


class SparseMaxPool4d(_PoolOfRank, SparseMaxPool):
    _NDIM = 4


class SparseAvgPool1d(_PoolOfRank, SparseAvgPool):
    _NDIM = 1


class SparseAvgPool2d(_PoolOfRank, SparseAvgPool):
    _NDIM = 2


class SparseAvgPool3d(_PoolOfRank, SparseAvgPool):
    _NDIM = 3
