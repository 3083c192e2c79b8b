"""Dense products and topk, each alone under the PyTorch backend, beside eager mode."""

import os
import sys
from collections.abc import Callable
from functools import partial

import torch
from harness import Bench
from tables import OURS, Table

from suites.pyg import verify

# The rows, terms and columns of a product.
PRODUCTS = (100_000, 64, 64), (100_000, 128, 128), (2048, 2048, 2048)
# The rows, their length, and how many are chosen.
SELECTIONS = (2048, 1024, 20), (64, 100_000, 100)


def compare(
    bench: Bench,
    table: Table,
    case: str,
    function: Callable[..., torch.Tensor],
    *operands: torch.Tensor,
) -> None:
    import sparsegrad.torch  # noqa: F401

    if not bench.wants(table, case):
        return
    torch.compiler.reset()
    forms = {OURS: torch.compile(function, backend="sparsegrad"), "eager": function}
    expected = [function(*operands).float()]
    sides = {
        name: bench.peer(
            partial(form, *operands), lambda y: verify(expected, [y.float()])
        )
        for name, form in forms.items()
    }
    table.rows[case] = bench.make_row(bench.alternate(sides))


def select(count: int, x: torch.Tensor) -> torch.Tensor:
    return x.topk(count).values


def run(bench: Bench) -> None:
    if bench.against or bench.as_it_comes:
        return
    sys.path.insert(0, str(bench.build / "python"))
    os.environ["SPARSEGRAD_CACHE_DIR"] = str(bench.scratch / "cache")
    table = bench.add_table("backend-ops", "Single ops under the backend")
    types = {"f32": torch.float32}
    # Without the instructions, PyTorch emulates bf16 very slowly.
    if torch.cpu._is_avx512_bf16_supported():
        types["bf16"] = torch.bfloat16
    add = partial(compare, bench, table)
    for name, dtype in types.items():
        for m, k, n in PRODUCTS:
            x, w = torch.randn(m, k).to(dtype), torch.randn(k, n).to(dtype)
            add(f"{name} product, {m:,} x {k:,} x {n:,}", lambda x, w: x @ w, x, w)
        x, g = torch.randn(2, 100_000, 128).to(dtype)
        add(f"{name} weight gradient, 128 x 100,000 x 128", lambda x, g: x.T @ g, x, g)
    for rows, length, count in SELECTIONS:
        case = f"topk, {count} of {length:,} in {rows:,} rows"
        x = torch.randn(rows, length)
        add(case, partial(select, count), x)
