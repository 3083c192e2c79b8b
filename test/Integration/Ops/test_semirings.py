"""sparse_tensor.unary, binary, select and reduce, beside NumPy and the sparsifier."""

import os

import numpy as np
import pytest
from harness import assert_close, needs_harness, refusal, run
from programs import main
from semirings import Semiring
from stock import get_stored, run_stock

TRIALS = int(os.environ.get("SGRAD_TRIALS", 2))


def check_values(case, result):
    expected, stored = case.evaluate()
    assert_close(result["result0"], expected, 1e-12)
    if encoding := case.output.encoding:
        np.testing.assert_array_equal(
            get_stored(result.outputs["result0"]), encoding.close(stored)
        )


def run_case(case, *flags, dynamic=False, cuda=False):
    inputs = [x.as_input() for x in case.operands]
    if case.is_smooth:
        flags += ("--check-grad",)
    result = run(case.program(dynamic), inputs, *flags, cuda=cuda)
    assert "dense copy" not in result.stderr
    assert result.stdout.count("agrees") == len(inputs) * case.is_smooth
    check_values(case, result)


@pytest.mark.parametrize("seed", range(25 * TRIALS))
def test_a_random_body(seed):
    run_case(Semiring(seed), *["-O0"] * (seed % 5 == 0), dynamic=seed % 2)


@needs_harness
@pytest.mark.parametrize("seed", range(1000, 1000 + 5 * TRIALS))
def test_a_random_body_under_the_cuda_harness(seed):
    run_case(Semiring(seed), dynamic=seed % 2, cuda=True)


@pytest.mark.parametrize("seed", range(8 * TRIALS))
def test_a_random_body_agrees_with_the_sparsifier(seed):
    case = Semiring(seed, plain=True)
    # Whether upstream gives the identity to an element without terms depends on
    # the layout, so there both mean the same.
    if case.fold:
        case.output.data[...] = 1.75
    inputs = [x.as_input() for x in case.operands]
    check_values(case, run_stock(case.program(), inputs))
    check_values(case, run(case.program(), inputs))


def test_a_scalar_without_terms_is_the_identity():
    body = """%start = arith.constant 3.0 : f64
    %r = linalg.generic {
        indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> ()>],
        iterator_types = ["reduction", "reduction"]}
        ins(%a : tensor<2x2xf64, #CSR>) outs(%o : tensor<f64>) {
    ^bb0(%p: f64, %sum: f64):
      %t = sparse_tensor.reduce %p, %sum, %start : f64 {
      ^bb0(%x: f64, %y: f64):
        %z = arith.addf %x, %y : f64
        sparse_tensor.yield %z : f64
      }
      linalg.yield %t : f64
    } -> tensor<f64>
    return %r : tensor<f64>"""
    program = f"func.func @main(%a: tensor<2x2xf64, #CSR>, %o: tensor<f64>) -> tensor<f64> {{{body}}}"
    for runner in run, run_stock:
        assert runner(program, [np.zeros((2, 2)), np.array(9.0)])["result0"] == 3


def test_a_reduction_without_a_derivative_fails_only_when_differentiated():
    body = """%t = sparse_tensor.reduce %o, %p, %start : f64 {
        ^bb0(%x: f64, %y: f64):
          %z = arith.subf %x, %y : f64
          sparse_tensor.yield %z : f64
        }"""
    program, inputs = write_generic(body, "!m"), [np.eye(2), np.full((2, 2), 9.0)]
    assert run(program, inputs)["result0"].tolist() == [[4, 9], [9, 4]]
    message = refusal(program, inputs, "--check-grad")
    assert "cannot differentiate a 'sparse_tensor.reduce' other than" in message


def write_generic(body, result="!a"):
    return main(
        f"(%a: !a, %out: {result}) -> {result}",
        f"""%start = arith.constant 5.0 : f64
        %r = linalg.generic {{
            indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
            iterator_types = ["parallel", "parallel"]}} ins(%a : !a) outs(%out : {result}) {{
        ^bb0(%p: f64, %o: f64):
          {body}
          linalg.yield %t : f64
        }} -> {result}
        %r""",
    )


def test_a_region_runs_only_where_its_case_holds():
    """Elsewhere it would divide by zero."""
    body = """%t = sparse_tensor.unary %p : f64 to f64 present = {
        ^bb0(%x: f64):
          %n = arith.fptosi %x : f64 to i32
          %twelve = arith.constant 12 : i32
          %q = arith.divsi %twelve, %n : i32
          %z = arith.sitofp %q : i32 to f64
          sparse_tensor.yield %z : f64
        } absent = {
          %z = arith.constant -1.0 : f64
          sparse_tensor.yield %z : f64
        }"""
    a = np.array([[0.0, 2, 0], [-3, 0, 4]])
    for result in ("!a", "!m"):
        found = run(write_generic(body, result), [a, 0 * a])["result0"]
        assert found.tolist() == [[-1, 6, -1], [-4, -1, 3]]


def test_a_reduce_that_reads_the_body_is_refused():
    body = """%t = sparse_tensor.reduce %o, %p, %p : f64 {
        ^bb0(%x: f64, %y: f64):
          sparse_tensor.yield %x : f64
        }"""
    assert "from outside the body" in refusal(write_generic(body), [np.eye(2)] * 2)
