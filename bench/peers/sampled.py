"""Usage: sampled.py LIBRARY TASK THREADS GRAPH.npz

Samples a graph with SparseGrad or with pyg-lib, which cannot share a process. It prints
a line once it is warm. For each line that it then reads, it runs a round and prints the
time in ms, and numbers on which both libraries must agree.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

FAN_OUTS, BATCH = [15, 10, 5], 1024
FEATURES, HIDDEN, CLASSES, STEPS = 100, 128, 47, 4
Work = Callable[[], list[float]]


def make_sample(colptr: torch.Tensor, row: torch.Tensor) -> Work:
    def sample() -> list[float]:
        seeds = torch.randint(len(colptr) - 1, (BATCH,)).unique()
        found = torch.ops.pyg.neighbor_sample(colptr, row, seeds, FAN_OUTS, csc=True)
        return [len(found[0]), len(found[2])]

    return sample


class Sage(torch.nn.Module):
    """PyG's GraphSAGE, called in one of three ways. Each gives the same logits."""

    def __init__(self, form: str) -> None:
        from torch_geometric.nn import GraphSAGE

        super().__init__()
        self.form, self.sage = form, GraphSAGE(FEATURES, HIDDEN, len(FAN_OUTS), CLASSES)

    def forward(self, x: Any, edges: Any, nodes: list[int], links: list[int]) -> Any:
        if self.form == "whole":
            return self.sage(x, edges)[: nodes[0]]
        if self.form == "trimmed":
            return self.sage(
                x,
                edges,
                num_sampled_nodes_per_hop=nodes,
                num_sampled_edges_per_hop=links,
            )[: nodes[0]]
        for conv, hops in zip(self.sage.convs, range(len(links), 0, -1), strict=True):
            x = conv((x, x[: sum(nodes[:hops])]), edges[:, : sum(links[:hops])])
            x = x.relu() if hops > 1 else x
        return x


def make_epoch(colptr: Any, row: Any, is_ours: bool, form: str) -> Work:
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader

    count = len(colptr) - 1
    edges = torch.stack([row, torch.repeat_interleave(colptr.diff())])
    x = torch.from_numpy(np.random.default_rng(0).random((count, FEATURES), np.float32))
    data = Data(x, edges, y=x[:, :CLASSES].argmax(1))
    nodes = torch.arange(STEPS * BATCH) * (count // (STEPS * BATCH))
    loader = NeighborLoader(
        data, FAN_OUTS, nodes, batch_size=BATCH, shuffle=True, is_sorted=True
    )
    model = Sage(form)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    if is_ours:
        import sparsegrad.torch

        model = sparsegrad.torch.compile(model)

    def epoch() -> list[float]:
        losses = []
        for batch in loader:
            optimizer.zero_grad()
            hops = batch.num_sampled_nodes, batch.num_sampled_edges
            logits = model(batch.x, batch.edge_index, *hops)
            loss = torch.nn.functional.cross_entropy(logits, batch.y[:BATCH])
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return [statistics.mean(losses)]

    return epoch


def measure(work: Work) -> list[float]:
    start = time.perf_counter()
    results = work()
    return [1000 * (time.perf_counter() - start), *results]


def main(library: str, task: str, threads: str, path: str) -> None:
    is_ours = library != "pyg-lib"
    __import__("sparsegrad.pyg" if is_ours else "pyg_lib")
    torch.manual_seed(0)
    torch.set_num_threads(int(threads))
    graph = [torch.from_numpy(array) for array in np.load(path).values()]
    if task == "sample":
        work, calls = make_sample(graph[0], graph[1]), 15
    else:
        work, calls = make_epoch(graph[0], graph[1], is_ours, task), 1
    work()
    print("ready", flush=True)
    for _ in sys.stdin:
        rounds = zip(*(measure(work) for _ in range(calls)), strict=True)
        print(json.dumps(list(map(statistics.median, rounds))), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
