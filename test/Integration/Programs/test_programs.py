"""Whole programs: control flow, optimisations and numbers."""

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
    refusal,
    run,
)
from op_table import ROWS, Result, Row
from programs import (
    VOXELS,
    check_gradients,
    devices,
    main,
)

draw = Draw(1)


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
        next(ROOT.glob(f"test/Transforms/*/{file}.mlir"))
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


@pytest.mark.parametrize(
    ("op", "element", "value"),
    [
        ("cmpi eq,", "i1", 1),
        ("cmpi slt,", "i1", 0),
        ("xori", "i64", 0),
        ("subi", "i64", 0),
    ],
)
def test_a_result_that_is_constant_keeps_its_dynamic_size(op, element, value):
    result = f"tensor<?x{element}>"
    body = f"%r = arith.{op} %x, %x : tensor<?xi64>\n%r"
    outputs = run(main(f"(%x: tensor<?xi64>) -> {result}", body), [np.arange(3)])
    np.testing.assert_array_equal(outputs["result0"], np.full(3, value))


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
        # Only a sparse matrix can serve a whole batch.
        lowest = min(x.data.ndim for x in row.operands if isinstance(x, Tensor))
        if row.op == "matmul" and lowest < len(row.results[0].shape):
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
