"""Activations, losses, pooling and folding beside PyTorch, forward plus backward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from harness import Array, Bench, Peers, Run, Side, check_outputs, random_array
from peers.pytorch import compiled, step
from tables import Table

ROWS, COLUMNS = 4096, 1024


@dataclass
class Case:
    name: str
    # `OP` stands for the op on the arguments, `TYPES` for theirs.
    body: str
    operands: Sequence[Array]
    reference: Callable[..., torch.Tensor]
    wrt: Sequence[int] = (0,)


def single(
    name: str,
    operands: Sequence[Array],
    reference: Callable[..., torch.Tensor] | None = None,
    attrs: str = "",
) -> Case:
    arguments = ", ".join(f"%a{i}" for i in range(len(operands)))
    results = "%y, %i" if name.startswith("max_pool") else "%y"
    types = "!y, !i" if name.startswith("max_pool") else "!y"
    body = f"{results} = sgrad.{name} {arguments} {{{attrs}}} : (TYPES) -> ({types})"
    return Case(name, body, operands, reference or getattr(F, name))


def list_cases() -> list[Case]:
    x, other = 3 * random_array(ROWS, COLUMNS), random_array(ROWS, COLUMNS, seed=1)
    unit, positive = x / 3.1, abs(x) / 3.1 + 0.01
    classes = np.random.default_rng(0).integers(COLUMNS, size=ROWS)
    image, volume = random_array(16, 64, 56, 56), random_array(4, 32, 16, 32, 32)
    cases = [
        single(name, [x])
        for name in [
            "relu",
            "tanh",
            "sigmoid",
            "elu",
            "glu",
            "hardtanh",
            "leaky_relu",
            "softplus",
            "softshrink",
        ]
    ]
    cases.append(single("log_sigmoid", [x], F.logsigmoid))
    cases.append(single("log_softmax", [x], partial(F.log_softmax, dim=-1)))
    cases.append(single("pow", [positive], lambda x: x**1.7, "exponent = 1.7"))
    for name in [
        "abs",
        "neg",
        "square",
        "sin",
        "sinh",
        "tan",
        "asin",
        "asinh",
        "atan",
        "atanh",
        "log1p",
        "expm1",
        "exp",
    ]:
        cases.append(single(name, [unit], getattr(torch, name)))
    for name in ("log", "sqrt"):
        cases.append(single(name, [positive], getattr(torch, name)))

    for name in ("l1_loss", "mse_loss", "smooth_l1_loss", "soft_margin_loss"):
        cases.append(single(name, [x, other]))
    cases.append(single("binary_cross_entropy", [positive, abs(other)]))
    cases.append(single("nll_loss", [x, classes]))
    pixels = np.random.default_rng(0).integers(64, size=(16, 56, 56))
    cases.append(single("nll_loss2d", [image, pixels], F.nll_loss))
    cases.append(single("multi_margin_loss", [x, classes]))
    lists = np.full((ROWS, 64), -1)
    lists[:, :4] = (classes[:, None] + np.arange(4)) % 64
    cases.append(single("multilabel_margin_loss", [x[:, :64].copy(), lists]))

    for rank, data in ((2, image), (3, volume)):
        for kind in ("avg", "max"):
            name = f"{kind}_pool{rank}d"
            pool = partial(getattr(F, name), kernel_size=2)
            cases.append(single(name, [data], pool, "kernel_size = array<i64: 2>"))
        pooled, places = getattr(F, f"max_pool{rank}d")(
            torch.tensor(data), 2, return_indices=True
        )
        name, size = f"max_unpool{rank}d", ", ".join(map(str, data.shape[2:]))
        unpool = partial(getattr(F, name), kernel_size=2)
        cases.append(
            single(
                name,
                [pooled.numpy(), places.numpy()],
                unpool,
                f"output_size = array<i64: {size}>",
            )
        )
    window = "kernel_size = array<i64: 3>, padding = array<i64: 1>"
    cases.append(
        single(
            "im2col", [image[:2]], partial(F.unfold, kernel_size=3, padding=1), window
        )
    )
    fold = partial(F.fold, output_size=56, kernel_size=3, padding=1)
    cases.append(
        single(
            "col2im",
            [random_array(2, 576, 3136)],
            fold,
            f"{window}, output_size = array<i64: 56>",
        )
    )
    return cases


def list_chains() -> list[Case]:
    x, target = random_array(ROWS, COLUMNS), random_array(ROWS, COLUMNS, seed=1)
    return [
        Case(
            f"bias, {activation}, {loss}",
            f"""%z = sgrad.bias_add %a0, %a1 : (!a0, !a1) -> !a0
                %h = sgrad.{activation} %z : (!a0) -> !a0
                %y = sgrad.{loss} %h, %a2 : (!a0, !a2) -> !y""",
            [x, random_array(COLUMNS), target],
            partial(chain, getattr(F, activation), getattr(F, loss)),
            wrt=(0, 1),
        )
        for activation, loss in (
            ("relu", "mse_loss"),
            ("tanh", "l1_loss"),
            ("elu", "smooth_l1_loss"),
        )
    ]


def chain(
    activation: Callable[..., torch.Tensor],
    loss: Callable[..., torch.Tensor],
    x: torch.Tensor,
    bias: torch.Tensor,
    target: torch.Tensor,
) -> torch.Tensor:
    return loss(activation(x + bias), target)


def format_type(shape: Sequence[int], element: str) -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def write_program(case: Case, shape: Sequence[int]) -> str:
    names = [f"!a{i}" for i in range(len(case.operands))]
    aliases = {"!y": format_type(shape, "f32"), "!i": format_type(shape, "i64")}
    for name, x in zip(names, case.operands, strict=True):
        aliases[name] = format_type(x.shape, "f32" if x.dtype.kind == "f" else "i64")
    program = "".join(f"{name} = {type_}\n" for name, type_ in aliases.items())
    program += (
        f"func.func @main({', '.join(f'%{n[1:]}: {n}' for n in names)}) -> !y {{\n"
    )
    return (
        program + case.body.replace("TYPES", ", ".join(names)) + "\nreturn %y : !y\n}"
    )


def compare(bench: Bench, table: Table, case: Case) -> None:
    shape = case.reference(*map(torch.from_numpy, case.operands)).shape
    g = random_array(*shape, 1)[..., 0]
    outputs = " ".join(["result0", *(f"grad{i}" for i in case.wrt)])

    def peers(ours: Run) -> Peers:
        def peer(function: Any, layout: Any = torch.contiguous_format) -> Side:
            tensors = map(torch.tensor, (*case.operands, g))
            *inputs, cotangent = (
                t.to(memory_format=layout) if t.ndim > 3 else t for t in tensors
            )
            leaves = [inputs[i].requires_grad_() for i in case.wrt]
            return bench.peer(
                partial(step, function, inputs, leaves, cotangent),
                partial(check_outputs, ours, outputs, tolerance=1e-3),
            )

        sides = {
            "eager": peer(case.reference),
            "compiled": peer(compiled(case.reference)),
        }
        if "pool" in case.name:
            last = torch.channels_last if g.ndim == 4 else torch.channels_last_3d
            sides["channels_last"] = peer(case.reference, last)
        return sides

    program = write_program(case, shape)
    call = bench.call(program, case.operands, wrt=case.wrt, cotangents=[g])
    bench.compare(table, case.name, call, peers)


def run(bench: Bench) -> None:
    for key, title, cases in (
        ("chains", "Fused chains", list_chains()),
        ("single-ops", "Single ops", list_cases()),
    ):
        table = bench.add_table(key, f"{title}, forward and backward", "eager")
        for case in cases:
            if bench.wants(table, case.name):
                compare(bench, table, case)
