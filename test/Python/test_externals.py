"""Functions without a body, which Python supplies."""

import gc
import pickle
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import sparsegrad
import torch

PROGRAM = """
#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
#CSC = #sparse_tensor.encoding<{map = (i, j) -> (j: dense, i: compressed)}>
!v = tensor<?xf64>
func.func private @f(!v) -> !v attributes {sgrad.gradient = @df}
func.func private @df(!v, !v, !v) -> !v
func.func private @mixed(tensor<?x?xf32, #CSC>, i32, i1) -> (tensor<?x2xf32, #CSR>, f64)
func.func private @log(index)

func.func @once(%x: !v) -> !v {
  %t = sgrad.tanh %x : (!v) -> !v
  %y = call @f(%t) : (!v) -> !v
  %z = sgrad.neg %y : (!v) -> !v
  return %z : !v
}
func.func @repeat(%x: !v, %steps: index) -> !v {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %steps step %c1 iter_args(%h = %x) -> !v {
    func.call @log(%i) : (index) -> ()
    %next = func.call @f(%h) : (!v) -> !v
    scf.yield %next : !v
  }
  return %y : !v
}
func.func @sparse(%a: tensor<?x?xf32, #CSC>, %n: i32, %on: i1) -> (tensor<?x2xf32, #CSR>, f64) {
  %b, %s = call @mixed(%a, %n, %on) : (tensor<?x?xf32, #CSC>, i32, i1) -> (tensor<?x2xf32, #CSR>, f64)
  %c = sgrad.neg %b : (tensor<?x2xf32, #CSR>) -> tensor<?x2xf32, #CSR>
  return %c, %s : tensor<?x2xf32, #CSR>, f64
}
"""
X = np.array([0.5, -1.0, 2.0])
A = scipy.sparse.csc_array(np.array([[1, 0, 2], [0, 3, 4]], np.float32))
AT_THE_CALL = r"^<string>:12:8: error: "


def slope(x, y, g):
    return g * np.cos(x)


def build(memory_limit=0, **externals):
    defaults = {"f": np.sin, "df": slope, "log": int}
    return sparsegrad.compile(
        PROGRAM, memory_limit=memory_limit, externals=defaults | externals
    )


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/guide/embedding.md").read_text()
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    Path("solve.mlir").write_text(blocks["mlir"])
    exec(blocks["python"], {})


def test_scalars_and_sparse_tensors_go_in_and_out():
    def mixed(a, n, on):
        assert (a.format, a.dtype, n.dtype, on) == ("csc", "f4", "i4", True)
        return a.T * n, 7

    b, s = build(mixed=mixed).sparse(A, 2, True)
    assert s == 7 and b.format == "csr"
    np.testing.assert_array_equal(b.toarray(), -2 * A.T.toarray())


def test_gradients_pass_through_a_loop_whose_calls_keep_their_order():
    steps = []
    x = torch.tensor(X, requires_grad=True)
    y = build(log=steps.append).repeat(x, 3)
    expected = x.sin().sin().sin()
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(z.sum(), x) for z in (y, expected))
    )
    assert steps == [0, 1, 2]


def test_the_function_may_keep_and_overwrite_what_it_sees():
    seen, scratch = [], np.empty(3)

    def f(x):
        seen.append(x)
        scratch[:] = x * 2
        return scratch

    def clobber(x):
        x[:] = 0
        return x

    module = build(f=f)
    first, second = module.repeat(X, 2), module.once(X)
    np.testing.assert_array_equal(first, 4 * X)
    np.testing.assert_allclose([second, scratch], [-2 * np.tanh(X), 2 * np.tanh(X)])
    np.testing.assert_allclose(seen, [X, 2 * X, np.tanh(X)])
    x = X.copy()
    assert not build(f=clobber).repeat(x, 1).any() and (x == X).all()


def test_modules_of_one_text_keep_their_own_functions():
    modules = build(), build(f=np.cos)
    for module, function in zip(modules, (np.sin, np.cos), strict=True):
        compiled = torch.compile(module.once, backend="eager")
        for once in compiled, pickle.loads(pickle.dumps(module)).once:
            np.testing.assert_allclose(once(torch.tensor(X)), -function(np.tanh(X)))


def test_an_exception_is_the_cause_of_a_located_error_and_nothing_leaks():
    def f(x):
        if x[0] < 0:
            raise KeyError("no luck")
        return x

    x = np.ones(1 << 14)
    module = build(memory_limit=4 * x.nbytes, f=f)
    for _ in range(10):
        with pytest.raises(sparsegrad.Error) as caught:
            module.once(-x)
        assert caught.match(AT_THE_CALL + "'f' failed: KeyError: 'no luck'$")
        assert isinstance(caught.value.__cause__, KeyError)
    assert (module.repeat(x, 50) == 1).all()


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
def test_an_interruption_passes_as_it_is(kind):
    def f(x):
        raise kind

    with pytest.raises(kind):
        build(f=f).once(X)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (np.eye(2), r"result 0 of 'f' is tensor<2x2xf64>, but must be tensor<\?xf64>"),
        (A, "'f' failed: TypeError: expected a dense array"),
        (None, "'f' failed: TypeError: expected real numbers"),
    ],
)
def test_a_result_of_another_type(result, words):
    with pytest.raises(sparsegrad.Error, match=AT_THE_CALL + words):
        build(f=lambda x: result).once(X)


@pytest.mark.parametrize(
    ("results", "words"),
    [((A, 1), "is tensor<2x3xf32, csr>, but must be"), (A.T, "a tuple of 2 results")],
)
def test_other_sparse_results(results, words):
    with pytest.raises(sparsegrad.Error, match=words):
        build(mixed=lambda *_: results).sparse(A, 2, True)


def test_a_gradient_of_another_size():
    y = build(df=lambda x, y, g: g[:2]).once(torch.tensor(X, requires_grad=True))
    with pytest.raises(sparsegrad.Error, match="'df' is 2, but its parameter has 3"):
        y.sum().backward()


def test_only_a_call_needs_its_function():
    module = sparsegrad.compile(PROGRAM)
    assert (module.repeat(X, 0) == X).all()
    with pytest.raises(sparsegrad.Error, match=AT_THE_CALL + "'f' has no body, and"):
        module.once(X)
    with pytest.raises(TypeError, match="names to functions"):
        build(f=3)


def test_a_call_for_each_element_is_refused():
    program = """func.func private @f(f32) -> f32
    func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %y = linalg.map ins(%x : tensor<3xf32>) outs(%x : tensor<3xf32>) (%a: f32, %b: f32) {
        %r = func.call @f(%a) : (f32) -> f32
        linalg.yield %r : f32
      }
      return %y : tensor<3xf32>
    }"""
    with pytest.raises(sparsegrad.Error, match=r"<string>:3:.*a 'linalg' body"):
        sparsegrad.compile(program)


def test_threads_run_their_own_calls_which_may_nest():
    barrier, inner = threading.Barrier(3, timeout=60), build()

    def f(x):
        barrier.wait()
        return inner.once(x) * 0 + threading.get_native_id()

    module = build(f=f)
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(lambda x: module.once(x) + threading.get_native_id(), [X] * 3)
        assert not np.any(list(found))


def test_a_cycle_through_a_function_is_collected():
    class Model:
        def __init__(self):
            self.module = build(f=self.f)

        def f(self, x):
            return x

    model = Model()
    model.module.once(X)
    model = weakref.ref(model)
    gc.collect()
    assert model() is None
