"""Neighbour sampling, with the signatures of `pyg_lib.sampler`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._arrays import between_graphs
from .._bridge.gpu import draw_host_seed
from .._program import get_planning_devices
from ._operands import Array, get_index_type, share_array
from ._packages import PYG_LIB

EdgeType = tuple[str, str, str]
_Tensors = dict[Any, Tensor]
_Counts = dict[Any, list[int]]
_HeteroSample = tuple[_Tensors, _Tensors, _Tensors, _Tensors | None, _Counts, _Counts]
_OPTIONS = (
    "bool csc=False, bool replace=False, bool directed=True, bool disjoint=False, "
    'str temporal_strategy="uniform", bool return_edge_id=True'
)


@between_graphs
def _sample(
    node_types: Sequence[str],
    edge_types: Mapping[Any, EdgeType],
    rowptr: Mapping[Any, Array],
    col: Mapping[Any, Array],
    seed: Mapping[str, Array],
    num_neighbors: Mapping[Any, Sequence[int]],
    node_time: Mapping[str, Array] | None = None,
    edge_time: Mapping[Any, Array] | None = None,
    seed_time: Mapping[str, Array] | None = None,
    edge_weight: Mapping[Any, Array] | None = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> _HeteroSample:
    """`edge_types` gives each relation by the key that the other mappings use for it."""
    if not directed:
        raise NotImplementedError(
            "induced subgraphs (directed=False) are not supported"
        )
    if temporal_strategy not in ("uniform", "last"):
        raise ValueError(
            f"temporal_strategy must be 'uniform' or 'last', but is {temporal_strategy!r}"
        )
    if unknown := [kind for kind in seed if kind not in node_types]:
        raise ValueError(f"seeds are of the type {unknown[0]!r}, which the graph lacks")

    def find(name: str, arrays: Any, key: Any, may_copy: bool = False) -> Any:
        return share_array(name, (arrays or {}).get(key), may_copy)

    relations = []
    for key, edge_type in edge_types.items():
        start, _, end = edge_type[::-1] if csc else edge_type
        relations.append(
            (
                "__".join(filter(None, edge_type)),
                node_types.index(start),
                node_types.index(end),
                share_array("rowptr", rowptr[key]),
                share_array("col", col[key]),
                find("edge_weight", edge_weight, key),
                find("edge_time", edge_time, key),
                list(num_neighbors[key]),
            )
        )
    seeds = [
        (
            node_types.index(kind),
            share_array("seed", nodes, may_copy=True),
            find("seed_time", seed_time, kind, may_copy=True),
        )
        for kind, nodes in seed.items()
    ]
    nodes, edges = _native.sample_neighbors(
        get_planning_devices(False).open(),
        [(kind, find("node_time", node_time, kind)) for kind in node_types],
        relations,
        seeds,
        replace,
        disjoint,
        temporal_strategy == "last",
        draw_host_seed(),
    )

    dtype = get_index_type(*rowptr.values(), *col.values(), *seed.values())

    def collect(keys: Any, results: Sequence[Any], field: int) -> _Tensors:
        tensors = (torch.from_numpy(each[field]).to(dtype) for each in results)
        return dict(zip(keys, tensors, strict=True))

    return (
        collect(edge_types, edges, 1 if csc else 0),
        collect(edge_types, edges, 0 if csc else 1),
        collect(node_types, nodes, 0),
        collect(edge_types, edges, 2) if return_edge_id else None,
        {kind: each[-1] for kind, each in zip(node_types, nodes, strict=True)},
        {key: each[-1] for key, each in zip(edge_types, edges, strict=True)},
    )


@PYG_LIB.function("sampler")
@PYG_LIB.operator(
    "neighbor_sample(Tensor rowptr, Tensor col, Tensor seed, int[] num_neighbors, "
    "Tensor? node_time=None, Tensor? edge_time=None, Tensor? seed_time=None, "
    f"Tensor? edge_weight=None, {_OPTIONS}) "
    "-> (Tensor, Tensor, Tensor, Tensor?, int[], int[])"
)
def neighbor_sample(
    rowptr: Array,
    col: Array,
    seed: Array,
    num_neighbors: Sequence[int],
    node_time: Array = None,
    edge_time: Array = None,
    seed_time: Array = None,
    edge_weight: Array = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, list[int], list[int]]:
    """Draws up to `num_neighbors[h]` edges of each node that hop h starts from.

    It gives the edges' sources and targets as positions among the sampled nodes, those
    nodes, the edges' positions in `col`, and the nodes and edges that each hop added.
    The rows are the sources, or with `csc` the targets.
    """
    graph = rowptr, col, seed, num_neighbors, node_time, edge_time, seed_time
    arguments: list[Any] = [{"": each} for each in (*graph, edge_weight)]
    arguments += csc, replace, directed, disjoint, temporal_strategy, return_edge_id
    rows, cols, nodes, edges, *counts = _sample([""], {"": ("", "", "")}, *arguments)
    ids = None if edges is None else edges[""]
    return rows[""], cols[""], nodes[""], ids, counts[0][""], counts[1][""]


@PYG_LIB.function("sampler")
def hetero_neighbor_sample(
    rowptr_dict: Mapping[EdgeType, Array],
    col_dict: Mapping[EdgeType, Array],
    seed_dict: Mapping[str, Array],
    num_neighbors_dict: Mapping[EdgeType, Sequence[int]],
    node_time_dict: Mapping[str, Array] | None = None,
    edge_time_dict: Mapping[EdgeType, Array] | None = None,
    seed_time_dict: Mapping[str, Array] | None = None,
    edge_weight_dict: Mapping[EdgeType, Array] | None = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> _HeteroSample:
    """`neighbor_sample`, with each argument and result by type of node or of edge."""
    arguments: list[Any] = [rowptr_dict, col_dict, seed_dict, num_neighbors_dict]
    arguments += node_time_dict, edge_time_dict, seed_time_dict, edge_weight_dict
    arguments += csc, replace, directed, disjoint, temporal_strategy, return_edge_id
    kinds = dict.fromkeys(kind for key in rowptr_dict for kind in key[::2])
    return _sample(list(kinds), {key: key for key in rowptr_dict}, *arguments)


@PYG_LIB.operator(
    "hetero_neighbor_sample(str[] node_types, (str, str, str)[] edge_types, "
    "Dict(str, Tensor) rowptr_dict, Dict(str, Tensor) col_dict, "
    "Dict(str, Tensor) seed_dict, Dict(str, int[]) num_neighbors_dict, "
    "Dict(str, Tensor)? node_time_dict=None, Dict(str, Tensor)? edge_time_dict=None, "
    "Dict(str, Tensor)? seed_time_dict=None, Dict(str, Tensor)? edge_weight_dict=None, "
    f"{_OPTIONS}) -> (Dict(str, Tensor), Dict(str, Tensor), Dict(str, Tensor), "
    "Dict(str, Tensor)?, Dict(str, int[]), Dict(str, int[]))"
)
def _sample_by_names(
    node_types: list[str], edge_types: list[EdgeType], *rest: Any
) -> _HeteroSample:
    """An operator's keys are strings."""
    return _sample(node_types, {"__".join(key): key for key in edge_types}, *rest)
