"""A·X, its gradients and masked_matmul, beside MKL, PyTorch and the sparsifier."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import inputs
import torch
from harness import PROGRAMS, Bench, Table, check, random_array
from peers import mkl, sparsifier

WIDTHS = (16, 64, 256)
PROGRAM = PROGRAMS / "products.mlir"


def to_torch(matrix: Any, index: Any = torch.int32) -> Any:
    pattern = (torch.from_numpy(a).to(index) for a in (matrix.indptr, matrix.indices))
    return torch.sparse_csr_tensor(
        *pattern, torch.from_numpy(matrix.data), matrix.shape
    )


def product_peers(bench: Bench, matrix: Any, x: Any) -> dict[str, Callable[[], Any]]:
    a = to_torch(matrix)
    out = torch.empty(matrix.shape[0], x.shape[1]).numpy()
    return {
        "MKL": mkl.Product(matrix, x.numpy(), out),
        "A @ X": lambda: a @ x,
        "reduce=sum": lambda: torch.sparse.mm(a, x, "sum"),
        "sparsifier": sparsifier.compile_product(bench, matrix, x.numpy(), out),
    }


class Case:
    """One matrix at one width."""

    def __init__(self, bench: Bench, matrix: Any, width: int) -> None:
        self.bench, self.matrix = bench, matrix
        # PyTorch's own arrays are aligned, which the peers gain from.
        self.x = torch.tensor(random_array(matrix.shape[1], width))
        self.g = torch.tensor(random_array(matrix.shape[0], width, seed=1))
        self.a_file = bench.save("a", matrix)
        self.x_file = bench.save("x", self.x.numpy())
        self.g_file = bench.save("g", self.g.numpy())
        self.expected_ms = matrix.nnz * width / 1e7

    def run(self, entry: str, *files: Any, **options: Any) -> Any:
        return self.bench.run(
            PROGRAM, files, entry=entry, expected_ms=self.expected_ms, **options
        )

    def forward(self) -> dict[str, float]:
        ours = self.run("product", self.a_file, self.x_file)
        self.peers = {
            name: self.bench.time(call, partial(check, name, ours.outputs["result0"]))
            for name, call in product_peers(self.bench, self.matrix, self.x).items()
        }
        best = min(self.peers.values())
        return {"SparseGrad": ours.ms, **self.peers, "vs best": best / ours.ms}

    def sampled(self) -> dict[str, float]:
        ours = self.run("sampled", self.a_file, self.g_file, self.x_file)
        a = to_torch(self.matrix)
        self.sampled_ms = self.bench.time(
            lambda: torch.sparse.sampled_addmm(a, self.g, self.x.T, beta=0).values(),
            partial(check, "sampled_addmm", ours.outputs["result0"]),
        )
        return {
            "SparseGrad": ours.ms,
            "sampled_addmm": self.sampled_ms,
            "vs it": self.sampled_ms / ours.ms,
        }

    def training(self) -> dict[str, float]:
        """Needs the peers' times from `forward` and `sampled`."""
        ours = self.run(
            "product", self.a_file, self.x_file, wrt=(0, 1), cotangents=[self.g_file]
        )
        transposed = product_peers(self.bench, self.matrix.T.tocsr(), self.g)
        # To keep the run short, the two fastest on A are tried on its transpose.
        transposed_ms = min(
            self.bench.time(
                transposed[name], partial(check, name, ours.outputs["grad1"])
            )
            for name in sorted(self.peers, key=self.peers.__getitem__)[:2]
        )
        kernels = min(self.peers.values()) + transposed_ms + self.sampled_ms

        # With 32-bit indices, autograd goes wrong on a matrix of 2^31 cells.
        wide = math.prod(self.matrix.shape) >= 2**31
        a = to_torch(self.matrix, torch.int64 if wide else torch.int32).requires_grad_()
        x = self.x.detach().requires_grad_()

        def differentiate() -> Any:
            # The form with a reduction has the faster backward pass.
            return torch.autograd.grad(torch.sparse.mm(a, x, "sum"), (a, x), self.g)

        def check_gradients(gradients: Any) -> None:
            check("A's gradient", ours.outputs["grad0"], gradients[0].values())
            check("X's gradient", ours.outputs["grad1"], gradients[1])

        autograd = self.bench.time(differentiate, check_gradients)
        return {
            "SparseGrad": ours.ms,
            "best kernels": kernels,
            "autograd": autograd,
            "vs kernels": kernels / ours.ms,
            "vs autograd": autograd / ours.ms,
        }


def run(bench: Bench) -> None:
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    tables = {
        Case.forward: Table("A·X"),
        Case.sampled: Table("masked_matmul"),
        Case.training: Table("A·X with both gradients"),
    }
    loaders = inputs.matrices(bench)
    loaders["power-law-20M"] = partial(inputs.power_law_graph, 20_000_000)
    for name, load in loaders.items():
        widths = [width for width in WIDTHS if bench.wants(f"{name} {width}")]
        matrix = load() if widths else None
        for width in widths:
            case = Case(bench, matrix, width)
            for measure, table in tables.items():
                table.add(f"{name} {width}", measure(case))
    for table in tables.values():
        table.print()
