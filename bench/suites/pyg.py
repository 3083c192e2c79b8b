"""Unmodified PyG models under the torch.compile backend, beside eager and Inductor."""

import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, cycle
from typing import Any

import inputs
import numpy as np
import scipy.io
import torch
from harness import Bench, BenchError, Side
from peers.pytorch import step, to_csr, vary
from tables import OURS, Figure, Table, divide, median
from torch.nn import Linear, ReLU, Sequential
from torch_geometric import nn

W = 64


def mlp(width: int) -> Any:
    return Sequential(Linear(width, W), ReLU(), Linear(W, W))


LAYERS: dict[str, Callable[[], Any]] = {
    "GCN": lambda: nn.GCNConv(W, W),
    "SAGE": lambda: nn.SAGEConv(W, W),
    "GIN": lambda: nn.GINConv(mlp(W)),
    "GINE": lambda: nn.GINEConv(mlp(W)),
    "GAT": lambda: nn.GATConv(W, W // 4, heads=4),
    "GATv2": lambda: nn.GATv2Conv(W, W // 4, heads=4),
    "Transformer": lambda: nn.TransformerConv(W, W // 4, heads=4),
    "ResGated": lambda: nn.ResGatedGraphConv(W, W),
    "EdgeConv": lambda: nn.EdgeConv(mlp(2 * W)),
    "PNA": lambda: nn.PNAConv(
        W,
        W,
        ["mean", "min", "max", "std"],
        ["identity", "amplification", "attenuation"],
        torch.tensor([1, 5, 9, 3]),
    ),
}
# The layers that PyG computes by a sparse product if they are given a matrix.
TAKE_CSR = "GCN", "SAGE", "GIN"


def compile_apart(model: Any, backend: str) -> Any:
    """With an entry of its own in Dynamo's cache, whose size is limited."""

    def call(*arguments: Any) -> Any:
        return model(*arguments)

    call.__code__ = call.__code__.replace()
    return torch.compile(call, backend=backend, fullgraph=True)


def verify(
    expected: Sequence[Any], found: Sequence[Any], tolerance: float = 2e-2
) -> None:
    """By the norm: rounding may move a maximum, and its gradient, to another edge."""
    for k, (ours, theirs) in enumerate(zip(expected, found, strict=True)):
        # The bias of a softmax's keys has the gradient 0, and so only noise.
        scale = max(ours.norm(), 1e-3 * expected[-1].norm())
        if not (ours - theirs).norm() <= tolerance * scale:
            raise BenchError(f"output {k} differs from a peer's")


def measure_peak(call: Callable[[], Any]) -> int:
    """The most bytes that `call` holds of PyTorch's allocator."""
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = profile.profiler.kineto_results.events()
    changes = sorted(
        (e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]"
    )
    return int(max(accumulate(size for _, size in changes), default=0))


def compare_layer(
    bench: Bench, table: Table, case: str, matrix: Any, layer: Any, inductor: Any
) -> None:
    from sparsegrad.torch._parts import _DEVICES

    name = case.split()[0]
    ends = torch.from_numpy(np.stack(matrix.tocoo().coords[::-1]).astype(np.int64))
    # More orders of the edges than SparseGrad keeps graphs that it has seen once.
    first, *others = (vary(ends[:, torch.randperm(matrix.nnz)], 1) for _ in range(5))
    x = vary(torch.randn(matrix.shape[0], W, requires_grad=True))
    features = [vary(torch.randn(matrix.nnz, W))] if name == "GINE" else []
    leaves, cotangent = [x, *layer.parameters()], torch.randn_like(x)

    def bind(function: Any, graph: Any = first) -> Callable[[], Any]:
        return partial(step, function, [x, graph, *features], leaves, cotangent)

    _DEVICES.clear()
    ours = compile_apart(layer, "sparsegrad")
    check = partial(verify, bind(ours)())
    our_bytes = measure_peak(bind(ours)) + _DEVICES[False].open().peak_bytes
    calls = {OURS: bind(ours), "eager": bind(layer), "Inductor": bind(inductor)}
    sides: dict[str, Side] = {
        side: bench.peer(call, check) for side, call in calls.items()
    }
    graphs = cycle(others)
    sides["new graph"] = bench.peer(lambda: bind(ours, next(graphs))(), lambda _: None)
    if name in TAKE_CSR:
        # PyG adds a loop even to a node that has one in a matrix, so GCN is not compared.
        pattern = matrix.copy()
        pattern.data[:] = 1
        csr = bind(layer, to_csr(pattern, torch.int64))
        sides["CSR"] = bench.peer(
            csr,
            check if name != "GCN" or not matrix.diagonal().any() else lambda _: None,
        )
    times = bench.alternate(sides)

    row = table.rows[case] = bench.make_row({side: times[side] for side in calls})
    best = min(("eager", "Inductor"), key=lambda side: row[side].value)
    row["vs best, new graph"] = divide(row[best], median(times["new graph"]))
    if "CSR" in times:
        row["CSR"] = median(times["CSR"])
        row["vs CSR"] = divide(row["CSR"], row[OURS])
    row["SparseGrad, MB"] = Figure(our_bytes / 1e6)
    row["vs best, memory"] = Figure(measure_peak(calls[best]) / our_bytes)


def compare_model(
    bench: Bench, table: Table, case: str, model: Any, batches: list[Any]
) -> None:
    """A step takes the next of `batches`."""
    leaves = list(model.parameters())
    cotangent = torch.randn_like(model(*batches[0]))

    def make_call(function: Any) -> Callable[[], Any]:
        stream = cycle(batches)
        return lambda: step(function, next(stream), leaves, cotangent)

    ours = compile_apart(model, "sparsegrad")
    check = partial(verify, make_call(ours)())
    sides = {OURS: make_call(ours), "eager": make_call(model)}
    table.rows[case] = bench.make_row(
        bench.alternate({side: bench.peer(call, check) for side, call in sides.items()})
    )


class GraphClassifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.GIN(W, W, 3)

    def forward(self, x: Any, edge_index: Any, batch: Any) -> Any:
        return nn.global_add_pool(self.layers(x, edge_index), batch, 32)


def make_small_graphs() -> list[Any]:
    """32 graphs of 10 to 40 nodes, with about two edges for each node."""
    sizes = torch.randint(10, 41, (32,))
    batch = torch.arange(32).repeat_interleave(sizes)
    owner = batch.repeat(2)
    ends = (torch.rand(2, len(owner)) * sizes[owner]).long() + (
        sizes.cumsum(0) - sizes
    )[owner]
    return [vary(torch.randn(len(batch), W)), vary(ends, 1), vary(batch)]


def compare_small(bench: Bench) -> None:
    table = bench.add_table(
        "pyg-small", "Whole models on small inputs, forward and backward"
    )
    if bench.wants(table, case := "GIN, 3 layers, a new batch of 32 small graphs"):
        compare_model(
            bench,
            table,
            case,
            GraphClassifier(),
            [make_small_graphs() for _ in range(8)],
        )
    for folder in bench.files("graphs/cora"):
        x: Any = scipy.io.mmread(folder / "features.mtx")
        adjacency: Any = scipy.io.mmread(folder / "adjacency.mtx")
        batch = [
            torch.tensor(x.toarray(), dtype=torch.float32),
            torch.tensor(np.stack(adjacency.coords)).long(),
        ]
        models = {
            "GCN": nn.GCN(x.shape[1], 16, 2, 7),
            "GAT": nn.GAT(x.shape[1], W, 2, 7, heads=8),
        }
        for name, model in models.items():
            if bench.wants(table, case := f"{name}, 2 layers, Cora"):
                compare_model(bench, table, case, model, [batch])


def time_compiler(name: str) -> float:
    """The ms of a first step that go to the importer, the compiler and the loader."""
    import sparsegrad.torch
    from sparsegrad._program import Program

    # A collection of PyTorch's objects takes 0.3 s, wherever it happens to fall.
    gc.disable()
    spent = []

    def watch(owner: Any, attribute: str) -> None:
        function = getattr(owner, attribute)

        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            spent.append(time.perf_counter() - start)
            return result

        setattr(owner, attribute, timed)

    watch(Program, "compile")
    watch(sparsegrad.torch._parts, "_build_part")
    watch(sparsegrad.torch._importer.Importer, "add_all")
    model = sparsegrad.torch.compile(
        getattr(nn, name)(W, W, 3, **({"heads": 4} if name == "GAT" else {}))
    )
    model(torch.randn(100, W), torch.randint(100, (2, 500))).sum().backward()
    return 1000 * sum(spent)


def measure_compiler(bench: Bench) -> None:
    table = bench.add_table(
        "pyg-compile", "SparseGrad's part of a first step of three layers"
    )
    for name in ("GCN", "GIN", "GAT"):
        if bench.wants(table, name):
            script = (
                f"from suites.pyg import time_compiler; print(time_compiler({name!r}))"
            )
            environment = os.environ | {
                "PYTHONPATH": os.pathsep.join(sys.path),
                "SPARSEGRAD_CACHE_DIR": str(bench.scratch / name),
            }
            table.rows[name] = {
                column: Figure(
                    float(
                        subprocess.check_output(
                            [sys.executable, "-c", script], env=environment
                        )
                    )
                )
                for column in ("compiling", "from the cache")
            }


def run(bench: Bench) -> None:
    if bench.against or bench.as_it_comes:
        return
    sys.path.insert(0, str(bench.build / "python"))
    os.environ["SPARSEGRAD_CACHE_DIR"] = str(bench.scratch / "cache")
    import sparsegrad.torch  # noqa: F401

    torch.manual_seed(0)
    table = bench.add_table("pyg-layers", "PyG's layers, forward and backward")
    for name, make in LAYERS.items():
        layer = make()
        inductor = compile_apart(layer, "inductor")
        for graph, load in inputs.matrices_or_generated(bench).items():
            if bench.wants(table, case := f"{name} {graph}"):
                matrix = load()
                if matrix.shape[0] == matrix.shape[1]:
                    compare_layer(bench, table, case, matrix, layer, inductor)
    compare_small(bench)
    measure_compiler(bench)
