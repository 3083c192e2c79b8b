"""Programs at the edges of what the optimiser rewrites, with their right values."""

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
