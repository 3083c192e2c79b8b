"""A file for each part, so that no training process reads the whole graph."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ._group import Group, digest, name_group
from ._part import Part
from ._partition import Partition

_VERSION = 1


def _get_path(folder: str | os.PathLike[str], rank: int, num_parts: int) -> Path:
    return Path(folder, f"part-{rank}-of-{num_parts}.pt")


def _read_rows(data: Mapping[str, Any] | None, count: int) -> dict[str, torch.Tensor]:
    tensors = {name: torch.as_tensor(x).detach() for name, x in (data or {}).items()}
    for name, x in tensors.items():
        if x.shape[:1] != (count,):
            raise ValueError(f"{name} must have {count} rows, but is {list(x.shape)}")
    return tensors


def save(
    partition: Partition,
    folder: str | os.PathLike[str],
    *,
    nodes: Mapping[str, Any] | None = None,
    edges: Mapping[str, Any] | None = None,
) -> None:
    """Writes each part, with its rows of the tensors in `nodes` and `edges`. A folder
    can hold partitions into different numbers of parts."""
    by_node = _read_rows(nodes, partition.num_nodes)
    by_edge = _read_rows(edges, partition.num_edges)
    if shared := by_node.keys() & by_edge.keys():
        raise ValueError(f"both nodes and edges have {', '.join(sorted(shared))}")
    # An interrupted call may leave old files beside new ones, which this tells apart.
    checksum = partition._fingerprint
    for name, x in sorted((by_node | by_edge).items()):
        contents = x.cpu().contiguous().view(-1).view(torch.uint8).numpy()
        checksum = digest(f"{checksum} {name}".encode(), contents)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for rank in range(partition.num_parts):
        part = partition._make_part(rank)
        part.data = {name: x[part.nodes].cpu() for name, x in by_node.items()}
        part.data |= {name: x[part.edges].cpu() for name, x in by_edge.items()}
        fields = {k.lstrip("_"): v for k, v in vars(part).items() if k != "_group"}
        path = _get_path(folder, rank, partition.num_parts)
        draft = path.with_suffix(".tmp")
        header = {"version": _VERSION, "rank": rank, "checksum": checksum}
        torch.save(header | fields, draft)
        draft.replace(path)


def load(folder: str | os.PathLike[str], group: Any = None) -> Part:
    """This process's part of what `save` wrote. Every process of the group calls it."""
    team = Group(name_group(group))
    path = _get_path(folder, team.rank, team.size)
    with team.failing_together():
        if not path.exists():
            raise FileNotFoundError(
                f"there is no {path}; save a partition into {team.size} parts there"
            )
        try:
            fields = torch.load(path, weights_only=True)
            version = fields.pop("version")
        except Exception as error:
            raise ValueError(f"{path} cannot be read as a part: {error}") from error
        if version != _VERSION:
            raise ValueError(f"{path} has format {version}; upgrade SparseGrad")
        if (rank := fields.pop("rank")) != team.rank:
            raise ValueError(f"{path} holds part {rank}")
    team.agree(f"has a part of the graph with the checksum {fields.pop('checksum'):x}")
    sent, route = fields.pop("sent"), fields.pop("route")
    return Part(_sent=sent, _route=route, _group=team.name, **fields)
