"""Dense convolutions and both their gradients, beside PyTorch."""

from functools import partial
from typing import Any

import torch
from harness import Bench, Peers, Run, Side, check_outputs, random_array
from peers.pytorch import compiled, step
from tables import Table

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
    bench: Bench,
    table: Table,
    case: str,
    op: str,
    shapes: tuple[Shape, Shape],
    options: dict[str, int],
) -> None:
    arrays = [random_array(*shape) for shape in shapes]
    function = getattr(torch, op.replace("_depthwise", "").replace("_dilated", ""))
    groups = shapes[0][1] if "depthwise" in op else 1
    convolve = partial(function, groups=groups, **options)
    shape = convolve(*(torch.empty(s, device="meta") for s in shapes)).shape
    g = random_array(*shape, seed=1)

    def peers(ours: Run) -> Peers:
        def peer(function: Any, layout: Any) -> Side:
            """The operands are in the layout beforehand, and the results stay in it."""
            *leaves, cotangent = (
                torch.tensor(a).to(memory_format=layout) for a in (*arrays, g)
            )
            leaves = [leaf.requires_grad_() for leaf in leaves]
            return bench.peer(
                partial(step, function, leaves, leaves, cotangent),
                partial(check_outputs, ours, "result0 grad0 grad1"),
            )

        last = torch.channels_last if g.ndim == 4 else torch.channels_last_3d
        return {
            "eager": peer(convolve, torch.contiguous_format),
            "channels_last": peer(convolve, last),
            "compiled": peer(compiled(convolve), last),
        }

    program = write_program(op, [*arrays, g], options)
    call = bench.call(program, arrays, wrt=(0, 1), cotangents=[g])
    bench.compare(table, case, call, peers)


def run(bench: Bench) -> None:
    title = "Dense convolutions, forward and both gradients"
    table = bench.add_table("dense-conv", title, "eager")
    for op, x, weight, stride, padding, dilation in CASES:
        options = {"stride": stride, "padding": padding}
        if dilation > 1:
            options["dilation"] = dilation
        case = f"{op} {spell(x)} by {spell(weight)}, stride {stride}"
        if bench.wants(table, case):
            compare(bench, table, case, op, (x, weight), options)
