"""JAX's functions beside `jax.vjp`, and one of our gradients in IREE."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import BIN, ROOT, Tensor, assert_close, needs_harness, run
from jax import lax
from jax.experimental import sparse
from sparsegrad.jax import export

random = np.random.default_rng(0)


def R(*shape):
    return random.standard_normal(shape).astype(np.float32)


def K(high, *shape, low=0):
    return random.integers(low, high, shape).astype(np.int32)


def matrix(*shape, **options):
    """Its last entries are padding, whose indices are out of range."""
    dense = R(*shape) * (random.random(shape) < 0.4)
    count = np.count_nonzero(dense) + 2
    return sparse.BCOO.fromdense(dense, nse=count, **options)


def gcn(params, x, source, target):
    for w, bias in params:
        x = jax.nn.relu(jax.ops.segment_sum((x @ w)[source], target, len(x)) + bias)
    return jax.nn.log_softmax(x)


def gat(x, a, source, target):
    scores = jax.nn.leaky_relu(x[source] @ a[0] + x[target] @ a[1])
    tops = lax.stop_gradient(jax.ops.segment_max(scores, target, len(x)))
    powers = jnp.exp(scores - tops[target])
    weights = powers / jax.ops.segment_sum(powers, target, len(x))[target]
    return jax.ops.segment_sum(weights[:, None] * x[source], target, len(x))


def cnn(x, w, labels):
    y = jax.nn.gelu(lax.conv(x, w, (1, 1), "SAME"), approximate=False)
    y = lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    scores = jax.nn.log_softmax(y.mean((2, 3)))
    return -jnp.take_along_axis(scores, labels[:, None], 1).mean()


def rnn(w, h, xs):
    return lax.scan(lambda h, x: (jnp.tanh(w @ h + x),) * 2, h, xs)


@jax.custom_vjp
def reverse_gradient(x):
    return x


reverse_gradient.defvjp(lambda x: (x, x), lambda x, g: (-g * x,))
SQUARE = sparse.BCOO.fromdense(jnp.array([[1.0, 0, 2], [0, 0, -1], [3, 0.5, 0]]))
EDGES = [K(6, 14), K(6, 14)]
FUNCTIONS = {
    "MLP": (
        lambda x, w, v: jax.nn.softplus(jax.nn.gelu(x @ w) @ v),
        [R(4, 3), R(3, 5), R(5, 2)],
    ),
    "attention": (
        lambda q, k: jax.nn.softmax(jnp.einsum("bid,bjd->bij", q, k)) @ k,
        [R(2, 4, 3), R(2, 5, 3)],
    ),
    "CNN": (cnn, [R(2, 2, 4, 4), R(3, 2, 3, 3), K(3, 2)]),
    "GCN": (gcn, [[(R(3, 4), R(4)), (R(4, 2), R(2))], R(6, 3), *EDGES]),
    "GAT": (gat, [R(6, 3), R(2, 3), *EDGES]),
    "segments out of range": (
        lambda x, ids: jax.ops.segment_sum(x, ids, 4),
        [R(12, 2, 3), K(6, 12, low=-2)],
    ),
    "segment minimum": (
        lambda x, ids: jax.ops.segment_min(x, ids, 3),
        [R(6, 2), np.array([0, 2, 1, 2, 7, 0], np.int32)],
    ),
    "segments of integers": (
        lambda x, n, ids: (
            x * jax.ops.segment_max(n, ids, 2) * jnp.bincount(ids, length=2)
        ),
        [R(2), K(9, 5), np.array([0, 1, 1, 0, 1], np.int32)],
    ),
    "batched segments": (
        jax.vmap(lambda x, ids: jax.ops.segment_sum(x[ids[::-1]], ids, 4)),
        [R(2, 5, 3), K(4, 2, 5)],
    ),
    "BCOO x dense": (lambda a, x: a @ x, [matrix(5, 6), R(6, 3)]),
    "BCOO x vector": (lambda a, x: a.T @ x, [matrix(5, 6), R(5)]),
    "dense x BCOO": (lambda x, a: x @ a, [R(3, 5), matrix(5, 6)]),
    "batched BCOO": (
        lambda a, x: sparse.bcoo_dot_general(
            a, x, dimension_numbers=(([2], [1]), ([0], [0]))
        ),
        [matrix(2, 4, 5, n_batch=1), R(2, 5, 3)],
    ),
    "sampled product": (
        lambda x, y, at: sparse.bcoo_dot_general_sampled(
            x, y, at, dimension_numbers=(([1], [0]), ([], []))
        ),
        [R(4, 3), R(3, 4), K(4, 6, 2)],
    ),
    "columns": (
        lambda x, i, u: x.at[:, i].add(u)[1:, i],
        [R(3, 5), K(5, 4, low=-5), R(3, 4)],
    ),
    "set and fill": (
        lambda x, i, u: x.at[i, 1:3].set(u).at[i + 1].get(mode="fill", fill_value=2),
        [R(5, 4), np.array([4, 0, 2], np.int32), R(3, 2)],
    ),
    "sort": (lambda x: jnp.sort(x, 0) + jnp.cumsum(x, 1), [R(5, 3)]),
    "rearranged": (
        lambda x, y: jnp.pad(jnp.stack([x[::-1], jnp.roll(y, 1), jnp.tril(x)]), 1)[
            :, ::2
        ],
        [R(3, 4), R(3, 4)],
    ),
    "joined edges": (
        lambda x, w, i, j: jnp.concatenate([x[i], x[j] - x[i]], 1) @ w,
        [R(6, 2), R(4, 3), *EDGES],
    ),
    "statistics": (
        lambda x: (
            (x - x.mean(0)) / x.std(0) + x.prod(0) * x.max() + jax.nn.logsumexp(x)
        ),
        [R(4, 3)],
    ),
    "average pool": (
        lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 3), (2, 1), "SAME"),
        [R(5, 4)],
    ),
    "checkpoint": (
        jax.checkpoint(lambda x: jnp.abs(x) ** 1.5 * jax.nn.silu(x)),
        [R(4)],
    ),
    "inner gradient": (
        jax.grad(lambda x, i, j: jnp.linalg.norm(x[i] - x[j] + 1, axis=1).sum()),
        [R(6, 3), *EDGES],
    ),
    "argmax": (lambda x: x[jnp.argmax(x[:, 0])], [R(5, 3)]),
    "scan": (rnn, [R(3, 3), R(3), R(4, 3)]),
    "switch": (
        lambda x, k: sum(
            lax.switch(k + i, [jnp.sin, jnp.exp, jnp.square], x) * i for i in range(4)
        ),
        [R(3), np.int32(-1)],
    ),
    "stop_gradient": (lambda x: x * lax.stop_gradient(x), [R(3)]),
    "custom derivatives": (
        lambda x, zeros: reverse_gradient(x) + jax.nn.relu(zeros),
        [R(3), np.zeros(3, np.float32)],
    ),
    "an unused argument": (lambda x, y: y * 2, [R(3), R(2)]),
}


def check(name, cuda=False):
    function, examples = FUNCTIONS[name]
    leaves, tree = jax.tree.flatten(examples)
    wrt = [i for i, x in enumerate(leaves) if x.dtype == np.float32]

    def flat(*floats):
        given = dict(enumerate(leaves)) | dict(zip(wrt, floats, strict=True))
        return jax.tree.leaves(
            function(*tree.unflatten(map(jnp.asarray, given.values())))
        )

    expected, pull_back = jax.vjp(jax.jit(flat), *(leaves[i] for i in wrt))
    cotangents = [R(*y.shape) for y in expected]
    inputs = [Tensor(np.asarray(x)) for x in leaves]
    program = export(function, *examples)
    result = run(program, inputs, wrt=wrt, cotangents=cotangents, cuda=cuda)
    for k, y in enumerate(expected):
        assert_close(result[f"result{k}"], np.asarray(y), 2e-5, f"result{k}")
    for i, gradient in zip(wrt, pull_back(cotangents), strict=True):
        assert_close(result[f"grad{i}"], np.asarray(gradient), 2e-5, f"grad{i}")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name):
    check(name)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (SQUARE @ sparse.BCOO((x, SQUARE.indices), shape=(3, 3))).todense(),
        lambda x: lax.while_loop(lambda y: y @ y < 99, lambda y: 2 * y + x, x),
    ],
    ids=["BCOO x BCOO", "while_loop"],
)
def test_what_jax_differentiates_only_forwards(function):
    x = np.asarray(SQUARE.data)
    g = R(*function(x).shape)
    result = run(export(function, x), [x], wrt=[0], cotangents=[g])
    assert_close(result["result0"], function(x), 2e-5)
    assert_close(
        result["grad0"], jax.jacfwd(lambda x: (function(x) * g).sum())(x), 2e-5
    )


@needs_harness
@pytest.mark.parametrize("name", ["GAT", "BCOO x dense"])
def test_under_the_cuda_harness(name):
    check(name, cuda=True)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x + jax.random.normal(jax.random.key(0), (3, 3)), "unsigned"),
        (jnp.fft.fft, "stablehlo"),
        (jnp.linalg.cholesky, "stablehlo.custom_call"),
        (lambda x: jax.pure_callback(np.sin, x, x), "callback"),
        (lambda x: x.at[0, jnp.arange(2)].apply(jnp.sin), "apply"),
    ],
)
def test_a_refusal_names_its_cause(function, words):
    with pytest.raises(NotImplementedError, match=words):
        export(function, R(3, 3))


def run_shell(commands, folder):
    tools = [str(BIN), str(Path(sys.executable).parent), os.environ["PATH"]]
    environment = os.environ | {"PATH": os.pathsep.join(tools)}
    subprocess.run(["sh", "-ec", commands], cwd=folder, env=environment, check=True)


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs/guide/jax.md").read_text(), {}
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    exec(blocks["python"], names)
    run_shell(blocks["sh"], tmp_path)
    expected = jax.grad(names["loss"])(*names["arguments"])
    assert_close(np.load("out/grad0.npy"), expected, 2e-5)


DENSE = """
func.func @f(%x: tensor<4x3xf32>, %w: tensor<3x2xf32>) -> tensor<4x2xf32> {
  %h = sgrad.matmul %x, %w : (tensor<4x3xf32>, tensor<3x2xf32>) -> tensor<4x2xf32>
  %t = sgrad.tanh %h : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %y = sgrad.softmax %t : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}"""
IREE = """
sgrad-opt f.mlir --sgrad-autodiff=func=f --sgrad-lower-to-upstream -o gradient.mlir
iree-compile gradient.mlir --iree-hal-target-device=local \
    --iree-hal-local-target-device-backends=llvm-cpu --iree-llvmcpu-target-cpu=host -o gradient.vmfb
iree-run-module --module=gradient.vmfb --function=f_vjp --input=@x.npy --input=@w.npy --input=@g.npy \
    --output=@result0.npy --output=@grad0.npy --output=@grad1.npy
"""


def test_a_dense_gradient_runs_in_iree(tmp_path):
    arrays = {"x": R(4, 3), "w": R(3, 2), "g": R(4, 2)}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    (tmp_path / "f.mlir").write_text(DENSE)
    run_shell(IREE, tmp_path)
    x, w, g = map(Tensor, arrays.values())
    expected = run(DENSE, [x, w], wrt=[0, 1], cotangents=[g])
    assert len(expected.outputs) == 3
    for name in expected.outputs:
        assert_close(np.load(tmp_path / f"{name}.npy"), expected[name], 2e-5, name)
