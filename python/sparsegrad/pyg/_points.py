"""PyG's searches among points. It passes examples as offsets in 2.8, and in 2.7 as
batch vectors. Results do not depend on `num_workers` or `batch_size`."""

import torch
from torch import Tensor

from .. import _neighbors
from .._bridge import private
from ._packages import PYG_LIB, TORCH_CLUSTER


def _expand(offsets: Tensor | None, points: Tensor) -> Tensor | None:
    """The batch vector of `offsets`."""
    if offsets is None:
        return None
    counts = offsets.diff()
    private.assert_async(
        (counts >= 0).all() & (counts.sum() == points.size(0)),
        "the offsets of the examples do not divide the points: is the batch vector sorted?",
    )
    return torch.repeat_interleave(counts, output_size=points.size(0))


def _orient(edges: Tensor, flow: str) -> Tensor:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"unknown flow {flow!r}")
    return edges.flip(0) if flow == "source_to_target" else edges


def _pair(
    x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """Beside a batch vector, points that have none are the first example."""
    if batch_x is None and batch_y is not None:
        return batch_y.new_zeros(x.size(0)), batch_y
    if batch_y is None and batch_x is not None:
        return batch_x, batch_x.new_zeros(y.size(0))
    return batch_x, batch_y


@TORCH_CLUSTER.function()
def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """`sparsegrad.knn`. PyG looks here for the word batch_size."""
    if cosine:
        x, y = (torch.nn.functional.normalize(z.detach(), dim=-1) for z in (x, y))
    edges: Tensor = _neighbors.knn(x, y, k, *_pair(x, y, batch_x, batch_y))
    return edges


@TORCH_CLUSTER.function()
def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    edges = knn(x, x, k if loop else k + 1, batch, batch, cosine)
    return _orient(edges if loop else edges[:, edges[0] != edges[1]], flow)


@TORCH_CLUSTER.function()
def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    batch_x, batch_y = _pair(x, y, batch_x, batch_y)
    edges: Tensor = _neighbors.radius(
        x, y, r, batch_x, batch_y, max_num_neighbors, loop=not ignore_same_index
    )
    return edges


@TORCH_CLUSTER.function()
def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    edges = radius(x, x, r, batch, batch, max_num_neighbors, ignore_same_index=not loop)
    return _orient(edges, flow)


@TORCH_CLUSTER.function()
def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """For each row of `x`, the nearest of `y`."""
    edges = knn(y, x, 1, batch_y, batch_x)
    private.check(edges.size(1) == x.size(0), lambda: "an example has no row of y")
    return edges[1]


@TORCH_CLUSTER.function()
def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | list[int] | None = None,
) -> Tensor:
    if ptr is not None:
        batch = _expand(torch.as_tensor(ptr, device=src.device), src)
    points = src.flatten(1) if src.ndim > 2 else src
    samples: Tensor = _neighbors.farthest_points(
        points, 0.5 if ratio is None else ratio, batch, random_start
    )
    return samples


@TORCH_CLUSTER.function()
@PYG_LIB.function("ops")
@PYG_LIB.operator(
    "grid_cluster(Tensor pos, Tensor size, Tensor? start=None, Tensor? end=None) -> Tensor"
)
def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """The number of each point's voxel, in which the first axis counts fastest."""
    pos = pos.detach().flatten(1) if pos.ndim > 1 else pos.detach()[:, None]
    if pos.size(0) == 0:
        return pos.new_zeros(0, dtype=torch.long)
    start = pos.amin(0) if start is None else start
    end = pos.amax(0) if end is None else end
    cells, counts = (pos - start) / size, ((end - start) / size).floor() + 1
    private.assert_async(
        cells.isfinite().all() & (size > 0).all(),
        "a voxel grid needs finite coordinates and positive sizes",
    )
    private.assert_async(
        counts.double().log2().sum() < 63, "a voxel grid has at most 2^63 voxels"
    )
    numbers, lengths = cells[:, -1].long(), counts.long()
    for axis in reversed(range(pos.size(1) - 1)):
        numbers = numbers * lengths[axis] + cells[:, axis].long()
    return numbers


@PYG_LIB.function("ops", name="knn")
@PYG_LIB.operator(
    "knn(Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None, int k=1, "
    "bool cosine=False, int num_workers=1) -> Tensor"
)
def _knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    return knn(x, y, k, _expand(ptr_x, x), _expand(ptr_y, y), cosine)


@PYG_LIB.function("ops", name="radius")
@PYG_LIB.operator(
    "radius(Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None, float r=1.0, "
    "int max_num_neighbors=32, int num_workers=1, bool ignore_same_index=False) -> Tensor"
)
def _radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    r: float = 1.0,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    batch_x, batch_y = _expand(ptr_x, x), _expand(ptr_y, y)
    return radius(
        x,
        y,
        r,
        batch_x,
        batch_y,
        max_num_neighbors,
        ignore_same_index=ignore_same_index,
    )


@PYG_LIB.function("ops", name="nearest")
@PYG_LIB.operator(
    "nearest(Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None) -> Tensor"
)
def _nearest(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None
) -> Tensor:
    return nearest(x, y, _expand(ptr_x, x), _expand(ptr_y, y))


@PYG_LIB.function("ops", name="fps")
@PYG_LIB.operator(
    "fps(Tensor src, Tensor ptr, float ratio=0.5, bool random_start=True) -> Tensor"
)
def _fps(
    src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True
) -> Tensor:
    return fps(src, None, ratio, random_start, ptr=ptr)
