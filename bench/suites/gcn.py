"""An epoch of the GCN example, beside PyTorch Geometric and PyTorch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import scipy.io
import scipy.sparse
import torch
from harness import (
    PROGRAMS,
    ROOT,
    Array,
    Bench,
    Peers,
    Run,
    Side,
    check_outputs,
    random_array,
)
from peers.gcn import Model, Models, Trainer
from tables import OURS, Figure, Table, divide

MODEL = ROOT / "examples/gcn/model.mlir"
HIDDEN, SEED, EPOCH = 16, 0, 1

# The graph, the features, and the training nodes with their classes.
Problem = tuple[Any, Any, Array, Array]


def normalize(graph: Any) -> Any:
    looped: Any = graph + scipy.sparse.eye(graph.shape[0])
    scale: Any = scipy.sparse.diags(np.asarray(looped.sum(1)).ravel() ** -0.5)
    return scipy.sparse.csr_array(scale @ looped @ scale, dtype=np.float32)


def read_problem(folder: Path) -> Problem:
    graph, x = (
        scipy.sparse.csr_matrix(scipy.io.mmread(folder / f"{name}.mtx"))
        for name in ("adjacency", "features")
    )
    labels, train = (np.load(folder / f"{name}.npy") for name in ("labels", "train"))
    x = scipy.sparse.csr_matrix(x.multiply(1 / abs(x).sum(1)), dtype=np.float32)
    return graph, x, train, labels[train]


def invent_problem(load: Callable[[], Any]) -> Problem:
    """Each node has 20 of 1,000 words and one of 7 classes; a tenth are trained on."""
    graph = load()
    nodes = graph.shape[0]
    words = np.random.default_rng(0).integers(50, size=(nodes, 20)) + 50 * np.arange(20)
    offsets = 20 * np.arange(nodes + 1)
    x = scipy.sparse.csr_array((random_array(words.size), words.ravel(), offsets))
    train = np.arange(0, nodes, 10)
    return graph, x, train, train % 7


def compare(bench: Bench, table: Table, name: str, problem: Problem) -> Run:
    graph, x, nodes, targets = problem
    a = normalize(graph)
    a.sort_indices()
    shapes = ((x.shape[1], HIDDEN), (HIDDEN, int(targets.max()) + 1))
    weights = [0.1 * random_array(*shape) for shape in shapes]
    ones = [np.ones(x.nnz, np.float32), np.ones((x.shape[0], HIDDEN), np.float32)]
    drawn = bench.run(bench.call(PROGRAMS / "gcn_dropout.mlir", [*ones, SEED, EPOCH]))

    def peer(ours: Run, model: Model) -> Side:
        make = partial(Trainer, model, x, weights, (nodes, targets))

        def verify(_: Any) -> None:
            masks = [torch.tensor(drawn.outputs[f"result{i}"]) for i in range(2)]
            theirs = make(fused=True).step(masks)
            check_outputs(ours, "result0 result2 result5", theirs, 1e-3)

        return bench.peer(make(fused=not bench.as_it_comes).step, verify)

    def peers(ours: Run) -> Peers:
        models = Models(a, x)
        return {
            "PyG, edge list": peer(ours, models.edge_list),
            "PyG, CSR": peer(ours, models.csr),
            "PyG, compiled": peer(ours, models.compiled_edge_list),
            "PyTorch alone": peer(ours, models.without_pyg),
        }

    state = [part for w in weights for part in (w, 0 * w, 0 * w)]
    call = bench.call(MODEL, [*state, a, x, nodes, targets, SEED, EPOCH], entry="step")
    ours, row = bench.compare(table, name, call, peers)
    if "vs best" in row:
        pyg = [figure for name, figure in row.items() if name.startswith("PyG")]
        row["vs best PyG"] = divide(min(pyg, key=lambda f: f.value), row[OURS])
    return ours


def run(bench: Bench) -> None:
    table = bench.add_table("gcn", "A GCN epoch", "PyG, edge list")
    costs = bench.add_table("gcn-costs", "SparseGrad's other costs for the GCN")
    problems = {f.name: partial(read_problem, f) for f in bench.files("graphs/*/")}
    for millions in (1, 10):
        generate = partial(inputs.power_law_graph, millions * 1_000_000)
        problems[f"power-law-{millions}M"] = partial(invent_problem, generate)
    for name, load in problems.items():
        if bench.wants(table, name):
            ours = compare(bench, table, name, load())
            costs.rows[name] = {
                "compiling": Figure(ours.compile_ms),
                "first epoch": Figure(ours.first_ms),
                "peak MB": Figure(ours.peak_bytes / 1e6),
            }
