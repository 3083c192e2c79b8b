"""Edge programs at their limits: ties, zeros, hubs, bad indices and memory."""

import json
import re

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


def get_peak(result):
    return json.loads(result.stdout.splitlines()[-1])["peak_bytes"]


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
def test_the_first_of_a_tie_can_get_all_of_the_gradient(cuda):
    body = """
        %r = sgrad.max %x {dims = array<i64: 1>, sgrad.first_wins = true} : (!m) -> !v
        %r"""
    x = np.array([[1, 5, 5], [2, np.nan, np.nan], [-np.inf] * 3])
    program, seed = main("(%x: !m) -> !v", body), np.array([1.0, 2, 3])
    result = run(program, [x], wrt=[0], cotangents=[seed], cuda=cuda)
    np.testing.assert_array_equal(result["result0"], [5, np.nan, -np.inf])
    assert result["grad0"].tolist() == [[0, 1, 0], [0, 2, 0], [3, 0, 0]]


def test_a_nan_that_no_update_reaches_passes_its_gradient_on():
    _, of_base, of_updates = differentiate(reduce("max"), [np.nan, 1], [1], [2])
    assert (of_base, of_updates) == ([1, 0], [1])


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
    assert get_peak(result) < edges * 256 * 4 / 10


LOOP = """
    %c3 = arith.constant 3 : index
    %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%h = %x) -> !m {
      %from = sgrad.gather %h, %source : (!m, !k) -> !m
      %to = sgrad.gather %h, %target : (!m, !k) -> !m
      %both = sgrad.mul %from, %to : (!m, !m) -> !m
      %m = sgrad.tanh %both : (!m) -> !m
      %next = sgrad.scatter_reduce %h, %target, %m {kind = "mean"} : (!m, !k, !m) -> !m
      scf.yield %next : !m
    }
    %r"""
LINK_SCORES = """
    %from = sgrad.gather %x, %source : (!m, !k) -> !m
    %to = sgrad.gather %x, %target : (!m, !k) -> !m
    %both = sgrad.mul %from, %to : (!m, !m) -> !m
    %w = sgrad.transpose %x : (!m) -> !m
    %hidden = sgrad.matmul %both, %w : (!m, !m) -> !m
    %bent = sgrad.tanh %hidden : (!m) -> !m
    %r = sgrad.sum %bent {dims = array<i64: 1>, keep_dims = true} : (!m) -> !m
    %r"""


@pytest.mark.parametrize("body", [LOOP, LINK_SCORES], ids=["loop", "link scores"])
def test_no_messages_are_stored_for_the_gradient_of(body):
    random, edges = np.random.default_rng(0), 100_000
    x = random.normal(size=(64, 64)) / 2
    program = main("(%x: !m, %source: !k, %target: !k) -> !m", body)
    inputs = [x, *random.integers(64, size=(2, edges))]
    cotangent = x if body is LOOP else np.ones((edges, 1))
    fused, stored = (
        run(program, inputs, "--benchmark=1", *flags, wrt=[0], cotangents=[cotangent])
        for flags in ([], ["-O0"])
    )
    assert_close(fused["grad0"], stored["grad0"], 1e-11)
    assert get_peak(fused) < edges * 64 * 8 / 4


@devices
def test_a_kept_graph_is_sorted_once(cuda):
    random = np.random.default_rng(0)
    x = random.random((20, 8), np.float32)
    inputs = [x, *random.integers(20, size=(2, 300))]
    plain = LAYER.replace("W", "8")
    kept = plain.replace("xi64>,", "xi64> {sgrad.keep},", 1)
    kept = kept.replace("xi64>) ->", "xi64> {sgrad.keep}) ->", 1)

    def count_kernels(program, calls):
        flags = f"--benchmark={calls}", "--profile"
        result = run(program, inputs, *flags, wrt=[0], cotangents=[x], cuda=cuda)
        rows = re.findall(r"% +\d+ +(\d+) ", result.stdout + result.stderr)
        return result["grad0"], sum(map(int, rows))

    (expected, first), (_, second) = (count_kernels(plain, n) for n in (1, 2))
    (_, cold), (recalled, warm) = (count_kernels(kept, n) for n in (1, 2))
    assert recalled.tobytes() == expected.tobytes()
    # Two sorts, their sorted lists and the range checks are spared.
    assert warm - cold <= second - first - 4


def test_exp_is_within_an_ulp_or_so_of_the_true_value():
    special = [-np.inf, np.inf, np.nan, 0, 88.72283, 88.72284, -103.97, -103.98, -1e30]
    x = np.float32([*np.linspace(-105, 90, 200_001), *special])
    body = "%r = sgrad.exp %x : (!f) -> !f\n%r"
    y = run(main("(%x: !f) -> !f", body, "!f = tensor<?xf32>"), [x])["result0"]
    with np.errstate(over="ignore"):
        exact = np.exp(x.astype(float))
        rounded = np.float32(exact)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(y[~finite], rounded[~finite])
    assert (abs(y[finite] - exact[finite]) <= 1.25 * np.spacing(rounded[finite])).all()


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
def test_an_mlp_on_the_edges_is_computed_again_under_a_limit(cuda):
    random, edges = np.random.default_rng(0), 5_000 if cuda else 120_001
    # On the CPU that is half of one tensor of messages.
    limit = "--memory-limit=15000000"
    x, w = random.normal(size=(100, 32)), random.normal(size=(32, 32)) / 8
    inputs = [x, *random.integers(100, size=(2, edges)), w]
    blocked, whole = (
        run(MLP, inputs, *flags, wrt=[0, 3], cotangents=[x], cuda=cuda)
        for flags in ([limit, "--threads=2"], ["-O0"])
    )
    for name in ("result0", "grad0", "grad3"):
        assert_close(blocked[name], whole[name], 1e-12)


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


@devices
@pytest.mark.parametrize("column", ["%gathered", "%bent"])
def test_a_gathered_column_reaches_its_own_edges(column, cuda):
    types = """
        !x = tensor<23x8xf64>
        !n = tensor<23x1xf64>
        !i = tensor<157xi64>
        !e = tensor<157x8xf64>
        !c = tensor<157x1xf64>"""
    body = f"""
        %rows = sgrad.gather %x, %source : (!x, !i) -> !e
        %gathered = sgrad.gather %s, %source : (!n, !i) -> !c
        %bent = sgrad.abs %gathered : (!c) -> !c
        %m = sgrad.mul %rows, {column} : (!e, !c) -> !e
        %r = sgrad.scatter_add %x, %target, %m : (!x, !i, !e) -> !x
        %r"""
    program = main("(%x: !x, %s: !n, %source: !i, %target: !i) -> !x", body, types)
    random = np.random.default_rng(0)
    x, g, s = *random.normal(size=(2, 23, 8)), random.random((23, 1))
    source, target = random.integers(23, size=(2, 157))
    result = run(program, [x, s, source, target], wrt=[0, 1], cotangents=[g], cuda=cuda)
    counts = np.bincount(target * 23 + source, minlength=23 * 23).reshape(23, 23)
    assert_close(result["result0"], x + counts @ (x * s), 1e-12)
    assert_close(result["grad0"], g + counts.T @ g * s, 1e-12)
    assert_close(result["grad1"], (counts.T @ g * x).sum(1, keepdims=True), 1e-12)


@devices
def test_edges_gather_from_a_reduction_of_products(cuda):
    """On a GPU both are loops over blocks, and the second asks for the first's width."""
    program = main(
        "(%x: !m, %w: !m, %source: !k, %target: !k) -> !m",
        """%x_j = sgrad.gather %x, %source : (!m, !k) -> !m
        %t = sgrad.tanh %x_j : (!m) -> !m
        %x_i = sgrad.gather %x, %target : (!m, !k) -> !m
        %p = sgrad.mul %t, %x_i : (!m, !m) -> !m
        %h = sgrad.matmul %p, %w : (!m, !m) -> !m
        %n = tensor.dim %x, %c0 : !m
        %a = sgrad.segment_softmax %h, %target, %n : (!m, !k, index) -> !m
        %q = sgrad.matmul %a, %w : (!m, !m) -> !m
        %r = sgrad.scatter_add %x, %target, %q : (!m, !k, !m) -> !m
        %r""",
    )
    random = np.random.default_rng(0)
    x, w = random.normal(size=(9, 4)), random.normal(size=(4, 4))
    source, target = random.integers(9, size=(2, 50))
    powers, sums = np.exp((np.tanh(x[source]) * x[target]) @ w), np.zeros_like(x)
    np.add.at(sums, target, powers)
    expected = x.copy()
    np.add.at(expected, target, (powers / sums[target]) @ w)
    found = run(program, [x, w, source, target], cuda=cuda)["result0"]
    np.testing.assert_allclose(found, expected, atol=1e-12)
