"""Chooses the part of each node."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def assign_by_metis(edges: Indices, weights: Indices, num_parts: int) -> Indices:
    count = len(weights)
    source, target = edges[:, edges[0] != edges[1]]
    # METIS prints complaints about graphs as trivial as these.
    if num_parts == 1 or count < 2 * num_parts or not len(source):
        return np.arange(count) * num_parts // max(count, 1)
    try:
        import pymetis
    except ImportError as error:
        raise ImportError(
            "partitioning by METIS needs pymetis: install sparsegrad[distributed], or "
            "pass positions or an assignment"
        ) from error
    # It needs both directions of each edge, once each.
    ones = np.ones(len(source), bool)
    graph = scipy.sparse.csr_array((ones, (source, target)), shape=(count, count))
    graph = (graph + graph.T).tocsr()
    adjacency = pymetis.CSRAdjacency(
        graph.indptr.astype(np.int64), graph.indices.astype(np.int64)
    )
    # The slowest part sets the pace, so allow 1% of imbalance and not METIS's 3%.
    options = pymetis.Options(seed=0, ufactor=10)
    _, owners = pymetis.part_graph(
        num_parts, adjacency, vweights=weights, recursive=False, options=options
    )
    return np.asarray(owners, np.int64)


def assign_by_positions(
    positions: NDArray[Any], weights: Indices, num_parts: int
) -> Indices:
    """Recursive bisection: cuts across the longest side, where the weights balance."""
    owners = np.zeros(len(weights), np.int64)

    def bisect(nodes: Indices, first: int, count: int) -> None:
        if count == 1 or not len(nodes):
            owners[nodes] = first
            return
        points = positions[nodes]
        axis = np.ptp(points, axis=0).argmax()
        nodes = nodes[np.argsort(points[:, axis], kind="stable")]
        totals, half = weights[nodes].cumsum(), count // 2
        cut = np.searchsorted(totals, totals[-1] * half / count, side="right")
        bisect(nodes[:cut], first, half)
        bisect(nodes[cut:], first + half, count - half)

    bisect(np.arange(len(weights)), 0, num_parts)
    return owners
