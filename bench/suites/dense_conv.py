"""Dense convolutions and both their gradients, beside PyTorch."""

from typing import Any

import torch
from harness import Bench, Table, check, random_array

Shape = tuple[int, ...]

# The op, x's shape, the weight's shape, the stride, the padding and the dilation.
CASES: list[tuple[str, Shape, Shape, int, int, int]] = [
    ("conv2d", (16, 3, 112, 112), (64, 3, 7, 7), 2, 3, 1),
    ("conv2d", (16, 64, 56, 56), (64, 64, 3, 3), 1, 1, 1),
    ("conv2d", (16, 256, 14, 14), (256, 256, 3, 3), 1, 1, 1),
    ("conv2d", (16, 256, 28, 28), (64, 256, 1, 1), 1, 0, 1),
    ("conv2d", (32, 16, 32, 32), (16, 16, 3, 3), 1, 1, 1),
    ("conv3d", (2, 16, 32, 32, 32), (32, 16, 3, 3, 3), 1, 1, 1),
    ("conv_depthwise2d", (16, 128, 56, 56), (128, 1, 3, 3), 1, 1, 1),
    ("conv_depthwise2d", (16, 128, 56, 56), (128, 1, 3, 3), 2, 1, 1),
    ("conv_dilated2d", (8, 64, 40, 40), (64, 64, 3, 3), 1, 2, 2),
    ("conv_dilated3d", (2, 16, 24, 24, 24), (16, 16, 3, 3, 3), 1, 2, 2),
    ("conv_transpose2d", (16, 128, 16, 16), (128, 64, 4, 4), 2, 1, 1),
    ("conv_transpose3d", (2, 32, 16, 16, 16), (32, 16, 2, 2, 2), 2, 0, 1),
]


def spell(shape: Shape) -> str:
    return "x".join(map(str, shape))


def write_program(op: str, tensors: list[Any], options: dict[str, int]) -> str:
    x, weight, y = (f"tensor<{spell(tensor.shape)}xf32>" for tensor in tensors)
    attributes = ", ".join(
        f"{name} = array<i64: {', '.join([str(value)] * (tensors[0].ndim - 2))}>"
        for name, value in options.items()
    )
    return f"""func.func @main(%x: {x}, %w: {weight}) -> {y} {{
      %y = sgrad.{op} %x, %w {{{attributes}}} : ({x}, {weight}) -> {y}
      return %y : {y}
    }}"""


def compare(
    bench: Bench, op: str, shapes: tuple[Shape, Shape], options: dict[str, int]
) -> dict[str, float]:
    arrays = [random_array(*shape) for shape in shapes]
    x, weight = (torch.tensor(array, requires_grad=True) for array in arrays)
    peer = getattr(torch, op.replace("_depthwise", "").replace("_dilated", ""))
    groups = x.shape[1] if "depthwise" in op else 1
    g = torch.tensor(
        random_array(*peer(x, weight, groups=groups, **options).shape, seed=1)
    )

    def step() -> tuple[Any, ...]:
        y = peer(x, weight, groups=groups, **options)
        return y.detach(), *torch.autograd.grad(y, (x, weight), g)

    def verify(theirs: tuple[Any, ...]) -> None:
        for name, expected in zip(("result0", "grad0", "grad1"), theirs, strict=True):
            check(f"{op}'s {name}", ours.outputs[name], expected)

    program = write_program(op, [x, weight, g], options)
    ours = bench.run(
        program, arrays, wrt=(0, 1), cotangents=[g.numpy()], expected_ms=25
    )
    theirs = bench.time(step, verify)
    return {"SparseGrad": ours.ms, "PyTorch": theirs, "vs it": theirs / ours.ms}


def run(bench: Bench) -> None:
    table = Table("Dense convolutions, forward and both gradients")
    for op, x, weight, stride, padding, dilation in CASES:
        options = {"stride": stride, "padding": padding}
        if dilation > 1:
            options["dilation"] = dilation
        case = f"{op} {spell(x)} by {spell(weight)}, stride {stride}"
        if bench.wants(case):
            table.add(case, compare(bench, op, (x, weight), options))
    table.print()
