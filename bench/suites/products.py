"""A·X, its gradients and masked_matmul, beside MKL, PyTorch and the sparsifier."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import inputs
import scipy.sparse
import torch
from harness import PROGRAMS, Bench, Peers, Run, check, check_outputs, random_array
from peers import mkl, sparsifier
from peers.pytorch import to_csr
from tables import OURS, Figure, Row, Table, divide

WIDTHS = (16, 64, 256)
USUAL_WIDTH = 64
# Entries times width. Beyond this the slowest peers take many seconds a call.
MAX_WORK = 10**9
PROGRAM = PROGRAMS / "products.mlir"

Products = dict[str, Callable[[], Any]]


def list_products(bench: Bench, matrix: Any, x: Any) -> Products:
    a = to_csr(matrix)
    out = torch.empty(matrix.shape[0], x.shape[1]).numpy()
    return {
        "MKL": mkl.Product(matrix, x.numpy(), out),
        "A @ X": lambda: a @ x,
        "reduce=sum": lambda: torch.sparse.mm(a, x, "sum"),
        "sparsifier": sparsifier.compile_product(bench, matrix, x.numpy(), out),
    }


_ENTRY_TIMES: dict[int, float] = {}


def time_entry_in_l1(bench: Bench, width: int) -> float:
    """With 96 columns, a band of X takes 24 KB. Rows have 64 entries, at random."""
    if width not in _ENTRY_TIMES:
        keys = random_array(4096, 96)
        keys[keys.argsort().argsort() >= 64] = 0
        matrix = scipy.sparse.csr_array(keys)
        files = bench.save("l1", matrix), bench.save("l1-x", random_array(96, width))
        call = bench.call(PROGRAM, files, entry="product")
        best = min(bench.run(call, count=200).median_ms for _ in range(bench.rounds))
        _ENTRY_TIMES[width] = best / matrix.nnz
    return _ENTRY_TIMES[width]


class Case:
    """One matrix at one width."""

    def __init__(self, bench: Bench, name: str, matrix: Any, width: int) -> None:
        self.bench, self.name, self.matrix = bench, name, matrix
        # PyTorch's own arrays are aligned, which the peers gain from.
        self.x = torch.tensor(random_array(matrix.shape[1], width))
        self.g = torch.tensor(random_array(matrix.shape[0], width, seed=1))
        self.a_file = bench.save("a", matrix)
        self.x_file = bench.save("x", self.x.numpy())
        self.g_file = bench.save("g", self.g.numpy())
        self.products: Products = {}

    def compare(
        self, table: Table, peers: Callable[[Run], Peers], *operands: Any, **how: Any
    ) -> Row:
        call = self.bench.call(PROGRAM, operands, **how)
        return self.bench.compare(table, self.name, call, peers)[1]

    def as_peers(self, products: Products, expected: Any) -> Peers:
        return {
            name: self.bench.peer(call, partial(check, name, expected))
            for name, call in products.items()
        }

    def fastest(self, products: Products, expected: Any) -> Callable[[], Any]:
        sides = self.as_peers(products, expected)
        return products[min(sides, key=lambda name: sides[name]())]

    def sample(self, a: Any) -> Any:
        return torch.sparse.sampled_addmm(a, self.g, self.x.T, beta=0).values()

    def time_in_l1(self) -> float:
        """The time for as many entries, if all their operands were in the L1 cache."""
        width = self.x.shape[1]
        return time_entry_in_l1(self.bench, width) * int(self.matrix.nnz)

    def forward(self, table: Table) -> None:
        def peers(ours: Run) -> Peers:
            self.products = list_products(self.bench, self.matrix, self.x)
            return self.as_peers(self.products, ours.outputs["result0"])

        row = self.compare(table, peers, self.a_file, self.x_file, entry="product")
        if timed := self.products.keys() & row.keys():
            row["% of the L1 limit"] = Figure(100 * self.time_in_l1() / row[OURS].value)
            best = min(timed, key=lambda name: row[name].value)
            self.products = {best: self.products[best]}

    def new_pattern(self, table: Table) -> None:
        matrix, x = self.matrix, self.x

        def peers(ours: Run) -> Peers:
            out = torch.empty_like(self.g).numpy()
            products: Products = {
                "MKL": lambda: mkl.Product(matrix, x.numpy(), out, inspect=False)(),
                "A @ X": lambda: to_csr(matrix) @ x,
                "reduce=sum": lambda: torch.sparse.mm(to_csr(matrix), x, "sum"),
            }
            return self.as_peers(products, ours.outputs["result0"])

        operands = (matrix.indptr, matrix.indices, matrix.data, self.x_file)
        self.compare(table, peers, *operands, *matrix.shape, entry="product_new")

    def by_vector(self, table: Table, *, is_new: bool) -> None:
        matrix, x = self.matrix, self.x[:, 0]
        out = torch.empty(matrix.shape[0]).numpy()
        multiply = partial(mkl.Product, matrix, x.numpy(), out)
        products: Products = {
            "MKL": (lambda: multiply(inspect=False)()) if is_new else multiply(),
            "A @ X": (lambda: to_csr(matrix) @ x)
            if is_new
            else partial(torch.mv, to_csr(matrix), x),
        }
        arrays = (matrix.indptr, matrix.indices, matrix.data)
        self.compare(
            table,
            lambda ours: self.as_peers(products, ours.outputs["result0"][:, 0]),
            *(
                (*arrays, self.x_file, *matrix.shape)
                if is_new
                else (self.a_file, self.x_file)
            ),
            entry="product_new" if is_new else "product",
        )

    def maximum(self, table: Table) -> None:
        def peers(ours: Run) -> Peers:
            call = partial(torch.sparse.mm, to_csr(self.matrix), self.x, "amax")
            return self.as_peers({"reduce=amax": call}, ours.outputs["result0"])

        self.compare(table, peers, self.a_file, self.x_file, entry="maximum")

    def sampled(self, table: Table) -> None:
        def peers(ours: Run) -> Peers:
            call = partial(self.sample, to_csr(self.matrix))
            return self.as_peers({"sampled_addmm": call}, ours.outputs["result0"])

        operands = (self.a_file, self.g_file, self.x_file)
        self.compare(table, peers, *operands, entry="sampled")

    def training_peers(self, ours: Run) -> Peers:
        bench, matrix = self.bench, self.matrix
        forward = self.fastest(
            self.products or list_products(bench, matrix, self.x),
            ours.outputs["result0"],
        )
        backward = self.fastest(
            list_products(bench, matrix.T.tocsr(), self.g), ours.outputs["grad1"]
        )
        mask = to_csr(matrix)

        # With 32-bit indices, autograd goes wrong on a matrix of 2^31 cells.
        wide = math.prod(matrix.shape) >= 2**31
        a = to_csr(matrix, torch.int64 if wide else torch.int32).requires_grad_()
        x = self.x.detach().requires_grad_()

        def differentiate() -> tuple[Any, ...]:
            # The form with a reduction has the faster backward pass.
            y = torch.sparse.mm(a, x, "sum")
            a_grad, x_grad = torch.autograd.grad(y, (a, x), self.g)
            return y.detach(), a_grad.values(), x_grad

        verify = partial(check_outputs, ours, "result0 grad0 grad1")
        return {
            "best kernels": bench.peer(
                lambda: (forward(), self.sample(mask), backward()), verify
            ),
            "autograd": bench.peer(differentiate, verify),
        }

    def training(self, table: Table) -> None:
        row = self.compare(
            table,
            self.training_peers,
            self.a_file,
            self.x_file,
            entry="product",
            wrt=(0, 1),
            cotangents=[self.g_file],
        )
        if row.pop("vs best", None):
            for peer in ("best kernels", "autograd"):
                row[f"vs {peer}"] = divide(row[peer], row[OURS])


def run(bench: Bench) -> None:
    add = bench.add_table
    measurements: list[tuple[Callable[[Case, Table], None], Table, Sequence[int]]] = [
        (Case.forward, add("product", "A·X", "A @ X"), WIDTHS),
        (Case.training, add("training", "A·X with both gradients", "autograd"), WIDTHS),
        (Case.sampled, add("sampled", "masked_matmul", "sampled_addmm"), WIDTHS),
        (
            Case.new_pattern,
            add("new-pattern", "A·X on a new pattern", "A @ X"),
            [USUAL_WIDTH],
        ),
        *(
            (partial(Case.by_vector, is_new=is_new), add(key, title, "A @ X"), [1])
            for is_new, key, title in (
                (False, "spmv", "SpMV"),
                (True, "new-spmv", "SpMV on a new pattern"),
            )
        ),
        (Case.maximum, add("maximum", "Max aggregation", "reduce=amax"), [USUAL_WIDTH]),
    ]
    bench.settles = True
    loaders = inputs.matrices(bench)
    loaders["power-law-10M"] = partial(inputs.power_law_graph, 10_000_000)
    for name, load in loaders.items():
        matrix = cache(load)
        for width in (1, *WIDTHS):
            wanted = [
                (measure, table)
                for measure, table, widths in measurements
                if width in widths and bench.wants(table, f"{name} {width}")
            ]
            if wanted and matrix().nnz * width <= MAX_WORK:
                case = Case(bench, f"{name} {width}", matrix(), width)
                for measure, table in wanted:
                    measure(case, table)
