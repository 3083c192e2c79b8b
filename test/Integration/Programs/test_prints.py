"""`sgrad.print` prints once, in program order, however its function is differentiated."""

import numpy as np
import pytest
from harness import PREAMBLE, import_package, run
from programs import main

HELPERS = """
    func.func private @square(%x: f64) -> f64 attributes {sgrad.gradient = @double} {
      sgrad.print {format = "square"} : () -> ()
      %y = arith.mulf %x, %x : f64
      return %y : f64
    }
    func.func private @double(%x: f64, %y: f64, %dy: f64) -> f64 {
      sgrad.print {format = "backward"} : () -> ()
      %half = arith.mulf %dy, %x : f64
      %dx = arith.addf %half, %half : f64
      return %dx : f64
    }
    func.func private @count(%n: index) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %more = arith.cmpi sgt, %n, %c0 : index
      scf.if %more {
        sgrad.print %n : (index) -> ()
        %less = arith.subi %n, %c1 : index
        func.call @count(%less) : (index) -> ()
      }
      return
    }"""
STEP = """
    sgrad.print {format = "step"} : () -> ()
    func.call @count(%c2) : (index) -> ()
    %y = func.call @square(%x) : (f64) -> f64"""
LOOP = f"""
    %r = scf.for %i = %c0 to %c1 step %c1 iter_args(%unused = %x) -> f64 {{
      {STEP}
      scf.yield %y : f64
    }}"""
BODIES = {
    "plain": f"{STEP}\n%y",
    "branch": f"""
        %positive = arith.cmpf oeq, %x, %x : f64
        %r = scf.if %positive -> f64 {{
          {STEP}
          scf.yield %y : f64
        }} else {{
          scf.yield %x : f64
        }}
        %r""",
    "loop": f"{LOOP}\n%r",
    "checkpoint": f"{LOOP} {{sgrad.checkpoint}}\n%r",
}
FORWARD = ["step", "2", "1", "square"]

each_body = pytest.mark.parametrize("name", BODIES)


def build(name):
    return main("(%x: f64) -> f64", BODIES[name], HELPERS)


@each_body
def test_reverse_mode(name):
    result = run(build(name), [3], wrt=[0])
    assert (result.stdout.split(), result["grad0"]) == ([*FORWARD, "backward"], 6)


@each_body
def test_forward_mode(name):
    result = run(build(name), [3], tangents=[1])
    assert (result.stdout.split(), result["tangent0"]) == (FORWARD, 6)


@each_body
def test_second_derivative(name):
    program = f"""{build(name).replace("@main", "private @f")}
    func.func @main(%x: f64) -> f64 {{
      %y, %dx = sgrad.value_and_grad @f(%x) {{wrt = array<i64: 0>}} : (f64) -> (f64, f64)
      return %dx : f64
    }}"""
    result = run(program, [3], wrt=[0])
    assert (result.stdout.split(), result["grad0"]) == ([*FORWARD, "backward"], 2)


@each_body
def test_a_pullback_does_not_repeat_the_function_s_prints(name, capfd):
    sparsegrad = import_package()
    native = sparsegrad._native

    def pull_back(source, function):
        derivative = native.Derivative(function, (0,), False, (0,))
        return native.build_pullback(source, "model.mlir", derivative)

    source, function = pull_back((PREAMBLE + build(name)).encode(), "main")
    assert sparsegrad.compile(source)[function](np.float64(3), 1.0) == 6
    assert capfd.readouterr().out.split() == ["backward"]
    source, function = pull_back(source, function)
    assert sparsegrad.compile(source)[function](np.float64(3), 1.0, 1.0) == 2
    assert capfd.readouterr().out == ""
