"""A mistake in a program or its data is an error that says where and why."""

import numpy as np
import pytest
from harness import (
    Tensor,
    attempt,
    refusal,
    run,
)
from programs import VOXELS, devices, main


def read_through(subscript):
    return f"""
        %r = linalg.generic {{indexing_maps = [affine_map<(i) -> ({subscript})>, #row],
                             iterator_types = ["parallel"]}} ins(%x : !v) outs(%x : !v) {{
        ^bb0(%a: f64, %b: f64):
          linalg.yield %a : f64
        }} -> !v"""


FAULTS = {
    "index 977 is outside [0, 3)": "%e = tensor.extract %x[%n] : !v\n%r = tensor.splat %e[%c1] : !v",
    "index 977 is outside its tensor": """
        %r = tensor.generate %c2 {
        ^bb0(%i: index):
          %is = arith.cmpi eq, %i, %c1 : index
          %e = scf.if %is -> f64 {
            %far = tensor.extract %x[%n] : !v
            scf.yield %far : f64
          } else {
            %near = tensor.extract %x[%i] : !v
            scf.yield %near : f64
          }
          tensor.yield %e : f64
        } : !v""",
    "offset 977 is outside [0, 3)": "%r = tensor.extract_slice %x[%n] [%c1] [1] : !v to !v",
    "has size 3 where it needs 977": "%y = tensor.empty(%n) : !v\n%r = arith.addf %x, %y : !v",
    "has size 3 where it needs 2": "%y = tensor.cast %x : !v to tensor<2xf64>\n%r = sgrad.neg %y : (tensor<2xf64>) -> !v",
    "size -977 is negative": "%m = arith.subi %c0, %n : index\n%r = tensor.empty(%m) : !v",
    "cannot divide by 0": "%z = arith.divui %c1, %n : index\n%m = arith.divsi %n, %z : index\n%r = tensor.empty(%m) : !v",
    "step 0 is not positive": """
        %z = arith.divui %c1, %n : index
        %r = scf.for %i = %c0 to %n step %z iter_args(%v = %x) -> !v {
          %w = sgrad.neg %v : (!v) -> !v
          scf.yield %w : !v
        }""",
    "[1, 977) is not a range within dimension 0, of size 3": "%r = sgrad.slice %x, %c1, %n : (!v, index, index) -> !v",
    "'x' holds 1.0000001, which is not a probability": "%r = sgrad.binary_cross_entropy %x, %x {reduction = #sgrad.reduction<none>} : (!v, !v) -> !v",
    "'affine.apply' op cannot divide by 0": """
        %z = arith.divui %c1, %n : index
        %m = affine.apply affine_map<()[s, t] -> (s mod t)>()[%n, %z]
        %r = tensor.empty(%m) : !v""",
    "'linalg.div' op cannot divide by 0": """
        %k = arith.fptosi %x : !v to !k
        %q = linalg.div ins(%k, %k : !k, !k) outs(%k : !k) -> !k
        %r = arith.sitofp %q : !k to !v""",
    "step 100 makes the counter overflow": """
        %step = arith.constant 100 : i8
        %end = arith.constant 127 : i8
        %first = arith.index_cast %n : index to i8
        %r = scf.for %i = %first to %end step %step iter_args(%v = %x) -> !v : i8 {
          %w = sgrad.neg %v : (!v) -> !v
          scf.yield %w : !v
        }""",
    "subscript overflows": read_through("i * 9223372036854775807"),
    "(d0 mod -3)> is not positive": read_through("i mod -3"),
    "'__elided__' must hold 16 bytes, but the file has 0": """
        %w = arith.constant dense_resource<__elided__> : tensor<2xf64>
        %r = tensor.cast %w : tensor<2xf64> to !v""",
    "padding -9223372036854775808 is negative": """
        %r = tensor.pad %x low[0] high[-9223372036854775808] {
        ^bb0(%i: index):
          %zero = arith.constant 0.0 : f64
          tensor.yield %zero : f64
        } : !v to !v""",
    "an array cannot hold 'index'": "%r = sgrad.transpose %x {perm = array< index: 0>} : (!v) -> !v",
    "this dimension cannot be negative": "%r = tensor.concat dim(-1) %x, %x : (!v, !v) -> !v",
    "dimension 4294967296 does not exist": """
        %m = tensor.expand_shape %x [[4294967296, 1]] output_shape [%c1, %n] : !v into !m
        %r = tensor.collapse_shape %m [[0, 1]] : !m into !v""",
    "the only rounding mode is 'to_nearest_even'": """
        %y = arith.truncf %x downward : !v to tensor<?xf32>
        %r = arith.extf %y : tensor<?xf32> to !v""",
    "7636232": "%m = arith.muli %n, %n : index\n%r = sgrad.iota %m : (index) -> !v",
}


@devices
@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_located(message, cuda):
    program = main("(%x: !v, %n: index) -> !v", FAULTS[message] + "\n%r")
    assert message in refusal(
        program, [np.array([0, 1.0000001, 0]), 977], "--memory-limit=1M", cuda=cuda
    )


def test_a_name_with_a_null_character():
    program = 'func.func @"a\\00b"() { return }'
    assert "null character" in refusal(program)


def test_a_fault_in_a_branch_that_is_not_taken_is_none():
    body = """
        %r = scf.if %far -> f64 {
          %e = tensor.extract %x[%c2] : tensor<2xf64>
          scf.yield %e : f64
        } else {
          %e = tensor.extract %x[%c1] : tensor<2xf64>
          scf.yield %e : f64
        }
        %r"""
    program, x = main("(%x: tensor<2xf64>, %far: i1) -> f64", body), np.array([3.0, 4])
    assert run(program, [x, 0])["result0"] == 4
    assert "index 2 is outside [0, 2)" in refusal(program, [x, 1])


def test_a_rulebook_must_fit():
    body = """
        %y, %rules = sgrad.sparse_max_pool3d %x {kernel_size = array<i64: 1, 1, 2>} : (!x) -> (!x, !sgrad.rulebook)
        %r = sgrad.sparse_conv_transpose3d %z, %k, %rules : (!x, tensor<1x1x?x1x1xf64>, !sgrad.rulebook) -> !x
        %r"""
    program = main("(%x: !x, %z: !x, %k: tensor<1x1x?x1x1xf64>) -> !x", body, VOXELS)

    def line(*stored):
        mask = np.array(stored, bool).reshape(1, 1, 1, -1)
        return Tensor(mask[..., None] * 1.0, "coo", mask)

    x, fitting, other = line(1, 0, 0, 0), line(1, 0), line(0, 1)
    assert attempt(program, [x, fitting, np.ones((1, 1, 2, 1, 1))]).status == 0
    assert "are not the rulebook's 1 output sites" in refusal(
        program, [x, other, np.ones((1, 1, 2, 1, 1))]
    )
    assert "is 3, but the rulebook's window has 2" in refusal(
        program, [x, fitting, np.ones((1, 1, 3, 1, 1))]
    )


def test_no_file_holds_a_rulebook():
    program = main(
        "(%rules: !sgrad.rulebook) -> index", "%n = arith.constant 0 : index\n%n"
    )
    assert "no file holds a rulebook, so 'main' cannot" in refusal(program, [0])


def test_check_finite_names_the_first_op_backwards_too():
    program = main(
        "(%x: !v) -> !s",
        "%y = sgrad.sqrt %x : (!v) -> !v\n%r = sgrad.sum %y : (!v) -> !s\n%r",
    )
    assert "'sgrad.sqrt' op gives" in refusal(
        program, [np.array([-1.0])], "--check-finite"
    )
    assert "the gradient of 'sgrad.sqrt' gives inf" in refusal(
        program, [np.zeros(1)], "--check-finite", wrt=[0]
    )
    assert run(program, [np.ones(1)], "--check-finite", wrt=[0])["grad0"] == [0.5]
