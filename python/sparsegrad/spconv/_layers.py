"""What convolutions and pools share: their sites, their keys and their precision."""

from typing import Any

import torch

from .._arrays import get_autocast_dtype
from .._bridge import private
from . import _grids, _grids_4d
from ._window import Sizes, Window, expand
from .core import ConvAlgo, IndiceData, SparseConvTensor, is_traced
from .modules import SparseModule


class WindowLayer(SparseModule):
    """A layer whose output sites each read a window of input sites."""

    max_num_voxels_during_training: torch.Tensor

    def __init__(
        self,
        ndim: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        indice_key: str | None,
        algo: ConvAlgo | None,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        super().__init__(name)
        if ndim not in (1, 2, 3, 4):
            raise ValueError(f"a layer has 1 to 4 dimensions, but got {ndim}")
        self.ndim = ndim
        self.kernel_size = expand("kernel_size", kernel_size, ndim, 1)
        self.stride = expand("stride", stride, ndim, 1)
        self.padding = expand("padding", padding, ndim, 0)
        self.dilation = expand("dilation", dilation, ndim, 1)
        self.output_padding = [0] * ndim
        self.groups = 1
        self.subm = self.transposed = self.inverse = False
        self.indice_key = indice_key
        self.algo = algo
        self.record_voxel_count = record_voxel_count
        if record_voxel_count:
            count = torch.zeros(1, dtype=torch.int32)
            self.register_buffer("max_num_voxels_during_training", count)

    def get_max_num_voxels(self) -> torch.Tensor | None:
        return self.max_num_voxels_during_training if self.record_voxel_count else None

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        # As in spconv, a checkpoint may be from before the count was asked for.
        for name, count in self._buffers.items():
            if name == "max_num_voxels_during_training":
                state.setdefault(prefix + name, count)
        super()._load_from_state_dict(state, prefix, *rest)

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _describe(self) -> str:
        key = "" if self.indice_key is None else f" with the key {self.indice_key!r}"
        return f"{type(self).__name__}{key}"

    def _get_grids(self) -> Any:
        return _grids_4d if self.ndim == 4 else _grids

    def _get_window(self) -> Window:
        size, dilation = tuple(self.kernel_size), tuple(self.dilation)
        if self.subm:
            zeros = (0,) * self.ndim
            return Window("submanifold", size, (1,) * self.ndim, zeros, dilation, zeros)
        return Window(
            "generative" if self.transposed else "regular",
            size,
            tuple(self.stride),
            tuple(self.padding),
            dilation,
            tuple(self.output_padding),
        )

    def _check_input(self, x: SparseConvTensor) -> None:
        if not isinstance(x, SparseConvTensor):
            raise TypeError(
                f"{self._describe()} takes a SparseConvTensor, but got {type(x).__name__}"
            )
        if len(x.spatial_shape) != self.ndim:
            raise ValueError(
                f"{self._describe()} takes {self.ndim} spatial dimensions, but got the "
                f"shape {x.spatial_shape}"
            )
        if not x.features.is_floating_point():
            raise TypeError(
                f"{self._describe()} takes floating-point features, but got "
                f"{x.features.dtype}"
            )
        x._check_sites()

    def _find_outputs(self, x: SparseConvTensor, window: Window) -> SparseConvTensor:
        """The result but for its features."""
        y = x.shadow_copy()
        if window.kind != "submanifold" and not window.is_pointwise():
            y.spatial_shape = window.get_output_shape(x.spatial_shape)
            # Compiled code checks a shape that a tracer does not know.
            holds = private.is_known if is_traced(x.features) else bool
            if any(holds(size < 1) for size in y.spatial_shape):
                raise ValueError(
                    f"{self._describe()} would take the spatial shape {x.spatial_shape} "
                    f"to {y.spatial_shape}"
                )
            self._get_grids().set_outputs(x, y, window)
            if self.record_voxel_count:
                self.max_num_voxels_during_training.clamp_(min=y.indices.shape[0])
        # A submanifold layer needs no key, so it never takes another layer's.
        key = self.indice_key
        if key is not None and not (self.subm and key in x.indice_dict):
            y.indice_dict = {**x.indice_dict, key: IndiceData(x, y, window)}
        return y

    def _run(
        self,
        action: str,
        window: Window,
        x: SparseConvTensor,
        y: SparseConvTensor,
        weight: torch.Tensor | None = None,
        bias: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """The features of `y`. A convolution follows autocast."""
        given = x.features.dtype
        lowered = None if weight is None else get_autocast_dtype(x.features)
        dtype = lowered or (given if given.is_floating_point else torch.float32)
        features = x.features.to(dtype)
        if weight is not None:
            weight = weight.to(dtype)
            if window.is_pointwise():
                # Each row reads itself alone, even if its site is repeated.
                action, window = "convolve", window._replace(kind="submanifold")
        if bias is not None:
            bias = bias.to(dtype)
        result = self._get_grids().run(
            action, window, self.groups, x, y, features, weight, bias, self._describe()
        )
        return result if lowered else result.to(given)
