"""What the tests of whole programs share."""

import pytest
from harness import (
    Draw,
    assert_same,
    needs_harness,
    run,
)

devices = pytest.mark.parametrize(
    "cuda", [False, pytest.param(True, marks=needs_harness)], ids=["cpu", "cuda"]
)
ALIASES = """
!v = tensor<?xf64>
!m = tensor<?x?xf64>
!a = tensor<?x?xf64, #CSR>
!s = tensor<f64>
!k = tensor<?xi64>
#row = affine_map<(i) -> (i)>
"""


def main(signature, body, helpers=""):
    """The body's last line is its result, which has the signature's type."""
    *lines, last = body.strip().splitlines()
    return f"""{ALIASES}{helpers}
    func.func @main{signature} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      {chr(10).join(lines)}
      return {last} : {signature.rpartition("->")[2].strip(" ()")}
    }}"""


def check_gradients(program, inputs, wrt, cuda=False):
    checked = run(program, inputs, "--check-grad", wrt=wrt, cuda=cuda)
    assert checked.stdout.count("agrees") == len(wrt)
    assert_same(checked, run(program, inputs, "--check-grad", "-O0", wrt=wrt), 1e-11)
    return checked


VOXELS = """
#V = #sparse_tensor.encoding<{map = (n, d, h, w, c) -> (n: compressed(nonunique), d: singleton(nonunique), h: singleton(nonunique), w: singleton, c: dense)}>
!x = tensor<1x1x1x?x1xf64, #V>
"""


# Programs of upstream ops, each of which test_mutations.py mutates too.
UPSTREAM = {
    "slices": """
        %a = tensor.extract_slice %x[1, 0] [2, 2] [2, 3] : !m to tensor<2x2xf64>
        %b = tensor.extract_slice %x[0, 1] [4, 1] [1, 1] : !m to tensor<4xf64>
        %c = tensor.insert_slice %a into %x[0, 1] [2, 2] [1, 1] : tensor<2x2xf64> into !m
        %d = tensor.insert_slice %b into %c[3, 0] [1, 4] [1, 1] : tensor<4xf64> into !m
        %r = arith.mulf %d, %x : !m""",
    "elements": """
        %a = tensor.extract %x[%c1, %c2] : !m
        %b = arith.mulf %a, %t : f64
        %c = tensor.from_elements %a, %b, %t, %a : tensor<2x2xf64>
        %d = tensor.insert %b into %x[%c0, %c0] : !m
        %e = tensor.insert_slice %c into %d[1, 1] [2, 2] [1, 1] : tensor<2x2xf64> into !m
        %f = tensor.splat %b : tensor<4x4xf64>
        %g = tensor.cast %f : tensor<4x4xf64> to !m
        %r = arith.mulf %e, %g : !m""",
    "reshapes": """
        %a = tensor.collapse_shape %x [[0, 1]] : !m into !v
        %n = arith.constant 8 : index
        %b = tensor.expand_shape %a [[0, 1]] output_shape [%c2, %n] : !v into !m
        %shape = arith.constant dense<[8, 2]> : tensor<2xi32>
        %c = tensor.reshape %b(%shape) : (!m, tensor<2xi32>) -> !m
        %d = tensor.concat dim(1) %c, %c : (!m, !m) -> !m
        %r = tensor.pad %d low[1, 0] high[%c2, 1] {
        ^bb0(%i: index, %j: index):
          tensor.yield %t : f64
        } : !m to !m""",
    "named": """
        %a = linalg.transpose ins(%x : !m) outs(%x : !m) permutation = [1, 0]
        %b = linalg.matmul ins(%a, %x : !m, !m) outs(%x : !m) -> !m
        %n = tensor.dim %x, %c0 : !m
        %e = tensor.empty(%n) : !v
        %f = linalg.fill ins(%t : f64) outs(%e : !v) -> !v
        %c = linalg.reduce { arith.addf } ins(%b : !m) outs(%f : !v) dimensions = [0]
        %g = linalg.matvec ins(%x, %c : !m, !v) outs(%c : !v) -> !v
        %d = linalg.broadcast ins(%g : !v) outs(%x : !m) dimensions = [1]
        %h = linalg.map { arith.mulf } ins(%d, %x : !m, !m) outs(%x : !m)
        %i = linalg.softmax dimension(1) ins(%x : !m) outs(%x : !m) -> !m
        %r = linalg.add ins(%h, %i : !m, !m) outs(%x : !m) -> !m""",
    "convolution": """
        %w = tensor.extract_slice %x[0, 0] [%c2, %c2] [1, 1] : !m to !m
        %n = arith.constant 3 : index
        %init = tensor.splat %t[%n, %n] : !m
        %r = linalg.conv_2d ins(%x, %w : !m, !m) outs(%init : !m) -> !m""",
    "generate": """
        %r = tensor.generate %c2, %c2 {
        ^bb0(%i: index, %j: index):
          %k = arith.addi %i, %j : index
          %a = tensor.extract %x[%k, %i] : !m
          %b = arith.mulf %a, %t : f64
          %c = math.fpowi %b, %three : f64, i32
          tensor.yield %c : f64
        } : !m""",
    "regions in a body": """
        %r = linalg.map ins(%x : !m) outs(%x : !m) (%a: f64, %unused: f64) {
          %less = arith.cmpf olt, %a, %t : f64
          %b = scf.if %less -> f64 {
            %square = arith.mulf %a, %a : f64
            scf.yield %square : f64
          } else {
            %product = arith.mulf %a, %t : f64
            scf.yield %product : f64
          }
          linalg.yield %b : f64
        }""",
    "select": """
        %a = math.sin %x : !m
        %less = arith.cmpf olt, %a, %x : !m
        %b = arith.select %less, %a, %x : tensor<?x?xi1>, !m
        %small = tensor.extract_slice %x[0, 0] [%c1, %c2] [1, 1] : !m to !m
        %zero = arith.constant 0.0 : f64
        %positive = arith.cmpf ogt, %t, %zero : f64
        %r = arith.select %positive, %b, %small : !m""",
    "switch": """
        %rows = tensor.dim %x, %c0 : !m
        %r = scf.index_switch %rows -> !m
        case 0 { scf.yield %x : !m }
        case 4 {
          %a = math.sin %x : !m
          scf.yield %a : !m
        }
        default {
          %b = math.exp %x : !m
          scf.yield %b : !m
        }""",
    "subscripts": """
        %init = tensor.splat %t[%c2, %c2] : !m
        %r = linalg.generic {
            indexing_maps = [affine_map<(i, j, k) -> (i * 2 + j, k floordiv 2 + j mod 3)>,
                             affine_map<(i, j, k) -> (k, 0)>, affine_map<(i, j, k) -> (i, j)>],
            iterator_types = ["parallel", "parallel", "reduction"]}
            ins(%x, %x : !m, !m) outs(%init : !m) {
        ^bb0(%a: f64, %b: f64, %sum: f64):
          %i = linalg.index 0 : index
          %j = affine.min affine_map<(i)[s] -> (i * 3 floordiv s, 3)>(%i)[%c2]
          %shifted = arith.shli %j, %c1 : index
          %c = tensor.extract %x[%shifted, %c0] : !m
          %d = math.fma %a, %b, %c : f64
          %next = arith.addf %sum, %d : f64
          linalg.yield %next : f64
        } -> !m""",
    "loop": """
        %n = tensor.dim %x, %c1 : !m
        %r = scf.for %i = %c1 to %n step %c2 iter_args(%m = %x) -> !m {
          %row = tensor.extract_slice %m[%i, 0] [1, %n] [1, 1] : !m to !v
          %e = math.tanh %row : !v
          %listed = arith.constant sparse<[[1], [3]], [2.0, 5.0]> : tensor<4xf64>
          %f = sgrad.mul %e, %listed : (!v, tensor<4xf64>) -> !v
          %next = tensor.insert_slice %f into %m[0, %i] [%n, 1] [1, 1] : !v into !m
          scf.yield %next : !m
        }""",
}


def upstream_program(name):
    return main("(%x: !m, %t: f64, %three: i32) -> !m", UPSTREAM[name] + "\n%r")


UPSTREAM_INPUTS = [Draw(2).dense(4, 4), 0.7, 3]
