"""The Python package with device="cuda", and the harness as its GPUs.

PyTorch finds no GPU here. So for its tests the harness takes host memory for the
GPU's, and PyTorch's CPU allocator stands in for its CUDA one.
"""

import ctypes
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
import sparsegrad
import torch
from on_harness import cuda, get_label, make_stream, torch_on_harness
from sparsegrad._bridge import gpu as bridge

PROGRAM = (Path(__file__).parents[1] / "CUDA/Check/calls.mlir").read_text()
A = scipy.sparse.random_array((9, 7), density=0.4, format="csr", dtype="f4", rng=0)
X = np.random.default_rng(0).normal(size=(7, 4)).astype("f4")
BAD_INDEX = r"<string>:\d+:\d+: error: 'sgrad.gather' op index 99 is outside \[0, 7\)"


def build(**options):
    return sparsegrad.compile(PROGRAM, device="cuda", **options)


def call(function, device, *arguments):
    """With DLPack capsules as its results, each of which serves once."""
    callee = function._callee
    return callee.entry.native.call(
        device, [*arguments], len(callee.results), False, ()
    )


def read(capsule, shape):
    """Through a copy that follows all earlier work."""
    module = build()
    entry, device = module.upload._callee.entry, module.upload._callee.devices.open()
    result, _ = entry.native.call(device, [capsule, np.zeros(0, "i8")], 2, True, ())
    return result.reshape(shape)


@pytest.fixture(autouse=True)
def first_gpu():
    yield
    cuda.cudaSetDevice(0)


def test_numpy_and_scipy():
    module = build()
    np.testing.assert_allclose(module.layer(A, X), np.tanh(A @ X), atol=1e-6)
    np.testing.assert_allclose(module.squash(A).toarray(), np.tanh(A.toarray()), 1e-6)
    assert module.lower([1.5, 1.01]).tolist() == [2.25, 1.015625]


def test_the_gpu_is_chosen_at_the_first_call_and_labels_the_results():
    module, indices = build(), np.arange(3)
    cuda.cudaSetDevice(1)
    np.testing.assert_allclose(module.layer(A, X), np.tanh(A @ X), atol=1e-6)
    second = module.pick._callee.devices.open()
    (rows,) = call(module.pick, second, X, indices)
    assert second.gpu == 1 and list(get_label(rows)) == [2, 1]
    with pytest.raises(sparsegrad.Error, match="is on GPU 1, but is used on GPU 0"):
        call(module.pick, module.pick._callee.devices.open(0), rows, indices)


def test_a_pattern_serves_each_gpu():
    a = sparsegrad.Pattern(A).with_values(A.data)
    for gpu in (0, 1):
        cuda.cudaSetDevice(gpu)
        np.testing.assert_allclose(build().layer(a, X), np.tanh(A @ X), atol=1e-6)


def test_a_call_reports_its_first_bad_index_after_one_wait():
    """The harness would stop at a read outside the table."""
    module = build()
    with pytest.raises(sparsegrad.Error, match=BAD_INDEX):
        module.pick(X, [1, 99, 2**40, -5])
    waits = cuda.simtCountWaits()
    call(module.pick, module.pick._callee.devices.open(), X, np.arange(3))
    assert cuda.simtCountWaits() == waits + 1


def test_late_checks_never_wait_and_report_later():
    module = build(late_checks=True)
    device = module.pick._callee.devices.open()
    waits = cuda.simtCountWaits()
    call(module.pick, device, X, np.array([0, 99]))
    assert cuda.simtCountWaits() == waits
    with pytest.raises(sparsegrad.Error, match=BAD_INDEX):
        sparsegrad.synchronize()
    with pytest.raises(sparsegrad.Error, match=BAD_INDEX):
        module.pick(X, [99])
    assert module.pick(X, [2]).tolist() == [X[2].tolist()]


EXTERNAL = """
#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!a = tensor<?x?xf32, #CSR>
!x = tensor<?x?xf32>
func.func private @f(!a, !x, i64) -> (!a, !x)
func.func private @tick()
func.func @main(%a: !a, %x: !x, %n: i64) -> !x {
  %t = sgrad.tanh %x : (!x) -> !x
  %b, %y = call @f(%a, %t, %n) : (!a, !x, i64) -> (!a, !x)
  %z = sgrad.matmul %b, %y : (!a, !x) -> !x
  return %z : !x
}
func.func @wait() {
  call @tick() : () -> ()
  return
}"""


def test_an_external_function_works_on_host_arrays():
    externals = {"f": lambda a, x, n: (a.T * n, a @ x)}
    module = sparsegrad.compile(EXTERNAL, device="cuda", externals=externals)
    expected = 3 * A.T @ (A @ np.tanh(X))
    np.testing.assert_allclose(module.main(A, X, 3), expected, atol=1e-5)


def test_an_external_function_is_not_captured():
    module = sparsegrad.compile(EXTERNAL, device="cuda", externals={"tick": list})
    stream, graph = make_stream(), ctypes.c_void_p()
    device = module.wait._callee.devices.open(0, stream.value)
    call(module.wait, device)
    assert cuda.cudaStreamBeginCapture(stream, 0) == 0
    with pytest.raises(sparsegrad.Error, match="CUDA graph cannot hold a call"):
        call(module.wait, device)
    assert cuda.cudaStreamEndCapture(stream, ctypes.byref(graph)) == 0


def test_a_step_with_a_range_check_is_captured():
    module, stream = build(), make_stream()
    device = module.pick._callee.devices.open(0, stream.value)
    graph, ready = ctypes.c_void_p(), ctypes.c_void_p()

    def capture(indices):
        arguments = call(module.upload, device, X, np.array(indices))
        device.synchronize()
        assert cuda.cudaStreamBeginCapture(stream, 0) == 0
        # Their capsules must outlive the graph's launch.
        kept = call(module.upload, device, *arguments)
        (rows,) = call(module.pick, device, *kept)
        assert cuda.cudaStreamEndCapture(stream, ctypes.byref(graph)) == 0
        cuda.cudaGraphInstantiateWithFlags(
            ctypes.byref(ready), graph, ctypes.c_longlong(1)
        )
        assert cuda.cudaGraphLaunch(ready, stream) == 0
        return rows

    np.testing.assert_array_equal(read(capture([4, 0]), (2, 4)), X[[4, 0]])
    capture([99])
    with pytest.raises(sparsegrad.Error, match=BAD_INDEX):
        device.synchronize()


def test_a_pattern_is_planned_in_the_stream_that_makes_its_indices(monkeypatch):
    """Until the host waits for that stream, the harness has not written them."""
    stream = make_stream()
    current = SimpleNamespace(cuda_stream=stream.value)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda gpu: current)
    monkeypatch.setattr(bridge, "_get_allocator", lambda: None)
    monkeypatch.setattr("sparsegrad._pattern.get_gpu", lambda indices: 0)
    text = "func.func @f(%k: tensor<2x3xi64>) -> tensor<2x3xi64> { return %k : tensor<2x3xi64> }"
    copy = sparsegrad.compile(text, device="cuda").f
    indices = np.array([[0, 1, 2], [2, 0, 1]])
    (pending,) = call(copy, copy._callee.devices.open(0, stream.value), indices)
    monkeypatch.setattr("sparsegrad._pattern._share_indices", lambda _: pending)
    assert (sparsegrad.Pattern.from_indices(indices, (3, 3)).indices == indices).all()


@pytest.fixture
def shared_memory():
    with torch_on_harness():
        yield


def test_results_are_tensors_of_pytorchs_allocator(shared_memory):
    x, a = torch.tensor(X, requires_grad=True), torch.tensor(A.toarray())
    with torch.profiler.profile(profile_memory=True) as profile:
        y = build().layer(A, x)
    assert max(event.cpu_memory_usage for event in profile.events()) >= y.nbytes
    assert y.untyped_storage().resizable() and y._base is None
    expected = torch.tanh(a @ x)
    torch.testing.assert_close(y, expected)
    gradients = (torch.autograd.grad(z.sum(), x) for z in (y, expected))
    torch.testing.assert_close(*gradients)
    lowered = build().lower(torch.tensor([1.5, -3], dtype=torch.bfloat16))
    assert lowered.dtype == torch.bfloat16 and lowered.tolist() == [2.25, 9]


def test_a_csr_result_does_not_pass_through_the_host(shared_memory):
    a = torch.tensor(A.toarray()).to_sparse_csr()
    squash, plan = build().squash, sparsegrad.Pattern(a)._plan(0, False)
    torch.testing.assert_close(squash(a).to_dense(), a.to_dense().tanh())
    waits = cuda.simtCountWaits()
    offsets = bridge.to_tensor(bridge.in_current_stream(plan).offsets(False))
    assert cuda.simtCountWaits() == waits and offsets.equal(a.crow_indices())


def test_a_misaligned_argument_gives_the_same_bits(shared_memory):
    """The harness would stop at a vector's load from it."""
    text = """
        !x = tensor<?x64xf32>
        !k = tensor<?xi64>
        func.func @f(%x: !x, %k: !k) -> (!x, !x, tensor<64xf32>, tensor<f32>) {
          %rows = sgrad.gather %x, %k : (!x, !k) -> !x
          %messages = sgrad.tanh %rows : (!x) -> !x
          %sums = sgrad.scatter_add %x, %k, %messages : (!x, !k, !x) -> !x
          %weights = sgrad.softmax %x : (!x) -> !x
          %columns = sgrad.sum %x {dims = array<i64: 0>} : (!x) -> tensor<64xf32>
          %total = sgrad.sum %x : (!x) -> tensor<f32>
          return %sums, %weights, %columns, %total : !x, !x, tensor<64xf32>, tensor<f32>
        }"""
    x, k = torch.randn(300 * 64 + 1)[1:].view(300, 64), torch.randint(300, (2000,))
    assert x.data_ptr() % 16 != 0
    f = sparsegrad.compile(text, device="cuda").f
    expected = x.index_add(0, k, x[k].tanh()), x.softmax(1), x.sum(0), x.sum()
    torch.testing.assert_close(f(x, k), expected, rtol=1e-5, atol=1e-4)
    torch.testing.assert_close(f(x, k), f(x.clone(), k), rtol=0, atol=0)
