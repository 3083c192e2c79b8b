"""Trains GraphSAGE on sampled neighbourhoods, without PyG's compiled extensions.

It generates a graph with communities, whose features alone say little of a node's class.
"""

import argparse

import sparsegrad.pyg  # Before torch_geometric, which looks for its extensions once.
import sparsegrad.torch
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv
from tqdm import tqdm

CLASSES, FEATURES, DEGREE, FAN_OUTS = 8, 32, 20, [10, 5]


def generate(count: int) -> Data:
    """Most edges join two nodes of one class."""
    y = torch.arange(count) % CLASSES
    source, target = torch.randint(count, (2, DEGREE * count))
    alike = (source - y[source] + y[target]).clamp(max=count - 1)
    source = alike.where(torch.rand(len(source)) < 0.7, source)
    x = torch.randn(count, FEATURES) + F.one_hot(y, FEATURES)
    return Data(x, torch.stack([source, target]), y=y)


class GraphSAGE(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = SAGEConv(FEATURES, 64), SAGEConv(64, CLASSES)

    def forward(self, batch: Data) -> torch.Tensor:
        """A batch is ordered by hop, so the rows that a layer needs come first."""
        seeds, near, _ = batch.num_sampled_nodes
        x = self.first((batch.x, batch.x[: seeds + near]), batch.edge_index).relu()
        first_hop = batch.edge_index[:, : batch.num_sampled_edges[0]]
        return self.second((x, x[:seeds]), first_hop)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    data = generate(options.nodes)
    settings = {"batch_size": 512, "shuffle": True, "num_workers": options.workers}
    train, test = (
        NeighborLoader(data, FAN_OUTS, nodes, **settings)
        for nodes in torch.randperm(options.nodes).chunk(2)
    )

    model = sparsegrad.torch.compile(GraphSAGE())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(1, options.epochs + 1):
        progress = tqdm(train, f"epoch {epoch}", unit="batch")
        for batch in progress:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(batch), batch.y[: batch.batch_size])
            loss.backward()
            optimizer.step()
            progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

    model.eval()
    with torch.no_grad():
        are_right = [
            model(batch).argmax(1) == batch.y[: batch.batch_size]
            for batch in tqdm(test, "test", unit="batch")
        ]
    print(f"test accuracy {torch.cat(are_right).float().mean():.3f}")


if __name__ == "__main__":
    main()
