"""The time to compile a deep model, and the memory that a checkpoint saves."""

import numpy as np
import scipy.sparse
from harness import Bench, Table, random_array

TYPES = """
#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!a = tensor<?x?xf32, #CSR>
!x = tensor<?x16xf32>
!w = tensor<16x16xf32>
"""


def write_layers(count: int) -> str:
    """Residual graph convolutions, from %x0 to %x<count>."""
    return "".join(
        f"""
        %p{i} = sgrad.matmul %x{i}, %w : (!x, !w) -> !x
        %q{i} = sgrad.matmul %a, %p{i} : (!a, !x) -> !x
        %r{i} = sgrad.tanh %q{i} : (!x) -> !x
        %x{i + 1} = sgrad.add %x{i}, %r{i} : (!x, !x) -> !x"""
        for i in range(count)
    )


def run(bench: Bench) -> None:
    nodes = 10_000
    x = random_array(nodes, 16)
    inputs = [
        scipy.sparse.csr_array(scipy.sparse.eye(nodes, dtype=np.float32)),
        x,
        random_array(16, 16) / 100,
    ]

    table = Table("Compiling a model and its gradient")
    for count in (100, 300, 1000):
        if bench.wants(name := f"{count} layers"):
            program = f"""{TYPES}
            func.func @main(%a: !a, %x0: !x, %w: !w) -> !x {{{write_layers(count)}
              return %x{count} : !x
            }}"""
            ms = bench.run(
                program, inputs, wrt=[2], cotangents=[x], expected_ms=1000
            ).compile_ms
            table.add(name, {"compile": ms, "per layer": ms / count})
    table.print()

    table = Table("The gradient through 100 iterations of 4 layers")
    for name, attribute in (("stored", ""), ("checkpoint", "{sgrad.checkpoint}")):
        if bench.wants(name):
            program = f"""{TYPES}
            func.func @main(%a: !a, %x: !x, %w: !w, %n: index) -> !x {{
              %c0 = arith.constant 0 : index
              %c1 = arith.constant 1 : index
              %y = scf.for %i = %c0 to %n step %c1 iter_args(%x0 = %x) -> !x {{{write_layers(4)}
                scf.yield %x4 : !x
              }} {attribute}
              return %y : !x
            }}"""
            result = bench.run(
                program, [*inputs, 100], wrt=[2], cotangents=[x], expected_ms=1000
            )
            table.add(name, {"time": result.ms, "peak MB": result.peak_bytes / 1e6})
    table.print()
