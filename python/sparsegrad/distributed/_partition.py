"""Divides a graph into parts, and finds what each part needs of the others."""

import operator
import warnings
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from ._assignment import Indices, assign_by_metis, assign_by_positions
from ._collectives import make_route
from ._group import Group, digest, name_group
from ._part import Part

# Halos above this share of the nodes undo the gain, unless the graph is a toy.
_LARGE_HALO, _FEW_ROWS = 0.5, 1000
_ADVICE = (
    "The halos are too large for more processes to help much. Use fewer parts, or "
    "sample neighbourhoods, as PyG's NeighborLoader does."
)


def _read_indices(name: str, values: Any, limit: int) -> Indices:
    tensor = torch.as_tensor(values)
    if tensor.numel() and (tensor.is_floating_point() or tensor.dtype == torch.bool):
        raise TypeError(f"{name} must hold integers, but has {tensor.dtype}")
    array = np.ascontiguousarray(tensor.cpu().numpy())
    if (outside := array[(array < 0) | (array >= limit)]).size:
        raise ValueError(f"{name} holds {outside[0]}, which is not in [0, {limit})")
    return array.astype(np.int64, copy=False)


def _read_edges(edge_index: Any, num_nodes: int) -> Indices:
    if operator.index(num_nodes) < 0:
        raise ValueError(f"num_nodes is {num_nodes}")
    edges = _read_indices("edge_index", edge_index, num_nodes)
    if edges.ndim != 2 or len(edges) != 2:
        raise ValueError(f"edge_index must be [2, E], but is {list(edges.shape)}")
    return edges


def _read_positions(positions: Any, num_nodes: int) -> NDArray[Any]:
    points: NDArray[Any] = torch.as_tensor(positions).detach().cpu().double().numpy()
    if points.ndim != 2 or len(points) != num_nodes or not points.shape[1]:
        raise ValueError(
            f"positions must be [{num_nodes}, D], but is {list(points.shape)}"
        )
    if not np.isfinite(points).all():
        raise ValueError("positions holds a NaN or an infinity")
    return points


def _assign(
    edges: Indices, num_nodes: int, num_parts: int, assignment: Any, positions: Any
) -> Indices:
    if assignment is not None:
        if positions is not None:
            raise ValueError("pass an assignment or positions, but not both")
        owners = _read_indices("assignment", assignment, num_parts)
        if owners.shape != (num_nodes,):
            raise ValueError(
                f"assignment must be [{num_nodes}], but is {list(owners.shape)}"
            )
        return owners
    # A node costs its own row, and one for each edge that ends there.
    weights = 1 + np.bincount(edges[1], minlength=num_nodes)
    if positions is None:
        return assign_by_metis(edges, weights, num_parts)
    return assign_by_positions(
        _read_positions(positions, num_nodes), weights, num_parts
    )


class Partition:
    """A whole graph, and the part of each node. It prints its balance and its halos."""

    def __init__(self, edges: Indices, owners: Indices, num_parts: int) -> None:
        self._edges, self._owners, self.num_parts = edges, owners, num_parts
        self._fingerprint = digest(edges, owners, str(num_parts).encode())
        self.assignment = torch.tensor(owners)
        self.num_nodes, self.num_edges = len(owners), edges.shape[1]
        senders, self._edge_owners = owners[edges]
        self._is_cut = senders != self._edge_owners
        # A column for each halo row, sorted: who receives it, who sends it, its node.
        rows = [x[self._is_cut] for x in (self._edge_owners, senders, edges[0])]
        self._halos = np.unique(np.stack(rows), axis=1)
        # These have an element for each part.
        self.node_counts, self.edge_counts, self.halo_counts = (
            np.bincount(x, minlength=num_parts)
            for x in (owners, self._edge_owners, self._halos[0])
        )
        total = self.halo_counts.sum()
        self.halo_share = float(total / max(self.num_nodes, 1))
        self._needs_sampling = self.halo_share > _LARGE_HALO and total > _FEW_ROWS

    @property
    def imbalance(self) -> float:
        """The nodes and edges of the largest part, over those of the mean part."""
        sizes = self.node_counts + self.edge_counts
        return float(sizes.max() / sizes.mean()) if sizes.any() else 1.0

    def __repr__(self) -> str:
        text = (
            f"{self.num_nodes:,} nodes and {self.num_edges:,} edges in "
            f"{self.num_parts} part{'s' * (self.num_parts > 1)}. The largest part is "
            f"{self.imbalance:.2f} times the mean. Halos are {self.halo_share:.1%} of "
            f"the owned rows, and the largest has {self.halo_counts.max():,} rows."
        )
        return f"{text} {_ADVICE}" if self._needs_sampling else text

    def _warn(self) -> None:
        if self._needs_sampling:
            warnings.warn(f"SparseGrad: {self}", stacklevel=3)

    def _make_part(self, rank: int, group: str = "") -> Part:
        receivers, senders, halos = self._halos
        nodes = np.flatnonzero(self._owners == rank)
        halo = halos[receivers == rank]
        edges = np.flatnonzero(self._edge_owners == rank)
        is_cut = self._is_cut[edges]
        edges = np.concatenate([edges[~is_cut], edges[is_cut]])
        rows = np.empty(self.num_nodes, np.int64)
        rows[np.concatenate([nodes, halo])] = np.arange(len(nodes) + len(halo))
        sent, received = (
            np.bincount(peers, minlength=self.num_parts).tolist()
            for peers in (receivers[senders == rank], senders[receivers == rank])
        )
        return Part(
            nodes=torch.from_numpy(nodes),
            halo=torch.from_numpy(halo),
            edges=torch.from_numpy(edges),
            edge_index=torch.from_numpy(rows[self._edges.take(edges, 1)]),
            num_interior=int((~is_cut).sum()),
            num_nodes=self.num_nodes,
            num_edges=self.num_edges,
            num_parts=self.num_parts,
            report=str(self),
            _sent=torch.from_numpy(rows[halos[senders == rank]]),
            _route=make_route(self._fingerprint, len(nodes), sent, received),
            _group=group,
        )


def split(
    edge_index: Any,
    num_nodes: int,
    num_parts: int,
    *,
    assignment: Any = None,
    positions: Any = None,
) -> Partition:
    """Divides a graph in this process alone: by `assignment`, which has each node's
    part, by the nodes' `positions`, or else by METIS."""
    if operator.index(num_parts) < 1:
        raise ValueError(f"num_parts is {num_parts}")
    edges = _read_edges(edge_index, num_nodes)
    owners = _assign(edges, num_nodes, num_parts, assignment, positions)
    # The caller may change its tensors before the parts are saved.
    whole = Partition(edges.copy(), owners.copy(), int(num_parts))
    whole._warn()
    return whole


def partition(
    edge_index: Any,
    num_nodes: int,
    group: Any = None,
    *,
    assignment: Any = None,
    positions: Any = None,
) -> Part:
    """This process's part, chosen as by `split`. Every process of the group passes the
    whole graph. The part is on the device of `edge_index`."""
    team = Group(name_group(group))
    with team.failing_together():
        edges = _read_edges(edge_index, num_nodes)
    uses_metis = assignment is None and positions is None
    team.agree(
        f"has {int(num_nodes)} nodes and {edges.shape[1]} edges with the checksum "
        f"{digest(edges):x}{', for METIS' * uses_metis}"
    )
    # Another machine's METIS could choose other parts.
    owners: list[Any] = [None]
    with team.failing_together():
        if team.rank == 0 or not uses_metis:
            owners[0] = _assign(edges, num_nodes, team.size, assignment, positions)
    if uses_metis and team.size > 1:
        dist.broadcast_object_list(owners, group=team.handle, group_src=0)
    team.agree(f"has an assignment with the checksum {digest(owners[0]):x}")
    whole = Partition(edges, owners[0], team.size)
    if team.rank == 0:
        whole._warn()
    part = whole._make_part(team.rank, team.name)
    return part.to(edge_index.device) if torch.is_tensor(edge_index) else part
