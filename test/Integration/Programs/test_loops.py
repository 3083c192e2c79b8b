"""The gradients of scf.while, and of loops with idle iterations."""

import json

import numpy as np
import pytest
from harness import assert_same, run
from loops import BODIES, INPUTS, SIGNATURE, draw
from programs import check_gradients, devices, main

each_loop = pytest.mark.parametrize("name", BODIES)


@devices
@each_loop
def test_gradient(name, cuda):
    check_gradients(main(SIGNATURE, BODIES[name]), INPUTS, [0, 1, 2], cuda)


def differentiate(program, name):
    """Renames @main, and adds one that gives its gradient for %x along %x."""
    return f"""{program.replace("@main", f"private @{name}")}
    func.func @main{SIGNATURE} {{
      %r:2 = sgrad.vjp @{name}(%a, %x, %t), %x {{wrt = array<i64: 1>}}
          : (!a, !v, f64, !v) -> (!v, !v)
      return %r#1 : !v
    }}"""


@each_loop
def test_second_derivative(name):
    program = differentiate(main(SIGNATURE, BODIES[name]), "f")
    assert run(program, INPUTS, "--check-grad").stdout.count("agrees") == 3


@pytest.mark.parametrize("name", ["while", "idle in the else"])
def test_third_derivative(name):
    program = differentiate(differentiate(main(SIGNATURE, BODIES[name]), "f"), "g")
    assert run(program, INPUTS, "--check-grad").stdout.count("agrees") == 3


@pytest.mark.parametrize("t", [-1.0, 0.5, 2.0])
def test_two_results_that_different_branches_read(t):
    body = """
        %r:2 = scf.for %i = %c0 to %c2 step %c1 iter_args(%u = %x, %v = %x) -> (!v, !v) {
          %sine = math.sin %v : !v
          %product = arith.mulf %u, %v : !v
          scf.yield %sine, %product : !v, !v
        }
        %zero = arith.constant 0.0 : f64
        %one = arith.constant 1.0 : f64
        %first = arith.cmpf ogt, %t, %zero : f64
        %second = arith.cmpf ogt, %t, %one : f64
        %p = scf.if %first -> !v { scf.yield %r#0 : !v } else { scf.yield %x : !v }
        %q = scf.if %second -> !v { scf.yield %r#1 : !v } else { scf.yield %x : !v }
        %y = arith.mulf %p, %q : !v
        %y"""
    check_gradients(main(SIGNATURE, body), [*INPUTS[:2], t], [1])


def test_both_regions_print_once():
    body = BODIES["do while"].replace("%go =", "sgrad.print %s : (f64) -> ()\n%go =")
    result = run(main(SIGNATURE, body), INPUTS, wrt=[1], cotangents=[np.ones(4)])
    assert result.stdout.split() == ["1", "0.8", "0.64", "0.512"]


@pytest.mark.parametrize("name", ["idle in the else", "idle in the then"])
def test_idle_iterations_take_no_memory(name):
    inputs = [draw.sparse("csr", 64, 64, density=0.05), draw.dense(64), 0.8]
    runs = [
        run(
            main(SIGNATURE, body),
            inputs,
            "--benchmark=1",
            wrt=[0, 1],
            cotangents=[np.ones(64)],
        )
        for body in (
            BODIES["while"],
            BODIES[name],
            BODIES[name].replace("9 : index", "9000 : index"),
        )
    ]
    assert_same(runs[2], runs[0], 1e-12)
    few, many = (json.loads(done.stdout)["peak_bytes"] for done in runs[1:])
    assert many == few
