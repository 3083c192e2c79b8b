"""What only an untaken path reads adds nothing to a gradient, not even 0 * inf."""

import re

import numpy as np
import pytest
from harness import run
from programs import devices, main

# At x = -1, %root is NaN and so is its derivative. %no is false and %n is 0.
SCALARS = {
    "branch": """
        %r = scf.if %no -> f64 {
          %cube = arith.mulf %root, %x : f64
          scf.yield %cube : f64
        } else {
          scf.yield %twice : f64
        }""",
    "select": "%r = arith.select %no, %root, %twice : f64",
    "inner branch": """
        %yes = arith.cmpi eq, %n, %c0 : index
        %r = scf.if %yes -> f64 {
          %inner = scf.if %no -> f64 {
            %cube = arith.mulf %root, %x : f64
            scf.yield %cube : f64
          } else {
            scf.yield %twice : f64
          }
          scf.yield %inner : f64
        } else {
          scf.yield %root : f64
        }""",
    "loop of no iterations": """
        %r = scf.for %i = %c0 to %n step %c1 iter_args(%v = %twice) -> f64 {
          %w = arith.mulf %v, %root : f64
          scf.yield %w : f64
        }""",
    "initial value that is overwritten": """
        %r = scf.for %i = %n to %c2 step %c1 iter_args(%v = %root) -> f64 {
          %w = arith.select %no, %v, %twice : f64
          scf.yield %w : f64
        }""",
    "last value of a carried variable": """
        %r, %unused = scf.for %i = %n to %c1 step %c1 iter_args(%a = %x, %b = %x) -> (f64, f64) {
          %sum = arith.addf %a, %b : f64
          %next = math.sqrt %b : f64
          scf.yield %sum, %next : f64, f64
        }""",
    "branch in a linalg body": """
        %t = tensor.generate {
          %own = math.sqrt %x : f64
          %e = scf.if %no -> f64 {
            scf.yield %own : f64
          } else {
            scf.yield %twice : f64
          }
          tensor.yield %e : f64
        } : !s
        %r = tensor.extract %t[] : !s""",
}


@pytest.mark.parametrize("flags", [(), ("-O0",)])
@pytest.mark.parametrize("name", SCALARS)
def test_scalars(name, flags):
    body = f"%root = math.sqrt %x : f64\n%twice = arith.addf %x, %x : f64\n{SCALARS[name]}\n%r"
    result = run(
        main("(%x: f64, %no: i1, %n: index) -> f64", body), [-1, 0, 0], *flags, wrt=[0]
    )
    assert (result["result0"], result["grad0"]) == (-2, 2)


LOSS = """
    func.func private @loss(%x: !v, %use: i1) -> !s {
      %log = sgrad.log %x : (!v) -> !v
      %root = sgrad.sqrt %log : (!v) -> !v
      %y = scf.if %use -> !v {
        %product = sgrad.mul %root, %root : (!v, !v) -> !v
        scf.yield %product : !v
      } else {
        %square = sgrad.square %x : (!v) -> !v
        scf.yield %square : !v
      }
      %sum = sgrad.sum %y : (!v) -> !s
      return %sum : !s
    }"""


@devices
def test_tensors_to_the_second_order(cuda):
    body = """
        %loss, %dx = sgrad.value_and_grad @loss(%x, %use) {wrt = array<i64: 0>} : (!v, i1) -> (!s, !v)
        %dx"""
    program = main("(%x: !v, %use: i1) -> !v", body, LOSS)

    def differentiate(x, use):
        result = run(
            program, [np.array(x), use], wrt=[0], cotangents=[np.ones(2)], cuda=cuda
        )
        return [result["result0"], result["grad0"]]

    np.testing.assert_allclose(differentiate([0.0, -3.0], 0), [[0, -6], [2, 2]])
    np.testing.assert_allclose(
        differentiate([2.0, 4.0], 1), [[1 / 2, 1 / 4], [-1 / 4, -1 / 16]]
    )


# One step from %a to %b, which is sin(a) where a is negative.
STEPS = {
    "select": "%b = arith.select %positive, %root, %sine : T",
    "branch": """
        %b = scf.if %positive -> T {
          %product = arith.mulf %root, %sine : T
          scf.yield %product : T
        } else {
          scf.yield %sine : T
        }""",
}
# Each takes two steps from %x to %r.
FOR = "%r = scf.for %i = %c0 to %c2 step %c1 iter_args(%a = %x) -> T { STEP scf.yield %b : T }"
LOOPS = {
    "for": FOR,
    "checkpoint": FOR + " {sgrad.checkpoint}",
    "nested": """
        %r = scf.for %i = %c0 to %c2 step %c1 iter_args(%outer = %x) -> T {
          %inner = scf.for %j = %c0 to %c1 step %c1 iter_args(%a = %outer) -> T {
            STEP
            scf.yield %b : T
          }
          scf.yield %inner : T
        }""",
    "while": """
        %n, %r = scf.while (%i = %c0, %v = %x) : (index, T) -> (index, T) {
          %go = arith.cmpi slt, %i, %c2 : index
          scf.condition(%go) %i, %v : index, T
        } do {
        ^bb0(%i: index, %a: T):
          STEP
          %next = arith.addi %i, %c1 : index
          scf.yield %next, %b : index, T
        }""",
}


@pytest.mark.parametrize("modes", ["vjp vjp", "vjp jvp", "vjp vjp vjp", "vjp jvp vjp"])
@pytest.mark.parametrize(
    ("step", "type_"), [("select", "f64"), ("select", "!v"), ("branch", "!v")]
)
@pytest.mark.parametrize("loop", LOOPS)
def test_higher_derivatives_of_loops(loop, step, type_, modes):
    step = f"%root = math.sqrt %a : T\n%sine = math.sin %a : T\n{STEPS[step]}\n"
    signature = "(%x: T, %one: T, %positive: i1) -> T"
    program = main(signature, LOOPS[loop].replace("STEP", step) + "\n%r")
    for order, mode in enumerate(modes.split()):
        program = f"""{program.replace("@main", f"private @f{order}")}
        func.func @main{signature} {{
          %y, %d = sgrad.{mode} @f{order}(%x, %one, %positive), %one {{wrt = array<i64: 0>}}
              : (T, T, i1, T) -> (T, T)
          return %d : T
        }}"""
    inputs = [-1, 1] if type_ == "f64" else [-np.ones(1), np.ones(1)]
    result = run(re.sub(r"\bT\b", type_, program), [*inputs, 0])
    s, c = np.sin(-1), np.cos(-1)
    second = -np.sin(s) * c**2 - np.cos(s) * s
    third = -np.cos(s) * c**3 + 3 * np.sin(s) * s * c - np.cos(s) * c
    np.testing.assert_allclose(result["result0"], [second, third][order - 1])
