"""The derivatives of linalg reductions other than sums, and assertions."""

import numpy as np
import pytest
from harness import Draw, assert_close, refusal, run
from programs import check_gradients, devices, main

draw = Draw(5)
INDEX = "%j = linalg.index 1 : index\n%n = arith.index_cast %j : index to i64"


def reduce_rows(body):
    """The body makes %t and %u from the term %p, and the outputs %o and %w."""
    return main(
        "(%x: !m, %y: !v) -> (!v, !k)",
        f"""
        %rows = tensor.dim %x, %c0 : !m
        %none = arith.constant -1 : i64
        %start = tensor.splat %none[%rows] : !k
        %r:2 = linalg.generic {{
            indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>,
                             affine_map<(i, j) -> (i)>],
            iterator_types = ["parallel", "reduction"]}} ins(%x : !m) outs(%y, %start : !v, !k) {{
        ^bb0(%p: f64, %o: f64, %w: i64):
          {INDEX}
          {body}
          linalg.yield %t, %u : f64, i64
        }} -> (!v, !k)
        %r#0, %r#1""",
    )


def plain(op):
    return f"%t = arith.{op} %p, %o : f64\n%u = arith.addi %w, %n : i64"


def indexed(value, test):
    return f"""%c = arith.cmpf {test} : f64
        %t = {value} : f64
        %u = arith.select %c, %n, %w : i64"""


TIES = np.array([[1.0, 3, 3, 1], [2, 2, 2, 2], [-np.inf] * 4])
START = np.array([-np.inf, 2, -np.inf])
SHARED = [[0, 0.5, 0.5, 0], [0.2] * 4, [0.25] * 4], [0, 0.2, 0]
FIRST = [[0, 1, 0, 0], [0] * 4, [1, 0, 0, 0]], [0, 1, 0]
LAST = [[0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 1]], [0, 0, 0]


@devices
@pytest.mark.parametrize(
    ("body", "sign", "expected"),
    [
        (plain("maximumf"), 1, SHARED),
        (plain("minnumf"), -1, SHARED),
        (indexed("arith.maximumf %p, %o", "ogt, %p, %o"), 1, FIRST),
        (indexed("arith.minimumf %o, %p", "oge, %o, %p"), -1, LAST),
        (indexed("arith.select %c, %p, %o", "olt, %p, %o"), -1, FIRST),
        (indexed("arith.select %c, %o, %p", "ogt, %o, %p"), 1, LAST),
    ],
)
def test_an_extremum_and_its_ties(body, sign, expected, cuda):
    program = reduce_rows(body)
    check_gradients(program, [draw.dense(6, 3), draw.dense(6)], [0, 1], cuda)
    inputs = [sign * TIES, sign * START]
    result = run(program, inputs, wrt=[0, 1], cotangents=[np.ones(3)], cuda=cuda)
    assert_close(result["grad0"], expected[0], 1e-15)
    assert_close(result["grad1"], expected[1], 1e-15)


@pytest.mark.parametrize(
    ("op", "expected"), [("maximumf", [0, 1, 0]), ("maxnumf", [0, 0, 1])]
)
def test_a_nan_gets_the_gradient_if_it_is_the_result(op, expected):
    inputs = [np.array([[1, np.nan, 2]]), np.zeros(1)]
    result = run(reduce_rows(plain(op)), inputs, wrt=[0], cotangents=[np.ones(1)])
    assert result["grad0"].tolist() == [expected]


@pytest.mark.parametrize("op", ["maximumf", "mulf"])
def test_without_terms_the_initial_value_gets_the_gradient(op):
    inputs = [np.ones((2, 0)), np.array([-np.inf, 3])]
    result = run(reduce_rows(plain(op)), inputs, wrt=[0, 1], cotangents=[np.ones(2)])
    assert result["grad1"].tolist() == [1, 1]


ZEROS = np.array([[2.0, 3, 5], [0, 3, 5], [0, 0, 5], [0, 0, 0]])


@devices
def test_a_product_with_zeros(cuda):
    inputs, g = [ZEROS, np.full(4, 2.0)], np.ones(4)
    result = run(
        reduce_rows(plain("mulf")), inputs, wrt=[0, 1], cotangents=[g], cuda=cuda
    )
    assert result["grad0"].tolist() == [[30, 20, 12], [30, 0, 0], [0] * 3, [0] * 3]
    assert result["grad1"].tolist() == [30, 0, 0, 0]


@pytest.mark.parametrize("op", ["maximumf", "mulf"])
def test_second_derivatives(op):
    body = f"%s = math.sin %p : f64\n{plain(op).replace('%p', '%s')}"
    helper = reduce_rows(body).replace("@main", "private @f")
    program = f"""{helper}
    func.func @main(%x: !m, %y: !v, %g: !v) -> (!m, !v) {{
      %r:4 = sgrad.vjp @f(%x, %y), %g {{wrt = array<i64: 0, 1>}} : (!m, !v, !v) -> (!v, !k, !m, !v)
      return %r#2, %r#3 : !m, !v
    }}"""
    x = ZEROS if op == "mulf" else draw.dense(4, 3)
    check_gradients(program, [x, draw.dense(4, high=0.5), draw.dense(4)], [0, 1, 2])


@pytest.mark.parametrize(
    "body",
    [
        "%t = arith.subf %o, %p : f64",
        "%t = math.fma %p, %p, %o : f64",
        "%s = arith.addf %p, %o : f64\n%t = arith.addf %s, %p : f64",
        "%c = arith.cmpi ult, %j, %c2 : index\n%s = arith.addf %o, %p : f64\n"
        "%t = arith.select %c, %s, %o : f64",
    ],
)
def test_other_spellings_of_a_sum(body):
    program = reduce_rows(f"{body}\n%u = arith.addi %w, %n : i64")
    check_gradients(program, [draw.dense(2, 3), draw.dense(2)], [0, 1])


def test_a_term_that_reads_another_output_is_refused():
    body = """%u = arith.addi %w, %n : i64
        %f = arith.sitofp %w : i64 to f64
        %s = arith.mulf %p, %f : f64
        %t = arith.addf %o, %s : f64"""
    message = refusal(
        reduce_rows(body),
        [np.ones((2, 3)), np.ones(2)],
        wrt=[0],
        cotangents=[np.ones(2)],
    )
    assert "terms that read no output" in message


def pool(op, stride):
    image = "tensor<1x1x?x?xf64>"
    body = f"""
        %window = tensor.empty() : tensor<2x2xf64>
        %r = linalg.{op} {{strides = dense<{stride}> : vector<2xi64>}}
            ins(%x, %window : {image}, tensor<2x2xf64>) outs(%y : {image}) -> {image}
        %r"""
    return main(f"(%x: {image}, %y: {image}) -> {image}", body)


@devices
@pytest.mark.parametrize("op", ["pooling_nchw_max", "pooling_nchw_sum"])
def test_overlapping_windows(op, cuda):
    inputs = [draw.dense(1, 1, 4, 5), draw.dense(1, 1, 3, 4)]
    check_gradients(pool(op, 1), inputs, [0, 1], cuda)


def test_pooling_gives_a_tie_to_the_first():
    inputs = [
        np.array([[[[0.0, 1, 2, 2], [1, 1, 2, 2]]]]),
        np.full((1, 1, 1, 2), -np.inf),
    ]
    program, g = pool("pooling_nchw_max", 2), np.array([[[[5.0, 7]]]])
    result = run(program, inputs, wrt=[0], cotangents=[g])
    assert result["grad0"].tolist() == [[[[0, 5, 7, 0], [0, 0, 0, 0]]]]


LOOKUP = main(
    "(%x: !v, %k: !k) -> !v",
    """
    %size = tensor.dim %x, %c0 : !v
    %count = tensor.dim %k, %c0 : !k
    %some = arith.cmpi ne, %count, %c0 : index
    cf.assert %some, "needs {} an index"
    %empty = tensor.empty(%count) : !v
    %r = linalg.map ins(%k : !k) outs(%empty : !v) (%n: i64, %unused: f64) {
      %i = arith.index_cast %n : i64 to index
      %below = arith.cmpi slt, %i, %size : index
      cf.assert %below, "too large"
      %is_one = arith.cmpi eq, %i, %c1 : index
      scf.if %is_one {
        %long = arith.cmpi sgt, %size, %c2 : index
        cf.assert %long, "too short for 1"
      }
      %e = tensor.extract %x[%i] : !v
      linalg.yield %e : f64
    }
    %r""",
    "ml_program.global private mutable @seed(dense<0> : tensor<i64>) : tensor<i64>",
)


@devices
def test_assertions_that_hold(cuda):
    check_gradients(LOOKUP, [draw.dense(3), np.array([2, 1, 2])], [0], cuda)


@devices
@pytest.mark.parametrize(
    ("indices", "text"),
    [
        ([], "'cf.assert' op failed: needs { } an index"),
        ([0, 2], "'cf.assert' op failed: too large"),
        ([0, 1], "'cf.assert' op failed: too short for 1"),
        ([-977], "index -977 is outside"),
        ([-(2**63)], "is outside"),
    ],
)
def test_an_assertion_is_a_located_error(indices, text, cuda):
    inputs = [np.ones(2), np.array(indices, np.int64)]
    assert text in refusal(LOOKUP, inputs, cuda=cuda)
