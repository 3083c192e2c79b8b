"""Softmax, layer norm and cross-entropy beside PyTorch, forward plus backward."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from harness import (
    PROGRAMS,
    Array,
    Bench,
    Peers,
    Run,
    Side,
    check_outputs,
    random_array,
)
from peers.pytorch import compiled, step
from tables import Table

ELEMENTS = 1 << 22
WIDTHS = (7, 64, 1024)


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> Any:
    return F.layer_norm(x, weight.shape, weight, bias)


def compare(
    bench: Bench,
    table: Table,
    entry: str,
    reference: Callable[..., torch.Tensor],
    operands: list[Array],
) -> None:
    width = operands[0].shape[1]
    case = f"{entry}, width {width}"
    if not bench.wants(table, case):
        return
    inputs = list(map(torch.tensor, operands))
    wrt = [i for i, x in enumerate(inputs) if x.is_floating_point()]
    g = random_array(*reference(*inputs).shape, 1)[..., 0]
    leaves = [inputs[i].requires_grad_() for i in wrt]
    outputs = " ".join(["result0", *(f"grad{i}" for i in wrt)])

    def peers(ours: Run) -> Peers:
        def peer(function: Any) -> Side:
            return bench.peer(
                partial(step, function, inputs, leaves, torch.tensor(g)),
                partial(check_outputs, ours, outputs, tolerance=1e-3),
            )

        return {"eager": peer(reference), "compiled": peer(compiled(reference))}

    program = (PROGRAMS / "rows.mlir.in").read_text().replace("WIDTH", str(width))
    call = bench.call(program, operands, entry=entry, wrt=wrt, cotangents=[g])
    bench.compare(table, case, call, peers)


def run(bench: Bench) -> None:
    table = bench.add_table("rows", "Ops on rows, forward and backward", "eager")
    for width in WIDTHS:
        x = 3 * random_array(ELEMENTS // width, width)
        affine = [random_array(width, seed=seed) for seed in (1, 2)]
        labels = np.random.default_rng(0).integers(width, size=len(x))
        compare(bench, table, "softmax", partial(F.softmax, dim=-1), [x])
        compare(bench, table, "layer_norm", layer_norm, [x, *affine])
        compare(bench, table, "cross_entropy", F.cross_entropy, [x, labels])
