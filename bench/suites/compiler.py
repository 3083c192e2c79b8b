"""The time to compile a deep model, and the memory that a checkpoint saves."""

import random
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse
from harness import Bench, Call, Peers, Run, check_outputs, random_array
from tables import OURS, Figure

WIDTH = 16
TYPES = f"""
#CSR = #sparse_tensor.encoding<{{map = (i, j) -> (i: dense, j: compressed)}}>
!a = tensor<?x?xf32, #CSR>
!x = tensor<?x{WIDTH}xf32>
!w = tensor<{WIDTH}x{WIDTH}xf32>
"""
# N stands for a number.
ACTIVATIONS = (
    "elu ARG {alpha = N}",
    "hardtanh ARG {max_val = N}",
    "leaky_relu ARG {negative_slope = N}",
    "softplus ARG {beta = N}",
    "softshrink ARG {lambd = N}",
)


def write_equal_layers(count: int) -> str:
    """Residual graph convolutions, from %x0 to %x<count>."""
    return "".join(
        f"""
        %p{i} = sgrad.matmul %x{i}, %w : (!x, !w) -> !x
        %q{i} = sgrad.matmul %a, %p{i} : (!a, !x) -> !x
        %r{i} = sgrad.tanh %q{i} : (!x) -> !x
        %x{i + 1} = sgrad.add %x{i}, %r{i} : (!x, !x) -> !x"""
        for i in range(count)
    )


def write_different_layers(count: int) -> str:
    """The same with an activation of its own in each layer, so that no two layers
    can share their generated code."""
    pick, layers = random.Random(0), write_equal_layers(count)
    for i in range(count):
        op = pick.choice(ACTIVATIONS).replace("N", f"{pick.uniform(0.5, 1):.9f}")
        layers = layers.replace(f"tanh %q{i} ", op.replace("ARG", f"%q{i}") + " ")
    return layers


def describe_call(bench: Bench, body: str, nodes: int) -> Call:
    """Differentiates the %y that `body` computes from %a, %x0 and %w."""
    x = random_array(nodes, WIDTH)
    a = scipy.sparse.csr_array(scipy.sparse.eye(nodes, dtype=np.float32))
    program = f"{TYPES}func.func @main(%a: !a, %x0: !x, %w: !w) -> !x {{{body}\n}}"
    inputs = [a, x, random_array(WIDTH, WIDTH) / 100]
    return bench.call(program, inputs, wrt=[2], cotangents=[x])


def time_compiling(bench: Bench) -> None:
    def compile_with(call: Call, build: Path) -> float:
        return bench.run(call, build, 1).compile_ms

    table = bench.add_table("compiling", "Compiling a model and its gradient")
    writers = {"equal": write_equal_layers, "different": write_different_layers}
    for kind, write in writers.items():
        for count in (20, 100):
            if bench.wants(table, case := f"{count} {kind} layers"):
                body = f"{write(count)}\nreturn %x{count} : !x"
                call = describe_call(bench, body, nodes=10)
                sides = {
                    name: partial(compile_with, call, build)
                    for name, build in bench.builds.items()
                }
                row = table.rows[case] = bench.make_row(bench.alternate(sides))
                row["per layer"] = Figure(row[OURS].value / count)


def time_checkpoint(bench: Bench) -> None:
    def describe_loop(attribute: str) -> Call:
        layers = write_equal_layers(4).replace("%x0", "%state")
        body = f"""
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %n = arith.constant 100 : index
          %y = scf.for %i = %c0 to %n step %c1 iter_args(%state = %x0) -> !x {{{layers}
            scf.yield %x4 : !x
          }} {attribute}
          return %y : !x"""
        return describe_call(bench, body, nodes=10_000)

    table = bench.add_table("checkpoint", "The gradient of a loop with a checkpoint")
    if not bench.wants(table, case := "100 iterations of 4 layers"):
        return
    storing = describe_loop("")
    stored = bench.run(storing)

    def peers(ours: Run) -> Peers:
        check_outputs(ours, " ".join(stored.outputs), list(stored.outputs.values()))
        return {"no checkpoint": bench.program_side(storing, stored)}

    ours, row = bench.compare(table, case, describe_loop("{sgrad.checkpoint}"), peers)
    row["peak MB"] = Figure(ours.peak_bytes / 1e6)
    row["peak MB, no checkpoint"] = Figure(stored.peak_bytes / 1e6)


def run(bench: Bench) -> None:
    time_compiling(bench)
    time_checkpoint(bench)
