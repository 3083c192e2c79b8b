"""Edge programs at their limits: ties, zeros, hubs, bad indices and memory."""

import json

import numpy as np
import pytest
from harness import assert_close, refusal, run
from programs import devices, main

LAYER = """
    func.func @main(%x: tensor<?xWxf32>, %source: !k, %target: !k) -> tensor<?xWxf32> {
      %from = sgrad.gather %x, %source : (tensor<?xWxf32>, !k) -> tensor<?xWxf32>
      %to = sgrad.gather %x, %target : (tensor<?xWxf32>, !k) -> tensor<?xWxf32>
      %gate = sgrad.sigmoid %to : (tensor<?xWxf32>) -> tensor<?xWxf32>
      %m = sgrad.mul %gate, %from : (tensor<?xWxf32>, tensor<?xWxf32>) -> tensor<?xWxf32>
      %y = sgrad.scatter_add %x, %target, %m : (tensor<?xWxf32>, !k, tensor<?xWxf32>) -> tensor<?xWxf32>
      return %y : tensor<?xWxf32>
    }""".replace("!k", "tensor<?xi64>")


def reduce(kind, include_self="true"):
    body = f"""
        %r = sgrad.scatter_reduce %base, %k, %u {{kind = "{kind}", include_self = {include_self}}} : (!v, !k, !v) -> !v
        %r"""
    return main("(%base: !v, %k: !k, %u: !v) -> !v", body)


def differentiate(program, base, indices, updates, **options):
    inputs = [np.array(base, float), np.array(indices), np.array(updates, float)]
    result = run(
        program, inputs, wrt=[0, 2], cotangents=[np.ones(len(base))], **options
    )
    return [result[name].tolist() for name in ("result0", "grad0", "grad2")]


@devices
def test_a_tie_shares_the_gradient(cuda):
    arguments = [3, 7, 0], [0, 0, 0, 0, 2], [3, 1, 3, 3, 0]
    assert differentiate(reduce("max"), *arguments, cuda=cuda) == [
        [3, 7, 0],
        [1 / 4, 1, 1 / 2],
        [1 / 4, 0, 1 / 4, 1 / 4, 1 / 2],
    ]
    assert differentiate(reduce("max", "false"), *arguments, cuda=cuda) == [
        [3, 7, 0],
        [0, 1, 0],
        [1 / 3, 0, 1 / 3, 1 / 3, 1],
    ]


@devices
def test_a_product_with_zeros(cuda):
    assert differentiate(
        reduce("prod"), [2, 2, 0], [0, 0, 1, 1, 2], [0, 5, 0, 0, 3], cuda=cuda
    ) == [[0, 0, 0], [0, 0, 3], [10, 0, 0, 0, 0]]


def test_the_third_derivative_of_a_product_of_zeros():
    def derive(name, callee, element):
        return f"""
        func.func private @{name}(%u: !v, %k: !k) -> f64 {{
          %y, %du = sgrad.value_and_grad @{callee}(%u, %k) {{wrt = array<i64: 0>}} : (!v, !k) -> (f64, !v)
          %i = arith.constant {element} : index
          %e = tensor.extract %du[%i] : !v
          return %e : f64
        }}"""

    helpers = """
        func.func private @product(%u: !v, %k: !k) -> f64 {
          %base = arith.constant dense<2.0> : tensor<1xf64>
          %p = sgrad.scatter_reduce %base, %k, %u {kind = "prod"} : (tensor<1xf64>, !k, !v) -> tensor<1xf64>
          %c0 = arith.constant 0 : index
          %e = tensor.extract %p[%c0] : tensor<1xf64>
          return %e : f64
        }"""
    helpers += derive("first", "product", 0) + derive("second", "first", 2)
    program = main(
        "(%u: !v, %k: !k) -> f64",
        "%r = call @second(%u, %k) : (!v, !k) -> f64\n%r",
        helpers,
    )
    result = run(program, [np.array([0.0, 3, 0, 0, 5]), np.zeros(5, int)], wrt=[0])
    assert result["grad0"].tolist() == [0, 0, 0, 30, 0]


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range(index):
    inputs = [np.zeros(3), np.array([0, index]), np.ones(2)]
    expected = f"op index {index} is outside [0, 3)"
    assert f"'sgrad.scatter_reduce' {expected}" in refusal(reduce("mean"), inputs)
    body = "%r = sgrad.segment_softmax %u, %k, %n : (!v, !k, index) -> !v\n%r"
    program = main("(%n: index, %k: !k, %u: !v) -> !v", body)
    assert f"'sgrad.segment_softmax' {expected}" in refusal(program, [3, *inputs[1:]])


@pytest.mark.parametrize("width", ["24", "?"])
def test_a_hub_is_accurate_and_the_same_at_any_thread_count(width):
    random = np.random.default_rng(0)
    x = random.uniform(0.5, 1, (50, 24)).astype(np.float32)
    source = random.integers(50, size=1_000_000)
    target = np.where(random.random(source.size) < 0.99, 7, source[::-1])
    one, three = (
        run(
            LAYER.replace("W", width),
            [x, source, target],
            f"--threads={threads}",
            wrt=[0],
            cotangents=[x],
        )
        for threads in (1, 3)
    )
    for name in ("result0", "grad0"):
        assert one[name].tobytes() == three[name].tobytes()
    counts = np.bincount(target * 50 + source, minlength=2500).reshape(50, 50)
    assert_close(one["result0"], x + counts @ x.astype(float) / (1 + np.exp(-x)), 2e-6)


def test_messages_take_no_memory():
    random, edges = np.random.default_rng(0), 200_000
    x = random.random((100, 256), np.float32)
    inputs = [x, *random.integers(100, size=(2, edges))]
    result = run(
        LAYER.replace("W", "256"), inputs, "--benchmark=1", wrt=[0], cotangents=[x]
    )
    assert (
        json.loads(result.stdout.splitlines()[-1])["peak_bytes"] < edges * 256 * 4 / 10
    )


@pytest.mark.parametrize("width", [1, 5, 21, 64])
@pytest.mark.parametrize("op", ["tanh", "exp", "softplus", "sin"])
def test_a_maximum_finds_its_terms_when_they_are_computed_again(op, width):
    body = f"""
        %rows = sgrad.gather %x, %source : (!f, !k) -> !f
        %m = sgrad.{op} %rows : (!f) -> !f
        %r = sgrad.scatter_reduce %x, %target, %m {{kind = "max", include_self = false}} : (!f, !k, !f) -> !f
        %r"""
    alias = f"!f = tensor<?x{'?' if width == 21 else width}xf32>"
    program = main("(%x: !f, %source: !k, %target: !k) -> !f", body, alias)
    random = np.random.default_rng(0)
    x = random.permutation(np.linspace(-1, 1, 200 * width, dtype=np.float32)).reshape(
        200, width
    )
    inputs = [x, *random.integers(200, size=(2, 2000))]
    fused, stored = (
        run(program, inputs, *flags, wrt=[0], cotangents=[x]) for flags in ([], ["-O0"])
    )
    assert_close(fused["grad0"], stored["grad0"], 1e-5)


MLP = main(
    "(%x: !m, %source: !k, %target: !k, %w: !m) -> !m",
    """
    %from = sgrad.gather %x, %source : (!m, !k) -> !m
    %to = sgrad.gather %x, %target : (!m, !k) -> !m
    %both = sgrad.mul %from, %to : (!m, !m) -> !m
    %first = sgrad.matmul %both, %w : (!m, !m) -> !m
    %joined = sgrad.concat %first, %both {dim = 1} : (!m, !m) -> !m
    %hidden = sgrad.tanh %joined : (!m) -> !m
    %twice = sgrad.concat %w, %w {dim = 0} : (!m, !m) -> !m
    %m = sgrad.matmul %hidden, %twice : (!m, !m) -> !m
    %r = sgrad.scatter_reduce %x, %target, %m {kind = "max"} : (!m, !k, !m) -> !m
    %r""",
)


@devices
def test_an_mlp_on_the_edges_goes_by_blocks(cuda):
    random, edges = np.random.default_rng(0), 2_100 if cuda else 120_001
    x, w = random.normal(size=(100, 32)), random.normal(size=(32, 32)) / 8
    inputs = [x, *random.integers(100, size=(2, edges)), w]
    blocked, whole = (
        run(MLP, inputs, "--benchmark=1", *flags, wrt=[0, 3], cotangents=[x], cuda=cuda)
        for flags in ([], ["-O0"])
    )
    for name in ("result0", "grad0", "grad3"):
        assert_close(blocked[name], whole[name], 1e-12)
    if not cuda:
        peak = json.loads(blocked.stdout.splitlines()[-1])["peak_bytes"]
        assert peak < edges * 32 * 8 / 2


@pytest.mark.parametrize("edges", [2, 9])
def test_a_row_that_no_edge_reads_stays_out_of_a_moved_product(edges):
    body = """
        %rows = sgrad.gather %x, %k : (!m, !k) -> !m
        %logs = sgrad.log %rows : (!m) -> !m
        %m = sgrad.matmul %logs, %w : (!m, !m) -> !m
        %r = sgrad.scatter_add %w, %k, %m : (!m, !k, !m) -> !m
        %r"""
    program = main("(%x: !m, %k: !k, %w: !m) -> !m", body)
    x, w = np.array([[1, 2], [3, 4], [np.inf, 0]]), np.array([[1.0, 2], [3, 5]])
    optimised, plain = (
        run(program, [x, np.arange(edges) % 2, w], *flags, wrt=[0, 2], cotangents=[w])
        for flags in ([], ["-O0"])
    )
    for name in ("result0", "grad0", "grad2"):
        assert np.isfinite(optimised[name]).all()
        assert_close(optimised[name], plain[name], 1e-12)
