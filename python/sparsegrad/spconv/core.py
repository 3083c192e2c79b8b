"""The sparse tensor that layers take and give."""

import enum
import math
from collections.abc import Sequence
from typing import Any

import torch

from .._arrays import is_dynamo_tracing
from .._bridge import private
from .._bridge.modes import find_tracer
from ._sites import Sites
from ._window import Window


class ConvAlgo(enum.Enum):
    """spconv's choice of kernel. Layers accept one, and it changes nothing."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


def is_traced(tensor: torch.Tensor) -> bool:
    return is_dynamo_tracing() or find_tracer([tensor]) is not None


class _HoldsSites:
    """Keeps rulebooks alive. A copy or another process works them out again."""

    _sites: Sites | None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_sites": None}


class IndiceData(_HoldsSites):
    """What a layer leaves under its `indice_key`, for an inverse convolution."""

    def __init__(
        self, x: "SparseConvTensor", y: "SparseConvTensor", window: Window
    ) -> None:
        self.indices, self.spatial_shape = x.indices, x.spatial_shape
        self.out_indices, self.out_spatial_shape = y.indices, y.spatial_shape
        self.window = window
        self.ksize, self.stride = list(window.size), list(window.stride)
        self.padding, self.dilation = list(window.padding), list(window.dilation)
        self.is_subm = window.kind == "submanifold"
        self._grid, self._sites = x._grid, x._sites

    @property
    def indice_pairs(self) -> torch.Tensor:
        """[2, taps, input sites]: each tap's input and output rows, and then -1."""
        if len(self.ksize) == 4:
            raise NotImplementedError("a 4-D layer does not list its pairs")
        self._sites = Sites.find(self.indices, self._grid, self._sites)
        return self._sites.list_pairs(self.window)

    @property
    def indice_pair_num(self) -> torch.Tensor:
        return (self.indice_pairs[0] >= 0).sum(1, dtype=torch.int32)


class SparseConvTensor(_HoldsSites):
    """`features` [n, C] at the sites `indices` [n, 1 + dimensions], in any order.

    A site is its sample's number and then its coordinates. A site may repeat. The sites
    are checked when a layer first reads them. The arguments from `benchmark` on change nothing.
    """

    def __init__(
        self,
        features: torch.Tensor,
        indices: torch.Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: torch.Tensor | None = None,
        voxel_num: torch.Tensor | None = None,
        indice_dict: dict[Any, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        self._features = features
        self.indices = indices
        self.spatial_shape = [_as_size(size) for size in spatial_shape]
        self.batch_size = _as_size(batch_size)
        self.grid = grid
        self.voxel_num = voxel_num
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.benchmark = benchmark
        self.force_algo = force_algo
        self._sites = None

    @classmethod
    def from_dense(cls, x: torch.Tensor) -> "SparseConvTensor":
        """The sites of [N, spatial..., C] at which any channel is not zero."""
        indices = (x != 0).any(-1).nonzero()
        return cls(x[indices.unbind(1)], indices.int(), x.shape[1:-1], x.shape[0])

    @property
    def features(self) -> torch.Tensor:
        return self._features

    @features.setter
    def features(self, _: torch.Tensor) -> None:
        raise ValueError(
            "features cannot be set; write x = x.replace_feature(features)"
        )

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def replace_feature(self, feature: torch.Tensor) -> "SparseConvTensor":
        """A tensor with the same sites and keys."""
        other = SparseConvTensor(
            feature,
            self.indices,
            self.spatial_shape,
            self.batch_size,
            self.grid,
            self.voxel_num,
            self.indice_dict,
            self.benchmark,
            force_algo=self.force_algo,
        )
        if not is_dynamo_tracing():
            other._sites = self._sites
        return other

    def shadow_copy(self) -> "SparseConvTensor":
        return self.replace_feature(self.features)

    def select_by_index(self, valid_indices: torch.Tensor) -> "SparseConvTensor":
        """The given rows, without any keys."""
        features, indices = self.features[valid_indices], self.indices[valid_indices]
        return SparseConvTensor(features, indices, self.spatial_shape, self.batch_size)

    def minus(self) -> "SparseConvTensor":
        return self.replace_feature(-self.features)

    def find_indice_pair(self, key: Any) -> IndiceData | None:
        return self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> torch.Tensor:
        """[N, C, spatial...] or [N, spatial..., C], with zeros where no site is. Of a
        repeated site, the last row stays."""
        self._check_sites()
        samples, cells = self.indices[:, 0].long(), self._number_cells()
        features, batch, size = self.features, self.batch_size, self.spatial_size
        channels = features.shape[1]
        # Assignment would leave the winner to chance, and give the losers a gradient.
        may_repeat = is_traced(features) or self._get_sites().may_repeat
        if may_repeat:
            is_hidden = _is_listed_again(samples * size + cells, batch * size)
            features = features.masked_fill(is_hidden[:, None], 0)
        if channels_first and is_traced(features):
            # Compiled code has no strides, so it would transpose the whole grid.
            planes = torch.arange(channels, device=cells.device)[:, None] * size
            places = planes + (samples * (channels * size) + cells)
            result = features.new_zeros(batch * channels * size)
            result = result.index_add(0, places.flatten(), features.T.flatten())
            return result.view(batch, channels, *self.spatial_shape)
        if channels_first:
            result = features.new_zeros((batch, channels, size))
            result.mT.index_put_((samples, cells), features, may_repeat)
            return result.view(batch, channels, *self.spatial_shape)
        result = features.new_zeros((batch, size, channels))
        result.index_put_((samples, cells), features, may_repeat)
        return result.view(batch, *self.spatial_shape, channels)

    def __add__(self, other: "SparseConvTensor | torch.Tensor") -> "SparseConvTensor":
        return self.replace_feature(self.features + self._align(other))

    def __radd__(self, other: torch.Tensor) -> "SparseConvTensor":
        return self.__add__(other)

    def __iadd__(self, other: "SparseConvTensor | torch.Tensor") -> "SparseConvTensor":
        self._features += self._align(other)
        return self

    def __dir__(self) -> list[str]:
        """Detection frameworks ask this for spconv's version. Dynamo can trace it."""
        return list(_MEMBERS if is_dynamo_tracing() else super().__dir__())

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"

    def _align(self, other: "SparseConvTensor | torch.Tensor") -> torch.Tensor:
        """The rows of `other`, which must belong to these sites."""
        if not isinstance(other, SparseConvTensor):
            return other
        message = (
            "the tensors must list the same sites in the same order; "
            "functional.sparse_add adds any two"
        )
        if other.indices is self.indices:
            pass
        elif is_traced(self.features):
            private.check(self.indices.shape[0] == other.indices.shape[0])
            private.assert_async((self.indices == other.indices).all(), message)
        elif not self.indices.equal(other.indices):
            raise ValueError(message)
        return other.features

    @property
    def _grid(self) -> list[int]:
        return [_as_size(size) for size in (self.batch_size, *self.spatial_shape)]

    def _check(self) -> None:
        """At each use, since all attributes but the features can be assigned."""
        features, indices = self.features, self.indices
        if indices.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"indices must be int32 or int64, but are {indices.dtype}")
        if indices.ndim != 2 or indices.shape[1] != 1 + len(self.spatial_shape):
            raise ValueError(
                f"indices must be [sites, {1 + len(self.spatial_shape)}] for the spatial "
                f"shape {self.spatial_shape}, but are {list(indices.shape)}"
            )
        # A tracer may not know the numbers of rows. Compiled code compares them.
        if features.ndim != 2 or (
            not is_traced(features) and features.shape[0] != indices.shape[0]
        ):
            raise ValueError(
                f"features must be [{indices.shape[0]}, channels], with a row for each "
                f"site, but are {list(features.shape)}"
            )
        if features.device != indices.device:
            raise ValueError(
                f"features are on {features.device}, but indices on {indices.device}"
            )

    def _find_sites(self) -> Sites:
        self._sites = Sites.find(self.indices, self._grid, self._sites)
        return self._sites

    def _get_sites(self) -> Sites:
        """Those that were last found, without comparing them again."""
        return self._sites or self._find_sites()

    def _check_sites(self) -> None:
        self._check()
        if not is_traced(self.features):
            self._find_sites()

    def _number_cells(self) -> torch.Tensor:
        """Each site's row-major position within its sample."""
        cells = self.indices[:, 1].long()
        for dim, size in enumerate(self.spatial_shape[1:], 2):
            cells = cells * size + self.indices[:, dim]
        return cells


def _is_listed_again(keys: torch.Tensor, bound: int) -> torch.Tensor:
    """Whether each key, which is below `bound`, occurs later too."""
    places = torch.arange(keys.shape[0], dtype=torch.float64, device=keys.device)
    return (
        places < places.new_zeros(bound).scatter_reduce(0, keys, places, "amax")[keys]
    )


def _as_size(size: Any) -> int:
    """Leaves a tracer's symbol as it is."""
    return size if isinstance(size, (int, torch.SymInt)) else int(size)  # type: ignore[return-value, unused-ignore]


_NOTHING = torch.empty(0, device="cpu")
_MEMBERS = tuple(object.__dir__(SparseConvTensor(_NOTHING, _NOTHING, [], 0)))
