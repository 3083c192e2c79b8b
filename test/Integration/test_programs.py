"""Whole programs: control flow, upstream ops, optimisations and run-time errors."""

import json
import math
import re

import numpy as np
import pytest
from harness import (
    ROOT,
    Draw,
    Tensor,
    assert_close,
    assert_same,
    attempt,
    needs_harness,
    refusal,
    run,
)
from op_table import ROWS, Result, Row

devices = pytest.mark.parametrize(
    "cuda", [False, pytest.param(True, marks=needs_harness)], ids=["cpu", "cuda"]
)
draw = Draw(1)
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


# Differentiating upstream ops.

UNARY = "absf acos asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor log log10 log1p log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc"
BINARY = "arith.addf arith.subf arith.mulf arith.divf arith.remf arith.maximumf arith.minimumf arith.maxnumf arith.minnumf math.atan2 math.copysign math.powf"


@devices
@pytest.mark.parametrize("type_", ["f64", "!v"])
def test_arith_and_math(type_, cuda):
    terms = [f"math.{name} %x" for name in UNARY.split()] + [
        f"{name} %x, %y" for name in BINARY.split()
    ]
    terms += [
        "arith.negf %x",
        "math.acosh %z",
        "math.fma %x, %y, %z",
        "math.clampf %x to [%y, %z]",
    ]
    lines = [f"%r{i} = {term} : {type_}" for i, term in enumerate(terms)]
    lines.append(", ".join(f"%r{i}" for i in range(len(terms))))
    program = main(
        f"(%x: {type_}, %y: {type_}, %z: {type_}) -> ({', '.join([type_] * len(terms))})",
        "\n".join(lines),
    )
    inputs = [0.37, 0.81, 1.7]
    if type_ == "!v":
        inputs = [draw.dense(9, low=low, high=low + 0.8) for low in (0.1, 0.1, 1.1)]
    check_gradients(program, inputs, [0, 1, 2], cuda)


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
}


@devices
@pytest.mark.parametrize("name", UPSTREAM)
def test_tensor_and_linalg(name, cuda):
    program = main("(%x: !m, %t: f64, %three: i32) -> !m", UPSTREAM[name] + "\n%r")
    check_gradients(program, [draw.dense(4, 4), 0.7, 3], [0, 1], cuda)


# Control flow and higher derivatives.

NESTED_LOOPS = """
func.func private @d0(%x: f64, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%p = %x) -> f64 {
    %q = scf.for %j = %c0 to %i step %c1 iter_args(%r = %p) -> f64 {
      %s = arith.mulf %r, %x : f64
      scf.yield %s : f64
    }
    scf.yield %q : f64
  }
  return %y : f64
}"""


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_higher_derivatives_through_nested_loops(order):
    helpers = NESTED_LOOPS
    for k in range(1, order + 1):
        helpers += f"""
        func.func private @d{k}(%x: f64, %n: index) -> f64 {{
          %r:2 = sgrad.value_and_grad @d{k - 1}(%x, %n) {{wrt = array<i64: 0>}} : (f64, index) -> (f64, f64)
          return %r#1 : f64
        }}"""
    program = main(
        "(%x: f64, %n: index) -> f64",
        f"%r = call @d{order}(%x, %n) : (f64, index) -> f64\n%r",
        helpers,
    )
    # Four iterations give x to the 7th.
    assert_close(
        run(program, [1.1, 4])["result0"],
        math.perm(7, order) * 1.1 ** (7 - order),
        1e-12,
    )


@devices
def test_a_loop_whose_tensor_grows(cuda):
    body = """
        %start = tensor.cast %x : tensor<2xf64> to !v
        %r = scf.for %i = %c0 to %n step %c1 iter_args(%v = %start) -> !v {
          %w = sgrad.sin %v : (!v) -> !v
          %both = sgrad.concat %v, %w : (!v, !v) -> !v
          scf.yield %both : !v
        }
        %r"""
    x = np.array([0.3, 0.9])
    result = check_gradients(
        main("(%x: tensor<2xf64>, %n: index) -> !v", body), [x, 3], [0], cuda
    )
    for _ in range(3):
        x = np.concatenate([x, np.sin(x)])
    assert_close(result["result0"], x, 1e-14)


def test_loop_carried_values_that_swap_and_alias():
    body = """
        %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %b = %x) -> (!v, !v) {
          %first = tensor.extract %a[%c0] : !v
          %c = tensor.insert %first into %b[%i] : !v
          %d = sgrad.square %c : (!v) -> !v
          %e = tensor.insert %first into %a[%c1] : !v
          scf.yield %d, %e : !v, !v
        }
        %r#0, %r#1"""
    x = np.array([0.5, 0.7, 0.9])
    result = check_gradients(main("(%x: !v, %n: index) -> (!v, !v)", body), [x, 3], [0])
    a, b = x.copy(), x.copy()
    for i in range(3):
        b[i] = a[0]
        a[1] = a[0]
        a, b = b**2, a
    assert_close([result["result0"], result["result1"]], [a, b], 1e-14)


def test_while_and_recursion_run_when_not_differentiated():
    helpers = """
    func.func private @double(%x: !a, %n: index) -> !a {
      %c1 = arith.constant 1 : index
      %done = arith.cmpi slt, %n, %c1 : index
      %r = scf.if %done -> !a {
        scf.yield %x : !a
      } else {
        %m = arith.subi %n, %c1 : index
        %y = func.call @double(%x, %m) : (!a, index) -> !a
        %z = sgrad.add %y, %y : (!a, !a) -> !a
        scf.yield %z : !a
      }
      return %r : !a
    }"""
    body = """
        %r:2 = scf.while (%v = %a, %i = %c0) : (!a, index) -> (!a, index) {
          %more = arith.cmpi slt, %i, %c2 : index
          scf.condition(%more) %v, %i : !a, index
        } do {
        ^bb0(%v: !a, %i: index):
          %w = func.call @double(%v, %c2) : (!a, index) -> !a
          %j = arith.addi %i, %c1 : index
          scf.yield %w, %j : !a, index
        }
        %r#0"""
    a = draw.sparse("csr", 4, 5)
    assert_close(
        run(main("(%a: !a) -> !a", body, helpers), [a])["result0"], 16 * a.data, 0
    )


def test_stop_gradient_and_a_gradient_function():
    helpers = """
    func.func private @round(%x: !v) -> !v attributes {sgrad.gradient = @straight_through} {
      %y = math.round %x : !v
      return %y : !v
    }
    func.func private @straight_through(%x: !v, %y: !v, %dy: !v) -> !v {
      return %dy : !v
    }"""
    body = """
        %rounded = call @round(%x) : (!v) -> !v
        %fixed = sgrad.stop_gradient %x : (!v) -> !v
        %r = sgrad.mul %rounded, %fixed : (!v, !v) -> !v
        %r"""
    x = np.array([0.3, 1.6, -2.2])
    result = run(
        main("(%x: !v) -> !v", body, helpers), [x], wrt=[0], cotangents=[np.ones(3)]
    )
    assert_close([result["result0"], result["grad0"]], [x.round() * x, x], 0)


@pytest.mark.parametrize("attribute", ["", "{sgrad.checkpoint}"])
def test_print_runs_once_in_order_when_differentiated(attribute):
    body = f"""
        %r = scf.for %i = %c0 to %c2 step %c1 iter_args(%v = %x) -> !s {{
          %w = scf.if %yes -> !s {{
            sgrad.print %i, %v {{format = "step {{}} of 100%s:"}} : (index, !s) -> ()
            %u = sgrad.square %v : (!s) -> !s
            scf.yield %u : !s
          }} else {{
            scf.yield %v : !s
          }}
          scf.yield %w : !s
        }} {attribute}
        sgrad.print %a {{format = "a = {{}}."}} : (!a) -> ()
        %r"""
    a = Tensor(np.array([[0, 1.5]]), "csr", np.array([[False, True]]))
    result = run(
        main("(%x: !s, %yes: i1, %a: !a) -> !s", body), [np.array(3.0), 1, a], wrt=[0]
    )
    assert result["grad0"] == 4 * 27
    assert result.stdout.splitlines() == [
        "step 0 of 100%s: 3",
        "step 1 of 100%s: 9",
        "a = {indices = [[0], [1]], values = [1.5]}.",
    ]


def get_peak(program, inputs, **options):
    return json.loads(
        run(program, inputs, "--benchmark=1", **options).stdout.splitlines()[-1]
    )["peak_bytes"]


def test_a_checkpoint_saves_memory():
    layers = "\n".join(f"%v{i + 1} = sgrad.sin %v{i} : (!v) -> !v" for i in range(8))
    body = "%r = scf.for %i = %c0 to %n step %c1 iter_args(%v0 = %x) -> !v {{\n{}\nscf.yield %v8 : !v\n}} {}\n%r"
    x = draw.dense(10_000)
    stored, recomputed = (
        get_peak(
            main("(%x: !v, %n: index) -> !v", body.format(layers, attribute)),
            [x, 50],
            wrt=[0],
            cotangents=[x],
        )
        for attribute in ("", "{sgrad.checkpoint}")
    )
    assert stored > 8 * 50 * x.data.nbytes > 5 * recomputed


def test_a_training_loop_runs_in_constant_memory():
    graph = draw.sparse("csr", 300, 300, density=0.02, low=1)
    nodes = np.arange(300)
    inputs = [graph, draw.sparse("csr", 300, 50), nodes % 3, nodes, nodes, nodes, 0]
    program = (ROOT / "examples/gcn/model.mlir").read_text().replace("#CSR", "#Rows")
    short, long = (get_peak(program, [*inputs, epochs]) for epochs in (40, 400))
    # Only the list of losses grows.
    assert long - short < 10_000


# Optimisations give the same numbers; the FileCheck tests show that they happen.


@devices
@pytest.mark.parametrize(
    "file", ["fuse-attention", "fuse-kernels", "fuse-elementwise", "fold-transposes"]
)
def test_optimisations_keep_the_numbers(file, cuda):
    program = (
        (ROOT / f"test/Transforms/{file}.mlir")
        .read_text()
        .replace("#CSR", "#Rows")
        .replace("f32", "f64")
    )
    aliases = dict(re.findall(r"^(!\w+) = (.*)$", program, re.MULTILINE))
    for name, parameters in re.findall(r"func\.func @(\w+)\((.*?)\) ->", program):
        inputs = []
        for type_ in re.findall(r"%\w+: (tensor<.*?>|[!\w]+)", parameters):
            type_ = aliases.get(type_, type_)
            shape = [int(size) for size in re.findall(r"(\d+)x", type_)]
            rank = 1 if "#V" in type_ else 2
            sparse = (
                draw.sparse("coo", *shape[:rank], block=shape[rank:])
                if "#" in type_
                else None
            )
            inputs.append(
                5 if type_ == "i64" else sparse or draw.dense(*shape, low=0.1)
            )
        wrt = [i for i, value in enumerate(inputs) if isinstance(value, Tensor)]
        flags = [f"--entry={name}", "--check-grad"]
        assert_same(
            run(program, inputs, *flags, wrt=wrt, cuda=cuda),
            run(program, inputs, *flags, "-O0", wrt=wrt),
            1e-11,
        )


@devices
def test_a_slice_reaches_kernels_and_callers_whole(cuda):
    body = """
        %part = tensor.extract_slice %x[0, 0] [%n, %n] [1, 1] : !m to !m
        %square = sgrad.matmul %part, %part : (!m, !m) -> !m
        %flat = tensor.collapse_shape %part [[0, 1]] : !m into !v
        %part, %square, %flat"""
    x = np.arange(12.0).reshape(3, 4)
    result = run(main("(%x: !m, %n: index) -> (!m, !m, !v)", body), [x, 2], cuda=cuda)
    assert result["result0"].tolist() == [[0, 1], [4, 5]]
    assert result["result1"].tolist() == [[4, 5], [20, 29]]
    assert result["result2"].tolist() == [0, 1, 4, 5]


def test_a_masked_out_nan_adds_nothing_to_the_gradient():
    body = """
        %roots = sgrad.sqrt %x : (!m) -> !m
        %r = sgrad.mask_as %roots, %a : (!m, !a) -> !a
        %r"""
    a = Tensor(np.array([[1.0, 0]]), "csr", np.array([[True, False]]))
    result = run(
        main("(%x: !m, %a: !a) -> !a", body),
        [np.array([[4.0, -1]]), a],
        wrt=[0],
        cotangents=[a],
    )
    assert_close(result["grad0"], [[0.25, 0]], 0)


def test_a_loop_that_does_not_run_reports_no_error():
    body = """
        %r = scf.for %i = %c0 to %n step %c1 iter_args(%v = %x) -> !v {
          %picked = sgrad.gather %x, %k : (!v, !k) -> !v
          %w = sgrad.add %v, %picked : (!v, !v) -> !v
          scf.yield %w : !v
        }
        %r"""
    program, inputs = (
        main("(%x: !v, %k: !k, %n: index) -> !v", body),
        [np.ones(1), np.array([977])],
    )
    assert run(program, [*inputs, 0])["result0"] == [1]
    assert "index 977 is outside [0, 1)" in refusal(program, [*inputs, 1])


# Numbers.


@devices
def test_long_sums_do_not_drift(cuda):
    count = 100_000 if cuda else 10_000_000
    body = f"""
        %x = tensor.splat %tenth[%n] : tensor<?xf32>
        %all = sgrad.sum %x : (tensor<?xf32>) -> tensor<f32>
        %wide = sgrad.reshape %x : (tensor<?xf32>) -> tensor<{count // 2}x2xf32>
        %columns = sgrad.mean %wide {{dims = array<i64: 0>}} : (tensor<{count // 2}x2xf32>) -> tensor<2xf32>
        %all, %columns"""
    result = run(
        main("(%tenth: f32, %n: index) -> (tensor<f32>, tensor<2xf32>)", body),
        [0.1, count],
        cuda=cuda,
    )
    assert_close([result["result0"] / count, *result["result1"]], [0.1] * 3, 1e-7)


@devices
def test_random_draws(cuda):
    body = """
        %other = sgrad.fold_seed %seed, %c1 : (i64, index) -> i64
        %u = sgrad.random_uniform %seed, %n : (i64, index) -> !v
        %w = sgrad.random_uniform %other, %n : (i64, index) -> !v
        %z = sgrad.random_normal %seed, %n : (i64, index) -> !v
        %d = sgrad.dropout %x, %seed {p = 0.3} : (!v, i64) -> !v
        %y, %noise = sgrad.rrelu_with_noise %x, %seed {training = true} : (!v, i64) -> (!v, !v)
        %u, %w, %z, %d, %y"""
    n = 20_000
    program, ones = (
        main("(%x: !v, %seed: i64, %n: index) -> (!v, !v, !v, !v, !v)", body),
        np.ones(n),
    )
    result = run(program, [-ones, 5, n], wrt=[0], cotangents=[ones] * 5, cuda=cuda)
    uniform, other, normal, dropped, leaked = (result[f"result{i}"] for i in range(5))

    def assert_uniform(values):
        # Kolmogorov and Smirnov's bound, at a level of 0.001.
        assert abs(np.sort(values) - np.arange(n) / n).max() < 1.95 / math.sqrt(n)

    assert_uniform(uniform)
    assert_uniform([(1 + math.erf(z / math.sqrt(2))) / 2 for z in normal])
    assert_uniform((-leaked - 1 / 8) / (1 / 3 - 1 / 8))
    assert abs(np.corrcoef(uniform, other)[0, 1]) < 4 / math.sqrt(n)
    assert set(dropped) == {0, -1 / 0.7} and abs((dropped == 0).mean() - 0.3) < 0.015
    # The backward pass has the forward pass's draws, and all devices have the same.
    assert_close(result["grad0"], -dropped - leaked, 1e-15)
    assert_same(
        result,
        run(program, [-ones, 5, n], "--threads=1", wrt=[0], cotangents=[ones] * 5),
        1e-14,
    )


@devices
def test_empty_operands(cuda):
    body = """
        %y, %mean, %variance = sgrad.batch_norm %x, %c, %c : (!m, !v, !v) -> (!m, !v, !v)
        %sum = sgrad.sum %y {dims = array<i64: 0>} : (!m) -> !v
        %soft = sgrad.softmax %a : (!a) -> !a
        %rows = sgrad.sum %soft {dims = array<i64: 1>} : (!a) -> !v
        %none = sgrad.gather %c, %k : (!v, !k) -> !v
        %all = sgrad.concat %mean, %none, %variance, %sum, %rows, %c : (!v, !v, !v, !v, !v, !v) -> !v
        %all"""
    program = main("(%x: !m, %c: !v, %a: !a, %k: !k) -> !v", body)
    inputs = [
        np.ones((0, 2)),
        np.array([5.0, 6]),
        draw.sparse("csr", 3, 4, density=0),
        np.zeros(0, int),
    ]
    result = run(program, inputs, wrt=[0, 1, 2], cotangents=[np.ones(11)], cuda=cuda)
    assert result["result0"].tolist() == [0] * 9 + [5, 6]
    assert result["grad0"].shape == (0, 2) and result["grad1"].tolist() == [1, 1]
    assert not result.outputs["grad2"].mask.any()


def test_functions_give_the_same_bits_at_any_thread_count():
    program = main("(%x: !v) -> !v", "%r = sgrad.tanh %x : (!v) -> !v\n%r")
    x = draw.dense(100_003)
    first, *others = (run(program, [x], f"--threads={count}") for count in (1, 2, 7))
    for other in others:
        assert_same(other, first, 0)


def test_many_empty_rows_take_no_time():
    body = "%r = sgrad.iota %rows, %columns {dim = 0} : (index, index) -> !m\n%r"
    result = run(main("(%rows: index, %columns: index) -> !m", body), [2**50, 0])
    assert result["result0"].shape == (2**50, 0)


def test_coo_costs_nothing_per_empty_cell():
    body = """
        %a = sgrad.create_coo %k, %x, %n, %n : (tensor<2x?xi64>, !v, index, index) -> tensor<?x?xf64, #COO>
        %t = sgrad.transpose %a : (tensor<?x?xf64, #COO>) -> tensor<?x?xf64, #COO>
        %both = sgrad.add %a, %t : (tensor<?x?xf64, #COO>, tensor<?x?xf64, #COO>) -> tensor<?x?xf64, #COO>
        %where = sgrad.indices %both : (tensor<?x?xf64, #COO>) -> tensor<2x?xi64>
        %sum = sgrad.sum %both : (tensor<?x?xf64, #COO>) -> !s
        %where, %sum"""
    far = 2**50
    program = main(
        "(%k: tensor<2x?xi64>, %x: !v, %n: index) -> (tensor<2x?xi64>, !s)", body
    )
    result = run(
        program,
        [np.array([[far], [3]]), np.array([1.5]), far + 1],
        "--memory-limit=1M",
        wrt=[1],
    )
    assert result["result0"].tolist() == [[3, far], [far, 3]]
    assert (result["result1"], result["grad1"]) == (3, [2])


VOXELS = """
#V = #sparse_tensor.encoding<{map = (n, d, h, w, c) -> (n: compressed(nonunique), d: singleton(nonunique), h: singleton(nonunique), w: singleton, c: dense)}>
!x = tensor<1x1x1x?x1xf64, #V>
"""


@devices
def test_voxelize_and_the_pairs_of_a_rulebook(cuda):
    body = """
        %origin = arith.constant dense<0.0> : tensor<3xf64>
        %size = arith.constant dense<0.5> : tensor<3xf64>
        %n = arith.constant 8 : index
        %x, %rows = sgrad.voxelize %points, %features, %samples, %origin, %size, %n
            : (!m, !m, !k, tensor<3xf64>, tensor<3xf64>, index) -> (!x, !k)
        %y, %rules = sgrad.sparse_max_pool3d %x {kernel_size = array<i64: 1, 1, 2>} : (!x) -> (!x, !sgrad.rulebook)
        %pairs = sgrad.rulebook_pairs %rules : (!sgrad.rulebook) -> tensor<3x?xi64>
        %values = sgrad.values %x : (!x) -> !m
        %rows, %values, %pairs"""
    program = main(
        "(%points: !m, %features: !m, %samples: !k) -> (!k, !m, tensor<3x?xi64>)",
        body,
        VOXELS,
    )
    points = np.array([[0, 0, w] for w in (1.6, 0.1, -0.1, 0.4, 4.0, 0.5, np.nan)])
    result = run(
        program, [points, np.arange(7.0)[:, None], np.zeros(7, int)], cuda=cuda
    )
    assert result["result0"].tolist() == [2, 0, -1, 0, -1, 1, -1]
    assert result["result1"].tolist() == [[2], [5], [0]]
    assert result["result2"].tolist() == [[0, 1, 1], [0, 1, 2], [0, 0, 1]]


@pytest.mark.parametrize("kind", ["sum", "mean", "max", "min"])
def test_aggregate_and_global_pool(kind):
    a, x = draw.sparse("csr", 7, 5, density=0.3), draw.dense(5, 3)
    terms = Tensor(a.data[..., None] * x.data, "coo", a.mask)
    expected = [
        getattr(np, kind)(row[keep], 0) if keep.any() else np.zeros(3)
        for row, keep in zip(terms.data, a.mask, strict=True)
    ]
    program = main(
        "(%a: !a, %x: !m) -> !m",
        f'%r = sgrad.aggregate %a, %x {{kind = "{kind}"}} : (!a, !m) -> !m\n%r',
    )
    assert_close(run(program, [a, x])["result0"], expected, 1e-14)
    if kind != "min":
        body = f'%r = sgrad.global_pool %x {{kind = "{kind}"}} : ({terms.type()}) -> !m\n%r'
        assert_close(
            run(main(f"(%x: {terms.type()}) -> !m", body), [terms])["result0"],
            expected,
            1e-14,
        )


def test_sparse_rearrangements_match_dense_ones():
    rearranging = (
        "transpose",
        "reshape",
        "concat",
        "slice",
        "gather",
        "convert",
        "matmul",
        "sum",
        "mean",
    )
    for row in ROWS:
        if row.op not in rearranging or not any(
            getattr(x, "layout", None) for x in row.operands
        ):
            continue
        operands = [
            Tensor(x.data) if isinstance(x, Tensor) else x for x in row.operands
        ]
        dense = Row(
            row.op.replace("convert", "cast"),
            operands,
            [Result(row.results[0].shape)],
            row.attrs,
        )
        assert_close(
            run(row.function(), row.operands)["result0"],
            run(dense.function(), operands)["result0"],
            1e-14,
            row.op,
        )


# Errors.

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
    "7636232": "%m = arith.muli %n, %n : index\n%r = sgrad.iota %m : (index) -> !v",
}


@devices
@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_located(message, cuda):
    program = main("(%x: !v, %n: index) -> !v", FAULTS[message] + "\n%r")
    assert message in refusal(
        program, [np.array([0, 1.0000001, 0]), 977], "--memory-limit=1M", cuda=cuda
    )


def test_endless_recursion_is_an_error():
    program = main("(%x: !v) -> !v", "%r = call @main(%x) : (!v) -> !v\n%r")
    assert "nested more than 1000 deep" in refusal(program, [np.ones(1)])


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


def test_check_finite_names_the_first_op_backwards_too():
    program = main(
        "(%x: !v) -> !s",
        "%y = sgrad.sqrt %x : (!v) -> !v\n%r = sgrad.sum %y : (!v) -> !s\n%r",
    )
    assert "'sgrad.sqrt' op gives" in refusal(
        program, [np.array([-1.0])], "--check-finite"
    )
    assert "'sgrad.sqrt_grad' op gives inf" in refusal(
        program, [np.zeros(1)], "--check-finite", wrt=[0]
    )
    assert run(program, [np.ones(1)], "--check-finite", wrt=[0])["grad0"] == [0.5]
