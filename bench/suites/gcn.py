"""An epoch of the GCN example: beside PyTorch Geometric, and on large graphs."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import scipy.io
import scipy.sparse
import torch
import torch.nn.functional as F
from harness import ROOT, Array, Bench, Run, Table, check, random_array
from torch_geometric.nn import GCNConv
from torch_geometric.utils import from_scipy_sparse_matrix, to_torch_csr_tensor

MODEL = ROOT / "examples/gcn/model.mlir"
HIDDEN, EPOCHS = 16, 200


def time_step(bench: Bench, a: Any, x: Any, nodes: Array, targets: Array) -> Run:
    """Forward, backward and Adam's update."""
    state = []
    for shape in ((x.shape[1], HIDDEN), (HIDDEN, int(targets.max()) + 1)):
        zeros = np.zeros(shape, np.float32)
        state += [0.1 * random_array(*shape), zeros, zeros]
    return bench.run(
        MODEL,
        [*state, a, x, nodes, targets, 0, 1],
        entry="step",
        expected_ms=(a.nnz + x.nnz) / 2e5,
    )


class Peer:
    """The same model, with sparse features and a cached, normalised graph."""

    def __init__(self, graph: Any, x: Any, weights: list[Array]) -> None:
        self.graph = graph
        parts = map(torch.tensor, (x.indptr, x.indices, x.data))
        self.x = torch.sparse_csr_tensor(*parts, x.shape)
        self.layers = [GCNConv(*w.shape, cached=True, bias=False) for w in weights]
        for layer, weight in zip(self.layers, weights, strict=True):
            layer.lin.weight.data = torch.tensor(weight.T.copy())
        parameters = [layer.lin.weight for layer in self.layers]
        self.optimizer = torch.optim.Adam(parameters, 0.01, weight_decay=5e-4)

    def logits(self, training: bool) -> Any:
        values = F.dropout(self.x.values(), training=training)
        pattern = (self.x.crow_indices(), self.x.col_indices())
        x = torch.sparse_csr_tensor(*pattern, values, self.x.shape)
        hidden = self.layers[0](x, self.graph).relu()
        return self.layers[1](F.dropout(hidden, training=training), self.graph)

    def step(self, nodes: Any, targets: Any) -> None:
        self.optimizer.zero_grad()
        F.cross_entropy(self.logits(training=True)[nodes], targets).backward()
        self.optimizer.step()


def compare(bench: Bench, folder: Path) -> dict[str, float]:
    files = [folder / f"{name}.mtx" for name in ("adjacency", "features")]
    graph, x = (scipy.sparse.csr_matrix(scipy.io.mmread(path)) for path in files)
    files += [folder / f"{name}.npy" for name in ("labels", "train", "val", "test")]
    labels, train, _, test = map(np.load, files[2:])
    trained = bench.run(MODEL, [*files, 0, EPOCHS], expected_ms=100).outputs

    x = scipy.sparse.csr_matrix(x.multiply(1 / abs(x).sum(1)), dtype=np.float32)
    looped: Any = graph + scipy.sparse.eye(len(labels))
    scale: Any = scipy.sparse.diags(np.asarray(looped.sum(1)).ravel() ** -0.5)
    ours = time_step(bench, (scale @ looped @ scale).tocsr(), x, train, labels[train])

    edges = from_scipy_sparse_matrix(graph)[0]
    adjacency = to_torch_csr_tensor(edges, size=len(labels))
    batch = torch.tensor(train), torch.tensor(labels[train])
    peers = {}
    for name, form in (("PyG, edge list", edges), ("PyG, CSR", adjacency)):
        # The two drop different elements, so they are compared without dropout.
        peer = Peer(form, x, [trained["w1"], trained["w2"]])
        guesses = peer.logits(training=False).argmax(1).numpy()
        check("accuracy", trained["accuracy"], np.mean(guesses[test] == labels[test]))
        peers[name] = bench.time(partial(peer.step, *batch))
    return {
        "SparseGrad": ours.ms,
        **peers,
        "vs best": min(peers.values()) / ours.ms,
        "compiling": ours.compile_ms,
    }


def measure_scale(bench: Bench, entries: int) -> dict[str, float]:
    """Each node has 20 of 1,000 words and one of 7 classes; a tenth are trained on."""
    a = inputs.power_law_graph(entries) / np.float32(40)
    nodes = a.shape[0]
    words = np.random.default_rng(0).integers(50, size=(nodes, 20)) + 50 * np.arange(20)
    offsets = 20 * np.arange(nodes + 1)
    x = scipy.sparse.csr_array((random_array(words.size), words.ravel(), offsets))
    train = np.arange(0, nodes, 10)
    ours = time_step(bench, a, x, train, train % 7)
    return {
        "first step": ours.first_ms,
        "step": ours.ms,
        "ns an entry": 1e6 * ours.ms / entries,
        "peak MB": ours.peak_bytes / 1e6,
        "bytes an entry": ours.peak_bytes / entries,
    }


def run(bench: Bench) -> None:
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    table = Table("A GCN epoch")
    for folder in bench.files("graphs/*/"):
        if bench.wants(folder.name):
            table.add(folder.name, compare(bench, folder))
    table.print()
    table = Table("The GCN step on a power-law graph")
    for millions in (2, 20):
        if bench.wants(case := f"{millions} million entries"):
            table.add(case, measure_scale(bench, millions * 1_000_000))
    table.print()
