"""Trains a graph attention network, or a convolutional one, to classify nodes.

A data folder holds adjacency.mtx, features.mtx, labels.npy, and the node lists
train.npy and test.npy. Without one, a graph with communities is generated.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import sparsegrad.torch
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GCNConv
from torch_geometric.utils import stochastic_blockmodel_graph


class GAT(torch.nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first = GATConv(features, 8, heads=8, dropout=0.6)
        self.second = GATConv(64, classes, dropout=0.6)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = F.elu(self.first(F.dropout(x, 0.6, self.training), edge_index))
        return self.second(F.dropout(x, 0.6, self.training), edge_index)


class GCN(torch.nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = GCNConv(features, 16), GCNConv(16, classes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = F.relu(self.first(F.dropout(x, 0.5, self.training), edge_index))
        return self.second(F.dropout(x, 0.5, self.training), edge_index)


def read(path: Path) -> Any:
    return scipy.io.mmread(path)


def load(folder: Path) -> Data:
    words = torch.tensor(read(folder / "features.mtx").toarray()).float()
    links = read(folder / "adjacency.mtx")
    y, train, test = (
        torch.tensor(np.load(folder / f"{name}.npy"))
        for name in ("labels", "train", "test")
    )
    edge_index = torch.tensor(np.stack([links.row, links.col])).long()
    return Data(
        F.normalize(words, p=1), edge_index, y=y, train_nodes=train, test_nodes=test
    )


def generate() -> Data:
    edge_index = stochastic_blockmodel_graph([200] * 4, 0.003 + 0.03 * torch.eye(4))
    y, order = torch.arange(800) // 200, torch.randperm(800)
    x = torch.randn(800, 16) + F.one_hot(y, 16)
    return Data(x, edge_index, y=y, train_nodes=order[:200], test_nodes=order[200:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--gcn", action="store_true", help="instead of attention")
    parser.add_argument("--bf16", action="store_true", help="use torch.autocast")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    data = load(options.data) if options.data else generate()

    network = (GCN if options.gcn else GAT)(data.num_features, int(data.y.max()) + 1)
    model = sparsegrad.torch.compile(network)
    precision = torch.autocast("cpu", torch.bfloat16, enabled=options.bf16)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=5e-4)
    for epoch in range(1, options.epochs + 1):
        optimizer.zero_grad()
        with precision:
            logits = model(data.x, data.edge_index)
            loss = F.cross_entropy(logits[data.train_nodes], data.y[data.train_nodes])
        loss.backward()
        optimizer.step()
        if epoch % 50 == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")

    model.eval()
    with torch.no_grad(), precision:
        is_right = model(data.x, data.edge_index).argmax(1) == data.y
    print(f"test accuracy {is_right[data.test_nodes].float().mean():.3f}")


if __name__ == "__main__":
    main()
