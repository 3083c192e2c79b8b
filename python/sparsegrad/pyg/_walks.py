"""Random walks, with the signatures of `pyg_lib` and of `torch_cluster`."""

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._arrays import between_graphs, is_torch
from .._bridge.gpu import draw_host_seed
from .._program import get_planning_devices
from ._operands import Array, get_index_type, share_array
from ._packages import PYG_LIB, TORCH_CLUSTER

_SCHEMA = (
    "random_walk(Tensor rowptr, Tensor col, Tensor seed, int walk_length, "
    "float p=1., float q=1.)"
)


@between_graphs
def _walk(
    arrays: list[Array], length: int, p: float, q: float, wants_edges: bool
) -> list[Tensor]:
    """A graph on a GPU is copied: `dropout_path` walks on a model's own edges."""
    device = arrays[0].device if is_torch(arrays[0]) else "cpu"
    rowptr, col, seed = (x.cpu() if is_torch(x) else x for x in arrays)
    results = _native.walk_randomly(
        get_planning_devices(False).open(),
        share_array("rowptr", rowptr),
        share_array("col", col),
        share_array("seed", seed, may_copy=True),
        *(length, p, q, wants_edges, draw_host_seed()),
    )
    dtype = get_index_type(*arrays)
    return [torch.from_numpy(x).to(device, dtype) for x in results if x is not None]


@PYG_LIB.function("sampler")
@PYG_LIB.operator(f"{_SCHEMA} -> Tensor")
def random_walk(
    rowptr: Array,
    col: Array,
    seed: Array,
    walk_length: int,
    p: float = 1.0,
    q: float = 1.0,
) -> Tensor:
    """[seeds, walk_length + 1]: the nodes of a walk from each seed.

    `p` and `q` are node2vec's. A walk stays at a node that has no edge.
    """
    return _walk([rowptr, col, seed], walk_length, p, q, False)[0]


@TORCH_CLUSTER.operator(f"{_SCHEMA} -> (Tensor, Tensor)")
def _walk_with_edges(
    rowptr: Tensor,
    col: Tensor,
    seed: Tensor,
    walk_length: int,
    p: float = 1.0,
    q: float = 1.0,
) -> tuple[Tensor, ...]:
    return tuple(_walk([rowptr, col, seed], walk_length, p, q, True))


@TORCH_CLUSTER.function(name="random_walk")
def _walk_on_edge_list(
    row: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float = 1,
    q: float = 1,
    coalesced: bool = True,
    num_nodes: int | None = None,
    return_edge_indices: bool = False,
) -> Any:
    """`coalesced` asks for the edges to be sorted, and edge indices count those."""
    if num_nodes is None:
        num_nodes = max(
            (int(x.max()) + 1 for x in (row, col, start) if len(x)), default=0
        )
    if coalesced:
        order = (row.long() * num_nodes + col).argsort(stable=True)
        row, col = row[order], col[order]
    elif (row[1:] < row[:-1]).any():
        raise ValueError("with coalesced=False, the edges must be sorted by row")
    if len(row) and not 0 <= row[0] <= row[-1] < num_nodes:
        raise ValueError(f"an edge starts at a node outside [0, {num_nodes})")
    nodes = torch.arange(num_nodes + 1, device=row.device)
    arrays = [torch.searchsorted(row.contiguous(), nodes), col.contiguous(), start]
    results = _walk(arrays, walk_length, p, q, return_edge_indices)
    return tuple(results) if return_edge_indices else results[0]
