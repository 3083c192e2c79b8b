"""sgrad.jvp and --tangent. test_ops.py covers each op."""

import json

import numpy as np
import pytest
from harness import Draw, assert_close, assert_tangents_match, attempt, refusal, run
from loops import BODIES, INPUTS, SIGNATURE
from programs import UPSTREAM, UPSTREAM_INPUTS, devices, main, upstream_program

draw = Draw(7)


def check_tangents(program, inputs, wrt, cuda=False):
    tangents = [draw.dense(*np.shape(getattr(inputs[i], "data", 0))) for i in wrt]
    forward = run(program, inputs, wrt=wrt, tangents=tangents, cuda=cuda)
    cotangents = [draw.dense(*forward["result0"].shape)]
    reverse = run(program, inputs, wrt=wrt, cotangents=cotangents)
    assert_tangents_match(forward, tangents, reverse, cotangents)


@devices
@pytest.mark.parametrize("name", BODIES)
def test_loops(name, cuda):
    check_tangents(main(SIGNATURE, BODIES[name]), INPUTS, [0, 1, 2], cuda)


@pytest.mark.parametrize("name", UPSTREAM)
def test_upstream_ops(name):
    check_tangents(upstream_program(name), UPSTREAM_INPUTS, [0, 1])


@pytest.mark.parametrize("name", ["while", "idle in the then"])
@pytest.mark.parametrize("inner", ["vjp", "jvp"])
def test_either_mode_over_either_mode(name, inner):
    """Forward over reverse is a Hessian-vector product."""
    program = f"""{main(SIGNATURE, BODIES[name]).replace("@main", "private @f")}
    func.func @main{SIGNATURE} {{
      %r:2 = sgrad.{inner} @f(%a, %x, %t), %x {{wrt = array<i64: 1>}}
          : (!a, !v, f64, !v) -> (!v, !v)
      return %r#1 : !v
    }}"""
    check_tangents(program, INPUTS, [0, 1, 2])


def test_a_loop_keeps_no_tape():
    def get_peak(factor):
        inputs, flags = [*INPUTS[:2], factor], ["--benchmark=1"]
        program = main(SIGNATURE, BODIES["while"])
        done = run(program, inputs, *flags, wrt=[1], tangents=[np.ones(4)])
        return json.loads(done.stdout)["peak_bytes"]

    assert get_peak(0.9999) == get_peak(0.9)


def test_a_custom_gradient_is_transposed_and_print_runs_once():
    helpers = """
    func.func private @round(%x: !v) -> !v attributes {sgrad.gradient = @pass} {
      sgrad.print %x : (!v) -> ()
      %y = math.round %x : !v
      return %y : !v
    }
    func.func private @pass(%x: !v, %y: !v, %dy: !v) -> !v {
      %dx = arith.mulf %dy, %x : !v
      return %dx : !v
    }"""
    body = """
        %y = call @round(%x) : (!v) -> !v
        %fixed = sgrad.stop_gradient %x : (!v) -> !v
        %n = tensor.dim %x, %c0 : !v
        %y, %n, %fixed"""
    program = main("(%x: !v) -> (!v, index, !v)", body, helpers)
    result = run(program, [np.array([2.5, 4])], tangents=[np.array([2.0, 3])])
    assert result.stdout == "[2.5, 4]\n"
    assert result["tangent0"].tolist() == [5, 12]
    assert result["tangent2"].tolist() == [0, 0]


def test_an_untaken_branch_adds_nothing():
    body = """
        %zero = arith.constant 0.0 : f64
        %root = math.sqrt %x : f64
        %positive = arith.cmpf ogt, %x, %zero : f64
        %r = arith.select %positive, %root, %x : f64
        %r"""
    result = run(main("(%x: f64) -> f64", body), [0], tangents=[3])
    assert_close(result["tangent0"], 3.0, 0)


def test_mistakes():
    program, x = main("(%x: !v, %y: !v) -> !v", "%x"), np.ones(2)
    message = refusal(program, [x, x], tangents=[np.ones(37), x])
    assert "a tangent is 37, but its parameter has 2" in message
    assert "takes 2 --tangent" in attempt(program, [x, x], tangents=[x]).stderr
    both = attempt(program, [x, x], wrt=[0], tangents=[x], cotangents=[x])
    assert both.status == 1 and "reverse mode" in both.stderr
