"""From points to voxels, and back."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch


class PointToVoxel:
    """Sorts points into the voxels of a grid.

    `vsize_xyz` is a voxel's size, and `coors_range_xyz` the grid's lowest corner and
    then its highest. The attributes and the results list the axes in reverse: z, y, x.
    """

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: Any = "cpu",
    ) -> None:
        self.ndim = len(vsize_xyz)
        if len(coors_range_xyz) != 2 * self.ndim or num_point_features < self.ndim:
            raise ValueError(
                f"{self.ndim} voxel sizes need {2 * self.ndim} bounds and at least "
                f"{self.ndim} features, but got {len(coors_range_xyz)} and "
                f"{num_point_features}"
            )
        self.device = torch.device(device)
        self.num_point_features = num_point_features
        self.max_num_voxels = max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel
        # In f32, as spconv has them: that decides a point on a voxel's face.
        size = torch.tensor([*map(float, vsize_xyz)], dtype=torch.float32).flip(0)
        bounds = torch.tensor([*map(float, coors_range_xyz)], dtype=torch.float32)
        bounds = bounds.view(2, self.ndim).flip(1)
        counts = ((bounds[1] - bounds[0]) / size + 0.5).floor()
        if not ((size > 0) & (counts >= 1) & (counts < 2**31)).all() or (
            counts.double().prod() >= 2**63
        ):
            raise ValueError(
                f"voxels of size {list(vsize_xyz)} make no usable grid of the range "
                f"{list(coors_range_xyz)}"
            )
        self.vsize: list[float] = size.tolist()
        self.coors_range: list[float] = bounds.flatten().tolist()
        self.grid_size: list[int] = counts.long().tolist()
        self.grid_stride = [
            math.prod(self.grid_size[d + 1 :]) for d in range(self.ndim)
        ]

    def __call__(
        self, pc: torch.Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[torch.Tensor, ...]:
        """`generate_voxel_with_id` without its last result."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: torch.Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[torch.Tensor, ...]:
        """From points [P, features], gives each voxel's points, its coordinates and its
        number of points, and each point's voxel or -1.

        Voxels come in the order of their first points, and what exceeds either limit is
        dropped. Unused places hold zeros, or with `empty_mean` the voxel's mean.
        """
        if pc.ndim != 2 or pc.shape[1] != self.num_point_features:
            raise ValueError(
                f"points must be [n, {self.num_point_features}], but are {list(pc.shape)}"
            )
        if not pc.is_floating_point():
            raise TypeError(f"points must be floating-point, but are {pc.dtype}")
        pc = pc.detach()
        points, cells = self._locate(pc)
        keys, order = (
            (cells * cells.new_tensor(self.grid_stride)).sum(1).sort(stable=True)
        )
        points = points[order]

        # A voxel's points are now adjacent, and in their own order.
        _, runs, lengths = keys.unique_consecutive(
            return_inverse=True, return_counts=True
        )
        starts = lengths.cumsum(0) - lengths
        chosen = points[starts].argsort()[: self.max_num_voxels]
        numbers = torch.full_like(starts, -1)
        numbers[chosen] = torch.arange(len(chosen), device=pc.device)
        owners = numbers[runs]
        places = torch.arange(len(points), device=pc.device) - starts[runs]

        limit = self.max_num_points_per_voxel
        (kept,) = torch.where((owners >= 0) & (places < limit))
        voxels = pc.new_zeros((len(chosen), limit, pc.shape[1]))
        voxels[owners[kept], places[kept]] = pc[points[kept]]
        counts = lengths[chosen].clamp(max=limit)
        if empty_mean:
            is_used = torch.arange(limit, device=pc.device) < counts[:, None]
            means = voxels.sum(1, keepdim=True) / counts[:, None, None]
            voxels = voxels.where(is_used[..., None], means)
        ids = points.new_full((len(pc),), -1).index_copy_(0, points, owners)
        return voxels, cells[order[starts[chosen]]].int(), counts.int(), ids

    def _locate(self, pc: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The points that lie in the grid, and their cells."""
        zyx = pc[:, : self.ndim].flip(1)
        zyx = zyx.to(torch.promote_types(pc.dtype, torch.float32))
        origin = zyx.new_tensor(self.coors_range[: self.ndim])
        cells = ((zyx - origin) / zyx.new_tensor(self.vsize)).floor()
        sizes = torch.tensor(self.grid_size, device=pc.device)
        (points,) = torch.where(((cells >= 0) & (cells < sizes)).all(1))
        return points, cells[points].long()


class _Result(torch.Tensor):
    """Has both methods by which callers read the tensors of spconv's `cumm`."""

    def numpy_view(self) -> Any:
        return self.numpy()


class _Point2VoxelCPU:
    """`PointToVoxel` for data loaders. It takes arrays of NumPy, PyTorch or `cumm`."""

    _NDIM: int

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        if len(vsize_xyz) != self._NDIM:
            raise ValueError(
                f"{type(self).__name__} takes {self._NDIM} voxel sizes, but got "
                f"{len(vsize_xyz)}"
            )
        self._grid = PointToVoxel(
            *(vsize_xyz, coors_range_xyz, num_point_features),
            *(max_num_voxels, max_num_points_per_voxel),
        )
        self.grid_size = self._grid.grid_size

    def point_to_voxel(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[torch.Tensor, ...]:
        """Each voxel's points, its coordinates and its number of points."""
        return self._run(points, empty_mean=False)

    def point_to_voxel_empty_mean(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[torch.Tensor, ...]:
        return self._run(points, empty_mean=True)

    def _run(self, points: Any, empty_mean: bool) -> tuple[torch.Tensor, ...]:
        if not isinstance(points, torch.Tensor):
            array = points.numpy_view() if hasattr(points, "numpy_view") else points
            points = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        results = self._grid(points, empty_mean=empty_mean)
        return tuple(each.as_subclass(_Result) for each in results)


class Point2VoxelCPU1d(_Point2VoxelCPU):
    _NDIM = 1


class Point2VoxelCPU2d(_Point2VoxelCPU):
    _NDIM = 2


class Point2VoxelCPU3d(_Point2VoxelCPU):
    _NDIM = 3


class Point2VoxelCPU4d(_Point2VoxelCPU):
    _NDIM = 4


def gather_features_by_pc_voxel_id(
    seg_res_features: torch.Tensor, pc_voxel_id: torch.Tensor, invalid_value: float = 0
) -> torch.Tensor:
    """Gives each point its voxel's row, or `invalid_value` if its voxel is -1."""
    rows = seg_res_features
    invalid = rows.new_full((1, *rows.shape[1:]), invalid_value)
    return torch.cat([invalid, rows]).index_select(0, pc_voxel_id.to(rows.device) + 1)
