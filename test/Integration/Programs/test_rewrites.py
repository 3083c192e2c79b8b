"""Programs at the edges of what the optimiser rewrites, with their right values."""

import re

import numpy as np
import pytest
from harness import Draw, Tensor, assert_close, encoding, run
from programs import main

ONE = Tensor(np.ones((1, 1), np.float32), "csr", np.ones((1, 1), bool))
F32 = "!f = tensor<?x?xf32>\n!g = tensor<?x?xf32, #CSR>\n!c = tensor<f32>\n"


def test_two_small_factors_after_a_product():
    body = """
        %c = arith.constant dense<1.0e-25> : !c
        %0 = sgrad.matmul %a, %x : (!g, !f) -> !f
        %1 = sgrad.mul %0, %c : (!f, !c) -> !f
        %2 = sgrad.mul %1, %c : (!f, !c) -> !f
        %2"""
    result = run(main("(%a: !g, %x: !f) -> !f", body, F32), [ONE, np.float32([[1e30]])])
    np.testing.assert_allclose(result["result0"], [[1e-20]], rtol=1e-6)


def test_a_factor_after_terms_that_cancel():
    body = """
        %c = arith.constant dense<4.0> : !c
        %0 = sgrad.matmul %a, %x : (!g, !f) -> !f
        %1 = sgrad.add %0, %y : (!f, !f) -> !f
        %2 = sgrad.mul %1, %c : (!f, !c) -> !f
        %2"""
    large = np.float32([[3e38]])
    result = run(
        main("(%a: !g, %x: !f, %y: !f) -> !f", body, F32), [ONE, large, -large]
    )
    assert result["result0"] == 0


def test_two_large_factors_on_attention_scores():
    body = """
        %c = arith.constant dense<1.0e20> : !c
        %0 = sgrad.masked_matmul %x, %x, %a : (!f, !f, !g) -> !g
        %1 = sgrad.mul %0, %c : (!g, !c) -> !g
        %2 = sgrad.mul %1, %c : (!g, !c) -> !g
        %3 = sgrad.softmax %2 : (!g) -> !g
        %4 = sgrad.matmul %3, %x : (!g, !f) -> !f
        %4"""
    x = np.float32([[1e-15]])
    assert run(main("(%a: !g, %x: !f) -> !f", body, F32), [ONE, x])["result0"] == x


@pytest.mark.parametrize("batch", ["2", "?"])
@pytest.mark.parametrize("factors", ["1", "?"])
def test_a_product_that_is_broadcast_over_batches(batch, factors):
    types = f"""
        !b = tensor<{batch}x3x3xf64, {encoding("csr", 3, 3)}>
        !factor = tensor<{factors}x3x3xf64>
        !one = tensor<1x3x3xf64>"""
    body = """
        %uv = sgrad.matmul %u, %v : (!factor, !factor) -> !one
        %r = sgrad.mul %a, %uv : (!b, !one) -> !b
        %r"""
    draw = Draw(1)
    a, u, v = draw.sparse("csr", 2, 3, 3), draw.dense(1, 3, 3), draw.dense(1, 3, 3)
    result = run(
        main("(%a: !b, %u: !factor, %v: !factor) -> !b", body, types),
        [a, u, v],
        wrt=[1],
        cotangents=[np.ones((2, 3, 3))],
    )
    assert_close(result["result0"], a.data * (u.data @ v.data), 1e-12)
    assert_close(result["grad1"], a.data.sum(0) @ v.data.swapaxes(1, 2), 1e-12)


MASKED = {
    "%z = sgrad.zeros_like %uv : (!m) -> !m\n%x = arith.maximumf %uv, %z : !m": (
        lambda a, uv: np.maximum(uv, 0)
    ),
    """%p = sgrad.cast %u : (!m) -> !f
       %q = sgrad.cast %v : (!m) -> !f
       %pq = sgrad.matmul %p, %q : (!f, !f) -> !f
       %x = sgrad.cast %pq : (!f) -> !m""": lambda a, uv: uv,
    """%t = sgrad.to_dense %a : (!a) -> !m
       %x = sgrad.mse_loss %uv, %t {reduction = #sgrad.reduction<none>} : (!m, !m) -> !m""": (
        lambda a, uv: (uv - a) ** 2
    ),
    "%x = sgrad.matmul %a, %uv : (!a, !m) -> !m": lambda a, uv: a @ uv,
    "%x = sgrad.matmul %uv, %a : (!m, !a) -> !m": lambda a, uv: uv @ a,
}


@pytest.mark.parametrize("expression", MASKED, ids=range(len(MASKED)))
def test_a_masked_expression_builds_nothing_dense(expression):
    body = f"""
        %uv = sgrad.matmul %u, %v : (!m, !m) -> !m
        {expression}
        %s = sgrad.mask_as %x, %a : (!m, !a) -> !a
        %r = sgrad.values %s : (!a) -> !v
        %r"""
    program, random = (
        main("(%a: !a, %u: !m, %v: !m) -> !v", body, F32),
        np.random.default_rng(0),
    )
    stored = random.random((600, 600)) < 0.005
    a, u, v = stored * random.random(stored.shape), *random.normal(size=(2, 600, 3))
    inputs, cotangent = [Tensor(a, "csr", stored), u, v.T.copy()], np.ones(stored.sum())
    sunk, dense = (
        run(program, inputs, flag, wrt=[1, 2], cotangents=[cotangent])
        for flag in (f"--memory-limit={a.nbytes // 4}", "-O0")
    )
    assert_close(sunk["result0"], MASKED[expression](a, u @ v.T)[stored], 1e-6)
    for name in ("grad1", "grad2"):
        assert_close(sunk[name], dense[name], 1e-6)


# Far from the origin, where the integers nearby are still exact.
FAR = {"f32": 2.0**23, "bf16": 240.0}
ROUNDING = {"f32": 1e-6, "bf16": 1e-2}
DIFFERENCES = {
    "sub": "%d = sgrad.sub %from, %to : (!p, !p) -> !p",
    "negation": """
        %minus = sgrad.neg %to : (!p) -> !p
        %d = sgrad.add %from, %minus : (!p, !p) -> !p""",
    "negative multiple": """
        %factor = arith.constant dense<-1.0> : tensor<T>
        %minus = sgrad.mul %to, %factor : (!p, tensor<T>) -> !p
        %d = sgrad.add %minus, %from : (!p, !p) -> !p""",
    "two tables": """
        %minus = sgrad.gather %opposite, %target : (!p, !k) -> !p
        %d = sgrad.add %from, %minus : (!p, !p) -> !p""",
    "concat": """
        %both = sgrad.sub %from, %to : (!p, !p) -> !p
        %left = sgrad.slice %both, %c0, %c1 {dim = 1} : (!p, index, index) -> !c
        %right = sgrad.slice %both, %c1, %c2 {dim = 1} : (!p, index, index) -> !c
        %d = sgrad.concat %left, %right {dim = 1} : (!c, !c) -> !p""",
}


def edge_layer(element, body, parameters):
    types = "!p = tensor<?x2xT>\n!c = tensor<?x1xT>\n!h = tensor<?x?xT>"
    signature = f"(%x: !p, %source: !k, %target: !k, %base: !h, {parameters}) -> !h"
    body = f"""
        %from = sgrad.gather %x, %source : (!p, !k) -> !p
        %to = sgrad.gather %x, %target : (!p, !k) -> !p
        {body}
        %r = sgrad.scatter_add %base, %target, %m : (!h, !k, !h) -> !h
        %r"""
    return re.sub(r"T\b", element, main(signature, body, types))


def sum_by(target, rows):
    return np.eye(40)[target].T @ rows


@pytest.mark.parametrize("element", FAR)
@pytest.mark.parametrize("spelling", DIFFERENCES)
def test_a_layer_on_differences_keeps_their_digits(spelling, element):
    body = DIFFERENCES[spelling] + "\n%m = sgrad.matmul %d, %w : (!p, !h) -> !h"
    random = np.random.default_rng(0)
    x, w = FAR[element] + random.integers(6, size=(40, 2)), random.normal(size=(2, 8))
    source, target = random.integers(40, size=(2, 600))
    g = random.normal(size=(40, 8))
    result = run(
        edge_layer(element, body, "%w: !h, %opposite: !p"),
        [x, source, target, 0 * g, w, -x],
        wrt=[4],
        cotangents=[g],
    )
    sums = sum_by(target, x[source] - x[target])
    assert_close(result["result0"], sums @ w, 3 * ROUNDING[element])
    assert_close(result["grad4"], sums.T @ g, 3 * ROUNDING[element])


@pytest.mark.parametrize(
    ("element", "scale"), [("f32", 1), ("bf16", 1), ("bf16", 0.75)]
)
def test_the_parts_of_a_layer_cancel_before_its_bias(element, scale):
    body = """
        %both = sgrad.concat %from, %to {dim = 1} : (!p, !p) -> !h
        %m = sgrad.addmm %bias, %both, %w : (tensor<2xT>, !h, !h) -> !h"""
    random = np.random.default_rng(0)
    x, bias = FAR[element] + random.integers(6, size=(40, 2)), np.array([0.25, 0.375])
    source, target = random.integers(40, size=(2, 600))
    w = scale * np.vstack([np.eye(2), -np.eye(2)])
    program = edge_layer(element, body, "%w: !h, %bias: tensor<2xT>")
    result = run(program, [x, source, target, 0 * x, w, bias])
    expected = sum_by(target, scale * (x[source] - x[target]) + bias)
    assert_close(result["result0"], expected, ROUNDING[element])


def test_self_loops_add_nothing_to_the_gradient_of_a_layer_on_differences():
    body = f"""{DIFFERENCES["sub"]}
        %y = sgrad.matmul %d, %w : (!p, !h) -> !h
        %m = sgrad.mul %y, %slopes : (!h, !c) -> !h"""
    random = np.random.default_rng(0)
    x, w, g = (random.normal(size=shape) for shape in [(40, 2), (2, 8), (40, 8)])
    source, target = np.hstack([random.integers(40, size=(2, 300)), [range(40)] * 2])
    slopes = np.where(source == target, 1e12, 1)[:, None]
    program = edge_layer("f32", body, "%w: !h, %slopes: !c")
    result = run(program, [x, source, target, g, w, slopes], wrt=[4], cotangents=[g])
    assert_close(result["grad4"], (x[source] - x[target]).T @ g[target], 1e-5)


CANCELLING = {
    "addmm": "%x = sgrad.addmm %c, %u, %v : (!h, !h, !h) -> !h",
    "linalg": "%x = linalg.matmul ins(%u, %v : !h, !h) outs(%c : !h) -> !h",
}


def run_masked(element, expression, a, *dense):
    body = f"""
        {expression}
        %s = sgrad.mask_as %x, %a : (!h, !g) -> !g
        %r = sgrad.to_dense %s : (!g) -> !h
        %r"""
    types = f"!h = tensor<?x?x{element}>\n!g = tensor<?x?x{element}, #CSR>"
    return run(main("(%a: !g, %u: !h, %v: !h, %c: !h) -> !h", body, types), [a, *dense])


@pytest.mark.parametrize("name", CANCELLING)
def test_a_masked_half_product_is_not_rounded_before_its_addend(name):
    u, v, c = np.array([[241.0]]), np.array([[1.5]]), np.array([[-360.0]])
    assert run_masked("bf16", CANCELLING[name], ONE, u, v, c)["result0"] == 1.5


@pytest.mark.parametrize("element", FAR)
def test_a_masked_product_of_three_keeps_the_digits_of_the_inner_one(element):
    expression = """
        %uv = sgrad.matmul %u, %v : (!h, !h) -> !h
        %x = sgrad.matmul %a, %uv : (!g, !h) -> !h"""
    a, p = Draw(0).sparse("csr", 9, 9), FAR[element] + np.arange(9)
    u, v = np.stack([p, p**0], 1), np.stack([p**0, -p])
    result = run_masked(element, expression, a, u, v, u)
    assert_close(result["result0"], a.mask * (a.data @ (u @ v)), 2 * ROUNDING[element])


SOFTMAXES = {
    "dense": """
        %y = sgrad.softmax %x {SAFE} : (!m) -> !m
        %r = sgrad.sum %y {dims = array<i64: 1>, keep_dims = true} : (!m) -> !m""",
    "segments": """
        %ids = arith.constant dense<[1, 0]> : tensor<2xi64>
        %r = sgrad.segment_softmax %x, %ids, %c2 {SAFE} : (!m, tensor<2xi64>, index) -> !m""",
    "attention": """
        %scores = sgrad.masked_matmul %x, %one, %a : (!m, !m, !a) -> !a
        %y = sgrad.softmax %scores {SAFE} : (!a) -> !a
        %r = sgrad.matmul %y, %one : (!a, !m) -> !m""",
}


@pytest.mark.parametrize("name", SOFTMAXES)
@pytest.mark.parametrize(
    ("attribute", "expected"),
    [("", 0), ("sgrad.safe = true", 0), ("sgrad.safe = false", np.nan)],
)
def test_a_softmax_of_nothing_but_minus_infinity(name, attribute, expected):
    body = SOFTMAXES[name].replace("SAFE", attribute) + "\n%r"
    ones = np.ones((2, 1))
    inputs = [np.array([[-np.inf], [2]]), ones[:1], Tensor(ones, "csr", ones > 0)]
    program = main("(%x: !m, %one: !m, %a: !a) -> !m", body)
    result = run(program, inputs, wrt=[0], cotangents=[ones])
    np.testing.assert_array_equal(result["result0"], [[expected], [1]])
    np.testing.assert_array_equal(result["grad0"], [[expected], [0]])


@pytest.mark.parametrize("flags", [(), ("-O0",)])
@pytest.mark.parametrize(("rows", "columns"), [(2, 3), (2, 0), (0, 3)])
def test_a_part_that_is_empty_only_at_run_time(rows, columns, flags):
    body = "%r = sgrad.concat %x, %y {dim = 1} : (!x, !m) -> !x\n%r"
    program = main("(%x: !x, %y: !m) -> !x", body, f"!x = tensor<{rows}x{columns}xf64>")
    x, y = Draw(0).dense(rows, columns).data, np.zeros((rows, 0))
    result = run(program, [x, y], *flags, wrt=[0, 1], cotangents=[2 * x])
    for name, expected in {"result0": x, "grad0": 2 * x, "grad1": y}.items():
        assert_close(result[name], expected, 0)
