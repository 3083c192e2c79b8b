"""A linear layer with a pruned weight and both gradients, beside the dense layer."""

from functools import partial
from typing import Any

import inputs
import numpy as np
import scipy.sparse
import torch
from harness import PROGRAMS, Bench, Peers, Run, check_outputs, random_array
from peers.pytorch import step
from tables import Table

BATCH = 1024


def prune(rows: int, columns: int) -> Any:
    """Keeps a tenth of a random weight."""
    weight = random_array(rows, columns)
    return scipy.sparse.csr_array(weight * (np.abs(weight) > 0.9))


def compare(bench: Bench, table: Table, name: str, weight: Any) -> None:
    x, g = (random_array(BATCH, size, seed=1) for size in weight.shape[::-1])
    files = {"x": bench.save("x", x), "g": bench.save("g", g)}

    def describe(entry: str, matrix: Any) -> list[str]:
        return bench.call(
            PROGRAMS / "products.mlir",
            [files["x"], bench.save(entry, matrix)],
            entry=entry,
            wrt=(0, 1),
            cotangents=[files["g"]],
        )

    def peers(ours: Run) -> Peers:
        def verify(y: Any, x_grad: Any, weight_grad: Any) -> None:
            stored = np.asarray(weight_grad)[weight.tocoo().coords]
            check_outputs(ours, "result0 grad0 grad1", [y, x_grad, stored])

        call = describe("dense_linear", weight.toarray())
        dense = bench.run(call)
        verify(*(dense.outputs[key] for key in ("result0", "grad0", "grad1")))
        leaves = [torch.tensor(a, requires_grad=True) for a in (x, weight.toarray())]
        layer = torch.nn.functional.linear
        return {
            "dense, SparseGrad": bench.program_side(call, dense),
            "dense, PyTorch": bench.peer(
                partial(step, layer, leaves, leaves, torch.tensor(g)),
                lambda theirs: verify(*theirs),
            ),
        }

    bench.compare(table, name, describe("linear", weight), peers)


def run(bench: Bench) -> None:
    table = bench.add_table("pruned", "A pruned linear layer", "dense, PyTorch")
    bench.settles = True
    loaders = {k: load for k, load in inputs.matrices(bench).items() if "dlmc" in k}
    for shape in ((1024, 1024), (768, 3072)):
        loaders["random {} x {}".format(*shape)] = partial(prune, *shape)
    for name, load in loaders.items():
        if bench.wants(table, name):
            compare(bench, table, name, load())
