"""f16 and bf16: each op rounds once, and no sum is kept in a half type."""

import re
from dataclasses import replace

import numpy as np
import oracle
import pytest
from harness import BIN, Draw, Tensor, needs_harness, refusal, run
from op_table import ROWS, ROWS_WITHOUT_GRADIENT

# The bits after the point, and the least spacing.
FORMATS = {"f16": (10, 2.0**-24), "bf16": (7, 2.0**-133)}
each_half = pytest.mark.parametrize("half", FORMATS)
each_device = pytest.mark.parametrize(
    "cuda", [False, pytest.param(True, marks=needs_harness)], ids=["cpu", "cuda"]
)
HAS_HARNESS = (BIN / "sgrad-run-simt").exists()


def get_spacing(values, half):
    bits, least = FORMATS[half]
    return np.maximum(np.ldexp(1.0, np.frexp(values)[1] - 1 - bits), least)


def round_to(value, half):
    if not value.is_float:
        return value
    spacing = get_spacing(value.data, half)
    return replace(value, data=np.asarray(np.round(value.data / spacing) * spacing))


def assert_one_rounding(actual, exact, half, what=""):
    """Beside what f32 itself may lose, as in test_ops.py."""
    assert actual.shape == exact.shape, what
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(actual[~finite], exact[~finite], what)
    actual, exact = actual[finite].astype(np.float64), exact[finite]
    scale = np.sqrt(np.mean(exact**2.0)) if exact.size else 0
    allowed = get_spacing(exact, half) / 2 + 2e-5 * (abs(exact) + max(scale, 0.01))
    assert (abs(actual - exact) <= allowed).all(), (what, actual, exact)


def assert_runs_agree(narrow, wide, half):
    assert narrow.outputs.keys() == wide.outputs.keys()
    for name, tensor in wide.outputs.items():
        np.testing.assert_array_equal(narrow.outputs[name].mask, tensor.mask, name)
        if tensor.is_float:
            assert_one_rounding(narrow[name], tensor.data, half, name)
        else:
            np.testing.assert_array_equal(narrow[name], tensor.data, name)


def in_type(program, element):
    """Attributes keep their types."""
    return re.sub(r"(?<=[x<])(?<!array<)f(32|64)\b", element, program)


def compare(program, inputs, half, *flags, cuda=False, wrt=(), cotangents=()):
    """`program` has T for its floats. Runs it in f64 too, on the same numbers."""
    inputs, cotangents = (
        [round_to(x, half) for x in xs] for xs in (inputs, cotangents)
    )
    options = {"wrt": wrt, "cotangents": cotangents}
    narrow, wide = (re.sub(r"(?<![A-Z])T\b", e, program) for e in (half, "f64"))
    done = run(narrow, inputs, *flags, cuda=cuda, **options)
    assert_runs_agree(done, run(wide, inputs, **options), half)
    return done


DRAWS_DIFFER = ("random_normal", "random_uniform")
EXACT_ROWS = [
    row
    for row in ROWS + ROWS_WITHOUT_GRADIENT
    if row.same_in_f32
    and row.op not in DRAWS_DIFFER
    and any(x.is_float for x in row.operands)
]


@pytest.mark.parametrize(
    "number",
    range(len(EXACT_ROWS)),
    ids=[f"{i}-{row.op}" for i, row in enumerate(EXACT_ROWS)],
)
def test_each_op_and_its_gradient_round_once(number):
    """One type on the CPU and the other under the harness, in turn."""
    row = EXACT_ROWS[number]
    for half, cuda in zip(
        sorted(FORMATS, reverse=number % 2), (0, HAS_HARNESS), strict=True
    ):
        operands = [round_to(x, half) for x in row.operands]
        rounded = replace(row, operands=operands)
        exact = [y for y in oracle.evaluate(rounded) if y.is_float]
        draw, weights = Draw(number), [1] * 3 if row.op == "batch_norm" else [1, 0]
        cotangents = [
            Tensor(np.array(w * draw.dense(*y.data.shape).data), y.layout, y.mask)
            for y, w in zip(exact, weights, strict=False)
        ]
        wrt = row.wrt if any(row is other for other in ROWS) else ()
        program = in_type(row.function(dynamic=number % 4 < 2), "T")
        options = {"cuda": cuda, "wrt": wrt, "cotangents": cotangents if wrt else ()}
        done = compare(program, operands, half, **options)
        for i, y in enumerate(oracle.evaluate(rounded)):
            assert_one_rounding(done[f"result{i}"], y.data, half)


LONG_SUMS = """
!x = tensor<?x?xT>
!a = tensor<?x?xT, #CSR>
#all = affine_map<(i, j) -> (i, j)>
func.func @main(%x: !x, %a: !a, %zeros: tensor<?xi64>, %b: tensor<1x1xT>)
    -> (tensor<T>, !x, !x, !x, !x, tensor<T>, !x) {
  %sum = sgrad.sum %x : (!x) -> tensor<T>
  %running = sgrad.cumsum %x {dim = 0} : (!x) -> !x
  %sparse = sgrad.matmul %a, %x : (!a, !x) -> !x
  %flipped = sgrad.transpose %x : (!x) -> !x
  %dense = sgrad.matmul %flipped, %x : (!x, !x) -> !x
  %picked = sgrad.gather %x, %zeros : (!x, tensor<?xi64>) -> !x
  %zero = arith.constant dense<0.0> : tensor<T>
  %stored = linalg.generic {indexing_maps = [#all, affine_map<(i, j) -> ()>],
      iterator_types = ["reduction", "reduction"]} ins(%a : !a) outs(%zero : tensor<T>) {
  ^bb0(%v: T, %total: T):
    %square = arith.mulf %v, %v : T
    %next = arith.addf %total, %square : T
    linalg.yield %next : T
  } -> tensor<T>
  %shifted = sgrad.add %x, %b : (!x, tensor<1x1xT>) -> !x
  return %sum, %running, %sparse, %dense, %picked, %stored, %shifted
      : tensor<T>, !x, !x, !x, !x, tensor<T>, !x
}"""


@each_half
@each_device
def test_long_sums_do_not_drift(half, cuda):
    """A sum in either type would stop growing long before the last term."""
    draw, n, positive = Draw(0), 9000, {"low": 0.5, "high": 1.0}
    x, a = draw.dense(n, 2, **positive), draw.sparse("csr", 2, n, density=1, **positive)
    inputs = [x, a, Tensor(np.zeros(n, np.int64)), draw.dense(1, 1)]
    shapes = [(), (n, 2), (2, 2), (2, 2), (n, 2), (), (n, 2)]
    cotangents = [draw.dense(*shape, **positive) for shape in shapes]
    compare(LONG_SUMS, inputs, half, cuda=cuda, wrt=[0, 1, 3], cotangents=cotangents)


@each_half
@each_device
def test_a_loop_sums_a_weights_gradient_in_f32(half, cuda):
    program = """
    func.func @main(%w: tensor<3xT>, %x: tensor<3xT>) -> tensor<3xT> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %steps = arith.constant 2560 : index
      %y = scf.for %i = %c0 to %steps step %c1 iter_args(%h = %x) -> tensor<3xT> {
        %next = sgrad.mul %h, %w : (tensor<3xT>, tensor<3xT>) -> tensor<3xT>
        scf.yield %next : tensor<3xT>
      }
      return %y : tensor<3xT>
    }"""
    ones = Tensor(np.ones(3))
    done = compare(program, [ones, ones], half, cuda=cuda, wrt=[0], cotangents=[ones])
    assert done["grad0"].tolist() == [2560] * 3


@each_half
@each_device
@pytest.mark.parametrize("flags", [(), ("-O0",)])
def test_upstream_ops_and_scalars(half, cuda, flags):
    program = """
    func.func @main(%x: tensor<2x3xT>, %s: T, %powers: tensor<2x3xi32>)
        -> (tensor<2x3xT>, T, tensor<2x2xT>, tensor<4xT>, tensor<2x3xT>) {
      %c1 = arith.constant 1 : index
      %tanh = math.tanh %x : tensor<2x3xT>
      %one = tensor.extract %x[%c1, %c1] : tensor<2x3xT>
      %product = arith.mulf %one, %s : T
      %zero = arith.constant 0.0 : T
      %empty = tensor.empty() : tensor<2x2xT>
      %zeros = linalg.fill ins(%zero : T) outs(%empty : tensor<2x2xT>) -> tensor<2x2xT>
      %w = arith.constant dense<[[0.5, 1.0], [-3.0, 0.25], [7.0, 1.5]]> : tensor<3x2xT>
      %y = linalg.matmul ins(%x, %w : tensor<2x3xT>, tensor<3x2xT>)
          outs(%zeros : tensor<2x2xT>) -> tensor<2x2xT>
      %row = tensor.extract_slice %x[1, 0][1, 3][1, 1] : tensor<2x3xT> to tensor<3xT>
      %padded = tensor.pad %row low[1] high[0] {
      ^bb0(%i: index):
        tensor.yield %s : T
      } : tensor<3xT> to tensor<4xT>
      %sign = arith.constant dense<-1.0> : tensor<2x3xT>
      %signs = math.fpowi %sign, %powers : tensor<2x3xT>, tensor<2x3xi32>
      return %tanh, %product, %y, %padded, %signs
          : tensor<2x3xT>, T, tensor<2x2xT>, tensor<4xT>, tensor<2x3xT>
    }"""
    draw = Draw(1)
    powers = Tensor(np.arange(4097, 4103, dtype=np.int32).reshape(2, 3))
    cotangents = [draw.dense(*shape) for shape in ((2, 3), (), (2, 2), (4,), (2, 3))]
    inputs = [draw.dense(2, 3), draw.dense(), powers]
    compare(program, inputs, half, *flags, cuda=cuda, wrt=[0], cotangents=cotangents)


@each_half
@each_device
def test_an_explicit_cast_always_rounds(half, cuda):
    program = f"""
    func.func @main(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xi16>) {{
      %narrow = sgrad.cast %x : (tensor<?xf32>) -> tensor<?x{half}>
      %wide = sgrad.cast %narrow : (tensor<?x{half}>) -> tensor<?xf32>
      %bits = arith.bitcast %narrow : tensor<?x{half}> to tensor<?xi16>
      return %wide, %bits : tensor<?xf32>, tensor<?xi16>
    }}"""
    ties = 1 + np.arange(4) * 2.0 ** -(FORMATS[half][0] + 1)
    x = Tensor(np.concatenate([ties, Draw(2).dense(99).data, [1e-7, -0.0]]))
    done = run(program, [x], cuda=cuda)
    np.testing.assert_array_equal(done["result0"], round_to(x, half).data.astype("f4"))
    assert done["result1"][0] == {"f16": 0x3C00, "bf16": 0x3F80}[half]
    special = run(program, [np.array([np.nan, -np.inf, 3.4e38])], cuda=cuda)
    np.testing.assert_array_equal(special["result0"], [np.nan, -np.inf, np.inf])


@each_half
@pytest.mark.parametrize("source", ["f64", "i64", "half"])
def test_a_cast_from_any_type_rounds(half, source):
    source = source.replace("half", "f16" if half == "bf16" else "bf16")
    program = f"""
    func.func @main(%x: tensor<?x{source}>) -> tensor<?xf64> {{
      %narrow = sgrad.cast %x : (tensor<?x{source}>) -> tensor<?x{half}>
      %wide = sgrad.cast %narrow : (tensor<?x{half}>) -> tensor<?xf64>
      return %wide : tensor<?xf64>
    }}"""
    x = Tensor(np.array([1e-7, 1.01, 1001, 4099, -30011]))
    if source == "i64":
        x = Tensor(x.data.astype(np.int64))
    elif source in FORMATS:
        x = round_to(x, source)
    expected = round_to(Tensor(x.data.astype(np.float64)), half)
    np.testing.assert_array_equal(run(program, [x])["result0"], expected.data)


@each_half
def test_draws_stay_below_one(half):
    program = f"""
    func.func @main(%seed: i64) -> (tensor<50000x{half}>, tensor<50000x{half}>, tensor<50000xf32>) {{
      %u = sgrad.random_uniform %seed : (i64) -> tensor<50000x{half}>
      %n = sgrad.random_normal %seed : (i64) -> tensor<50000x{half}>
      %wide = sgrad.random_normal %seed : (i64) -> tensor<50000xf32>
      return %u, %n, %wide : tensor<50000x{half}>, tensor<50000x{half}>, tensor<50000xf32>
    }}"""
    done = run(program, [3])
    uniform = done["result0"].astype(np.float64)
    assert uniform.min() == 0 and 0.99 < uniform.max() < 1
    assert abs(uniform.mean() - 0.5) < 0.01
    assert_one_rounding(done["result1"], done["result2"].astype(np.float64), half)


@each_half
def test_files(half):
    """NumPy has no bf16, and SciPy no sparse f16."""
    kinds = f"tensor<?x{half}>, tensor<?x?x{half}, #CSR>"
    program = f"""
    func.func @main(%x: tensor<?x{half}>, %a: tensor<?x?x{half}, #CSR>) -> ({kinds}) {{
      sgrad.print %x {{format = "x is {{}}"}} : (tensor<?x{half}>) -> ()
      return %x, %a : {kinds}
    }}"""
    a = Draw(3).sparse("csr", 3, 4)
    done = run(program, [np.array([1.5, -2], np.float16), a])
    assert done.stdout == "x is [1.5, -2]\n"
    assert done["result0"].dtype == {"f16": np.float16, "bf16": np.float32}[half]
    assert done["result1"].dtype == np.float32
    np.testing.assert_array_equal(done["result1"], round_to(a, half).data)


def test_check_finite_sees_an_overflow_of_f16():
    program = """
    func.func @main(%x: tensor<1xf16>) -> tensor<1xf16> {
      %y = sgrad.exp %x : (tensor<1xf16>) -> tensor<1xf16>
      return %y : tensor<1xf16>
    }"""
    assert "'sgrad.exp' op gives inf" in refusal(
        program, [np.array([12.0])], "--check-finite"
    )


@each_half
def test_a_mask_still_spares_the_dense_product(half):
    """Its result would take 80 GB."""
    program = """
    func.func @main(%x: tensor<?x2xT>, %where: tensor<2x2xi64>, %v: tensor<2xT>) -> tensor<?xT> {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : tensor<?x2xT>
      %mask = sgrad.create_coo %where, %v, %n, %n
          : (tensor<2x2xi64>, tensor<2xT>, index, index) -> tensor<?x?xT, #COO>
      %xt = sgrad.transpose %x : (tensor<?x2xT>) -> tensor<2x?xT>
      %all = sgrad.matmul %x, %xt : (tensor<?x2xT>, tensor<2x?xT>) -> tensor<?x?xT>
      %some = sgrad.mask_as %all, %mask : (tensor<?x?xT>, tensor<?x?xT, #COO>) -> tensor<?x?xT, #COO>
      %y = sgrad.values %some : (tensor<?x?xT, #COO>) -> tensor<?xT>
      return %y : tensor<?xT>
    }"""
    draw = Draw(4)
    inputs = [
        draw.dense(200_000, 2),
        Tensor(np.array([[1, 5], [7, 199_999]])),
        draw.dense(2),
    ]
    compare(program, inputs, half, "--memory-limit=100M")
