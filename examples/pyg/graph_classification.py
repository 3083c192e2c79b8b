"""Trains GINE to tell, from their edge features, which of some generated rings have
two marked edges that touch.

Under `torchrun`, each process takes its share of every batch, and the first step's
gradients are compared with those of one process on the whole batch.
"""

import argparse
import copy
import os

import sparsegrad.torch
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, ReLU, Sequential
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GINEConv, global_max_pool

WIDTH, BATCH = 32, 48


class GINE(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = Linear(1, WIDTH)
        self.layers = torch.nn.ModuleList(
            GINEConv(
                Sequential(Linear(WIDTH, WIDTH), ReLU(), Linear(WIDTH, WIDTH)),
                edge_dim=2,
            )
            for _ in range(2)
        )
        self.classify = Linear(WIDTH, 2)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor,
        batch: Tensor,
        count: int,
    ) -> Tensor:
        x = self.embed(x)
        for layer in self.layers:
            x = layer(x, edge_index, edge_attr).relu()
        return self.classify(global_max_pool(x, batch, count))


def make_ring() -> Data:
    size = int(torch.randint(8, 25, ()))
    nodes, is_marked = torch.arange(size), torch.rand(size) < 0.22
    edges = torch.stack([nodes, nodes.roll(1)])
    return Data(
        torch.randn(size, 1) / 10,
        torch.cat([edges, edges.flip(0)], 1),
        F.one_hot(is_marked.long().repeat(2), 2).float(),
        y=(is_marked & is_marked.roll(1)).any().long(),
    )


def classify(model: torch.nn.Module, graphs: list[Data]) -> tuple[Tensor, Tensor]:
    """The logits and the labels."""
    data = Batch.from_data_list(graphs)
    return model(
        data.x, data.edge_index, data.edge_attr, data.batch, len(graphs)
    ), data.y


def compare_gradients(
    model: torch.nn.Module, alone: torch.nn.Module, graphs: list[Data]
) -> None:
    F.cross_entropy(*classify(alone, graphs)).backward()
    pairs = zip(model.parameters(), alone.parameters(), strict=True)
    difference = max((ours.grad - theirs.grad).abs().max() for ours, theirs in pairs)
    print(f"the gradients differ from those of one process by {difference:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8)
    options = parser.parse_args()
    torch.manual_seed(0)
    train, test = ([make_ring() for _ in range(n * BATCH)] for n in (20, 5))

    network = GINE()
    alone = copy.deepcopy(network)
    model = evaluated = sparsegrad.torch.compile(network)
    rank, processes = 0, 1
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        rank, processes = dist.get_rank(), dist.get_world_size()
        model = torch.nn.parallel.DistributedDataParallel(model)

    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(1, options.epochs + 1):
        for start in range(0, len(train), BATCH):
            graphs = train[start : start + BATCH]
            optimizer.zero_grad()
            # DistributedDataParallel averages over the processes.
            loss = F.cross_entropy(
                *classify(model, graphs[rank::processes]), reduction="sum"
            )
            (loss := loss * processes / BATCH).backward()
            if processes > 1 and (rank, epoch, start) == (0, 1, 0):
                compare_gradients(model, alone, graphs)
            optimizer.step()
        if rank == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")

    if rank == 0:
        with torch.no_grad():
            logits, labels = classify(evaluated, test)
        print(f"test accuracy {(logits.argmax(1) == labels).float().mean():.3f}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
