"""One process's share of a graph."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ._collectives import finish, start
from ._pooling import add_rows, pool, widen


class Exchange:
    """A halo on its way."""

    def __init__(self, part: "Part", x: Tensor) -> None:
        self._part, self._x = part, x
        self._ticket = start(x, part._sent, part._route, part._group, False)

    def wait(self) -> Tensor:
        """The owned rows, followed by the halo. Call it exactly once."""
        part, x = self._part, self._x
        shape = [part.halo.shape[0], *x.shape[1:]]
        route = part._sent, part._route, part._group, False
        return torch.cat([x, finish(self._ticket, *route, shape, x.dtype, x.device)])


@dataclass(eq=False, repr=False)
class Part:
    """All processes must call the methods that communicate, in the same order."""

    # The global numbers of the owned nodes, of the other nodes that their edges come
    # from, and of those edges.
    nodes: Tensor
    halo: Tensor
    edges: Tensor
    # Sources count the owned rows and then the halo. Targets count the owned rows.
    edge_index: Tensor
    # This many edges come first, and have an owned source.
    num_interior: int
    # These describe the whole graph.
    num_nodes: int
    num_edges: int
    num_parts: int
    report: str
    # The owned rows that each other process needs, in the order of the ranks.
    _sent: Tensor
    _route: Tensor
    _group: str
    # This part's rows of the tensors that were saved with it.
    data: dict[str, Tensor] = field(default_factory=dict)

    def __repr__(self) -> str:
        return (
            f"Part({len(self.nodes)} of {self.num_nodes} nodes, {len(self.edges)} of "
            f"{self.num_edges} edges, a halo of {len(self.halo)})"
        )

    def to(self, device: torch.device | str) -> "Part":
        names = "nodes", "halo", "edges", "edge_index", "_sent"
        moved: dict[str, Any] = {n: getattr(self, n).to(device) for n in names}
        data = {name: x.to(device) for name, x in self.data.items()}
        return replace(self, data=data, **moved)

    def exchange(self, x: Tensor) -> Tensor:
        """From a row for each owned node to those rows followed by the halo."""
        return Exchange(self, x).wait()

    def start_exchange(self, x: Tensor) -> Exchange:
        """`exchange`, with time to compute the interior edges before `wait()`."""
        return Exchange(self, x)

    def collect(self, x: Tensor) -> Tensor:
        """The reverse of `exchange`: adds each halo row to its owner's row."""
        count = self.nodes.shape[0]
        route = self._sent, self._route, self._group, True
        ticket = start(x[count:], *route)
        shape = [count, *x.shape[1:]]
        result: Tensor = x[:count] + finish(ticket, *route, shape, x.dtype, x.device)
        return result

    def in_degree(self, weight: Tensor | None = None) -> Tensor:
        """For each owned node, the number of edges that end there, or their weight."""
        target = self.edge_index[1]
        terms = torch.ones_like(target) if weight is None else weight
        return add_rows(widen(terms), target, self.nodes.shape[0]).to(terms.dtype)

    def out_degree(self, weight: Tensor | None = None) -> Tensor:
        """The same for the edges that start there, whichever process owns them."""
        source = self.edge_index[0]
        terms = torch.ones_like(source) if weight is None else weight
        size = self.nodes.shape[0] + self.halo.shape[0]
        return self.collect(add_rows(widen(terms), source, size)).to(terms.dtype)

    def pool(
        self,
        x: Tensor,
        reduce: str = "sum",
        batch: Tensor | None = None,
        size: int | None = None,
    ) -> Tensor:
        """The sum, mean, max or min of the rows of all processes, which each one gets.
        With `batch`, there is a row for each of `size` graphs. No rows give zeros."""
        return pool(x, reduce, batch, size, self._group)

    def mean(self, x: Tensor) -> Tensor:
        """The mean of all elements in all processes. As a loss under
        `DistributedDataParallel`, it gives parameters the gradients of one process."""
        return self.pool(x.flatten(), "mean")
