"""The model of examples/gcn, in PyTorch Geometric and in PyTorch alone."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from harness import Array
from torch_geometric.nn import GCNConv

from peers.pytorch import compiled, to_csr, vary

RATE, DECAY = 0.01, 5e-4

# Gives the logits from the features' values, a hidden dropout mask and the weights.
Model = Callable[[Any, Any, Any, Any], Any]


class _Product(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Autograd alone would transpose the matrix in every backward pass."""

    @staticmethod
    def forward(ctx: Any, matrix: Any, transposed: Any, x: Any) -> Any:
        ctx.transposed = transposed
        return matrix @ x

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> tuple[None, None, Any]:
        return None, None, ctx.transposed @ cotangent


def with_values(pattern: Any, values: Any) -> Any:
    indices = (pattern.crow_indices(), pattern.col_indices())
    return torch.sparse_csr_tensor(*indices, values, pattern.shape)


class Models:
    """The ways to write the model, for a normalised graph `a` and features `x`."""

    def __init__(self, a: Any, x: Any) -> None:
        self.a, self.a_transposed = to_csr(a), to_csr(a.T.tocsr())
        self.x = to_csr(x)
        numbered = x.astype(np.int64)
        numbered.data = np.arange(x.nnz)
        # Its values give each entry's place in x.
        self.x_transposed = to_csr(numbered.T.tocsr())
        entries = np.stack(a.tocoo().coords[::-1]).astype(np.int64)
        self.edges = (vary(torch.tensor(entries), 1), vary(torch.tensor(a.data)))
        # The layer's own weight is left out, since dropout comes before it.
        self.convolve = GCNConv(1, 1, normalize=False, bias=False)
        self.convolve.lin = torch.nn.Identity()

    def _embed(self, values: Any, w1: Any) -> Any:
        moved = values.index_select(0, self.x_transposed.values())
        x, transposed = (
            with_values(self.x, values),
            with_values(self.x_transposed, moved),
        )
        return _Product.apply(x, transposed, w1)

    def _propagate(self, xw: Any, mask: Any, w2: Any, *graph: Any) -> Any:
        hidden = self.convolve(xw, *graph).relu() * mask
        return self.convolve(hidden @ w2, *graph)

    @cached_property
    def _compiled(self) -> Any:
        return compiled(self._propagate)

    def edge_list(self, values: Any, mask: Any, w1: Any, w2: Any) -> Any:
        return self._propagate(with_values(self.x, values) @ w1, mask, w2, *self.edges)

    def csr(self, values: Any, mask: Any, w1: Any, w2: Any) -> Any:
        return self._propagate(with_values(self.x, values) @ w1, mask, w2, self.a)

    def compiled_edge_list(self, values: Any, mask: Any, w1: Any, w2: Any) -> Any:
        """torch.compile takes no sparse tensor, so the first product stays outside."""
        xw = self._embed(values, w1)
        return self._compiled(vary(xw), vary(mask), w2, *self.edges)

    def without_pyg(self, values: Any, mask: Any, w1: Any, w2: Any) -> Any:
        graph = (self.a, self.a_transposed)
        hidden = _Product.apply(*graph, self._embed(values, w1)).relu() * mask
        return _Product.apply(*graph, hidden @ w2)


class Trainer:
    def __init__(
        self, model: Model, x: Any, weights: Sequence[Array], batch: Any, fused: bool
    ) -> None:
        self.model, self.values = model, torch.tensor(x.data)
        self.nodes, self.targets = map(torch.tensor, batch)
        self.weights = [torch.tensor(w, requires_grad=True) for w in weights]
        self.mask_shapes = [(x.nnz,), (x.shape[0], len(weights[1]))]
        self.optimizer = torch.optim.Adam(
            self.weights, RATE, weight_decay=DECAY, fused=fused
        )

    def step(self, masks: Sequence[Any] = ()) -> list[Any]:
        """Gives the loss and Adam's first moments. Dropout draws its own masks, as
        F.dropout does, unless they are given."""
        masks = masks or [torch.empty(s).bernoulli_().mul_(2) for s in self.mask_shapes]
        self.optimizer.zero_grad()
        logits = self.model(self.values * masks[0], masks[1], *self.weights)
        loss = F.cross_entropy(logits.index_select(0, self.nodes), self.targets)
        loss.backward()
        self.optimizer.step()
        moments = [self.optimizer.state[w]["exp_avg"] for w in self.weights]
        return [loss.detach(), *moments]
