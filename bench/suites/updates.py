"""A step of gradient descent on some rows of a table, beside a sparse nn.Embedding."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from harness import PROGRAMS, Bench, check, random_array
from tables import OURS, Table

BATCH, WIDTH, RATE = 4096, 64, 1000.0


def compare(bench: Bench, table: Table, case: str, size: int) -> None:
    import sparsegrad

    start = torch.from_numpy(random_array(size, WIDTH))
    rows = torch.from_numpy(np.random.default_rng(0).integers(size, size=BATCH))
    targets, rate = torch.from_numpy(random_array(BATCH, WIDTH)), torch.tensor(RATE)
    expected = start.index_add(
        0, rows, targets - start[rows], alpha=2 * RATE / targets.numel()
    )

    step, weights = sparsegrad.compile(PROGRAMS / "updates.mlir").step, start.clone()

    def ours() -> Any:
        return step(sparsegrad.donate(weights), rows, targets, rate)[0]

    embedding = torch.nn.Embedding.from_pretrained(start, freeze=False, sparse=True)
    optimizer = torch.optim.SGD(embedding.parameters(), RATE)

    def theirs() -> Any:
        optimizer.zero_grad()
        F.mse_loss(embedding(rows), targets).backward()
        optimizer.step()
        return embedding.weight.detach()

    steps: dict[str, Callable[[], Any]] = {OURS: ours, "PyTorch": theirs}
    verify = partial(check, case, expected)
    sides = {name: bench.peer(call, verify) for name, call in steps.items()}
    table.rows[case] = bench.make_row(bench.alternate(sides))


def run(bench: Bench) -> None:
    sys.path.insert(0, str(bench.build / "python"))
    title = f"A step on {BATCH:,} rows of a table of width {WIDTH}"
    table = bench.add_table("embedding-step", title)
    for size in (10_000, 100_000, 1_000_000):
        if bench.wants(table, case := f"{size:,} rows"):
            compare(bench, table, case, size)
