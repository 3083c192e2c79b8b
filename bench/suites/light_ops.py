"""Activations, losses, pooling and folding beside PyTorch, forward plus backward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from harness import Array, Bench, Table, check, random_array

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


def measure(bench: Bench, case: Case) -> dict[str, float]:
    inputs = [
        torch.tensor(x, requires_grad=i in case.wrt)
        for i, x in enumerate(case.operands)
    ]
    shape = case.reference(*inputs).shape
    cotangent = torch.tensor(random_array(*shape, 1)[..., 0])

    def step() -> tuple[torch.Tensor, ...]:
        y = case.reference(*inputs)
        return y.detach(), *torch.autograd.grad(
            y, [inputs[i] for i in case.wrt], cotangent
        )

    theirs = bench.time(step)
    names = [f"!a{i}" for i in range(len(inputs))]
    aliases = {"!y": format_type(shape, "f32"), "!i": format_type(shape, "i64")}
    for name, x in zip(names, case.operands, strict=True):
        aliases[name] = format_type(x.shape, "f32" if x.dtype.kind == "f" else "i64")
    program = "".join(f"{name} = {type_}\n" for name, type_ in aliases.items())
    program += (
        f"func.func @main({', '.join(f'%{n[1:]}: {n}' for n in names)}) -> !y {{\n"
    )
    program += case.body.replace("TYPES", ", ".join(names)) + "\nreturn %y : !y\n}"
    ours = bench.run(
        program,
        case.operands,
        wrt=case.wrt,
        cotangents=[cotangent.numpy()],
        expected_ms=theirs,
    )
    for output, expected in zip(
        ["result0", *(f"grad{i}" for i in case.wrt)], step(), strict=True
    ):
        check(f"{case.name}: {output}", ours.outputs[output], expected, tolerance=1e-3)
    return {"SparseGrad": ours.ms, "PyTorch": theirs, "vs PyTorch": theirs / ours.ms}


def run(bench: Bench) -> None:
    for title, cases in (
        ("Fused chains", list_chains()),
        ("Single light ops", list_cases()),
    ):
        table = Table(f"{title}, forward and backward")
        for case in cases:
            if bench.wants(case.name):
                table.add(case.name, measure(bench, case))
        table.print()
