"""Trains LightGCN to recommend items, and reports recall@20 on a held-out tenth.

The data is a SciPy .npz of users by items, such as Gowalla's check-ins. Without it,
users with tastes are generated.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import sparsegrad.torch
import torch
from torch import Tensor
from torch_geometric.nn import LightGCN


def load(path: Path) -> tuple[Tensor, int, int]:
    """The pairs of a user and an item, and the numbers of each."""
    matrix: Any = scipy.sparse.load_npz(path)
    users, items = matrix.shape
    return torch.tensor(np.stack(matrix.nonzero())).long(), users, items


def generate(users: int = 600, items: int = 800) -> tuple[Tensor, int, int]:
    shares_taste = torch.arange(users)[:, None] % 20 == torch.arange(items) % 20
    chosen = torch.rand(users, items) < torch.where(shares_taste, 0.4, 0.002)
    return chosen.nonzero().t(), users, items


def measure_recall(
    embeddings: Tensor, users: int, train: Tensor, test: Tensor
) -> float:
    recalls = []
    for first in range(0, users, 2048):
        scores = embeddings[first:users][:2048] @ embeddings[users:].t()
        seen, wanted = (
            pairs[:, (pairs[0] >= first) & (pairs[0] < first + 2048)]
            for pairs in (train, test)
        )
        scores[seen[0] - first, seen[1]] = -torch.inf
        is_wanted = torch.zeros_like(scores, dtype=torch.bool)
        is_wanted[wanted[0] - first, wanted[1]] = True
        recalls.append(
            is_wanted.gather(1, scores.topk(20).indices).sum(1) / is_wanted.sum(1)
        )
    # A user with nothing held out has the recall 0 / 0.
    return float(torch.cat(recalls).nanmean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch", type=int, default=32768)
    options = parser.parse_args()
    torch.manual_seed(0)
    pairs, users, items = load(options.data) if options.data else generate()
    is_test = torch.rand(pairs.size(1)) < 0.1
    train, test = pairs[:, ~is_test], pairs[:, is_test]
    # Users and items are the nodes of one graph.
    edges = torch.stack([train[0], train[1] + users])
    edge_index = torch.cat([edges, edges.flip(0)], 1)

    network = LightGCN(users + items, embedding_dim=64, num_layers=3)
    model = sparsegrad.torch.compile(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for epoch in range(1, options.epochs + 1):
        for batch in torch.randperm(edges.size(1)).split(options.batch):
            liked = edges[:, batch]
            others = torch.stack([liked[0], users + torch.randint(items, batch.shape)])
            candidates = torch.cat([liked, others], 1)
            optimizer.zero_grad()
            positive, negative = model(edge_index, candidates).chunk(2)
            loss = network.recommendation_loss(positive, negative, candidates.unique())
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}")

    with torch.no_grad():
        recall = measure_recall(network.get_embedding(edge_index), users, train, test)
    print(f"recall@20 {recall:.4f}")


if __name__ == "__main__":
    main()
