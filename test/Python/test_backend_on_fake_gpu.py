"""What compiles on the CPU also does on a GPU, where PyTorch traces other ops.

Fake tensors stand in for the GPU's. The rules for its ops are checked on the CPU.
"""

import pytest
import sparsegrad.torch
import torch
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F

aten = torch.ops.aten
needs_cuda_build = pytest.mark.skipif(
    not torch.version.cuda, reason="PyTorch lacks CUDA"
)


def require_tracing(name):
    has_meta = aten._thnn_fused_gru_cell.default.has_kernel_for_dispatch_key
    if name.startswith("gru") and not has_meta(torch.DispatchKey.Meta):
        pytest.skip("this PyTorch cannot trace a GPU's GRU cell")


class Imported(Exception):
    pass


def list_fallbacks(model):
    def backend(graph, inputs):
        sparsegrad.torch.backend(graph, inputs, options={"fallback": False})
        raise Imported

    torch.compiler.reset()
    with FakeTensorMode(allow_non_fake_inputs=True):
        x = torch.empty(24, 8, device="cuda:0")
    with (
        torch.no_grad(),
        pytest.raises(torch._dynamo.exc.BackendCompilerFailed) as info,
    ):
        torch.compile(model, backend=backend, fullgraph=True)(x)
    cause = info.value.inner_exception
    return "" if isinstance(cause, Imported) else str(cause)


def attend(op, *options):
    return lambda x: op(*[x.view(2, 3, 4, 8)] * 3, *options)[0]


MODELS = {
    "list index": lambda x: x.exp()[:, [0, 2]] * 2,
    "range as index": lambda x: x.exp()[torch.arange(4) * 2],
    "scalar tensor": lambda x: x.exp() * torch.tensor(2.0),
    "rms_norm": lambda x: F.rms_norm(x.exp(), [8], x[0]),
    "batch_norm": lambda x: F.batch_norm(x, x[0] + 1, x[1] + 1, x[2], x[3], True),
    "instance_norm": lambda x: F.instance_norm(
        x.view(2, 8, 12), None, None, x[0], x[1]
    ),
    "gru_cell": lambda x: torch.gru_cell(x, x, x, x, x[:, 0], x[:, 1]),
    "lstm_cell": lambda x: torch.lstm_cell(
        x, (x, x), w := x.repeat(2, 1)[:32], w, w[:, 0], w[:, 1]
    ),
    "flash attention": attend(aten._scaled_dot_product_flash_attention, 0.5, True),
    "efficient attention": attend(
        aten._scaled_dot_product_efficient_attention, None, False
    ),
    "cuDNN's attention": attend(aten._scaled_dot_product_cudnn_attention, None, False),
}


@needs_cuda_build
@pytest.mark.parametrize("name", MODELS)
def test_nothing_falls_back(name):
    require_tracing(name)
    assert list_fallbacks(MODELS[name]) == ""


@needs_cuda_build
def test_a_result_on_the_cpu_is_left_to_pytorch():
    assert "another device" in list_fallbacks(lambda x: (x.exp(), torch.arange(3) + 1))
    assert "another device" in list_fallbacks(lambda x: x.exp().cpu())


def gru(x, h, w, b):
    return aten._thnn_fused_gru_cell(x @ w[:24].T, h @ w[8:].T, h, b[:24], b[8:])[0]


def lstm(x, h, w, b):
    return sum(aten._thnn_fused_lstm_cell(x @ w.T, h @ w.T * 2, x, b, b.exp())[:2])


def heads(*tensors):
    return [x[:6].view(1, 2, 3, 8) for x in tensors]


def bias(b):
    return b[:18].view(1, 2, 3, 3)


# The GPU's op, and what it means.
FUSED = {
    "rms_norm": (
        lambda x, h, w, b: aten._fused_rms_norm(x * 1e-8, [8], h[0], None)[0],
        lambda x, h, w, b: F.rms_norm(x * 1e-8, [8], h[0]),
    ),
    "gru": (gru, lambda x, h, w, b: torch.gru_cell(x, h, w[:24], w[8:], b[:24], b[8:])),
    "lstm": (
        lstm,
        lambda x, h, w, b: sum(torch.lstm_cell(x, (h, x), w, w * 2, b, b.exp())),
    ),
    "flash": (
        lambda x, h, w, b: aten._scaled_dot_product_flash_attention(
            *heads(x, h, w), 0.0, True, scale=0.3
        )[0],
        lambda x, h, w, b: F.scaled_dot_product_attention(
            *heads(x, h, w), is_causal=True, scale=0.3
        ),
    ),
    "efficient": (
        lambda x, h, w, b: aten._scaled_dot_product_efficient_attention(
            *heads(x, h, w), bias(b), True, scale=0.3
        )[0],
        lambda x, h, w, b: F.scaled_dot_product_attention(
            *heads(x, h, w), bias(b), scale=0.3
        ),
    ),
    "cudnn": (
        lambda x, h, w, b: aten._scaled_dot_product_cudnn_attention(
            *heads(x, h, w), None, True
        )[0],
        lambda x, h, w, b: F.scaled_dot_product_attention(*heads(x, h, w)),
    ),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", FUSED)
def test_the_rule_for_a_fused_op(name):
    require_tracing(name)
    torch.compiler.reset()
    fused, reference = FUSED[name]
    shapes = (6, 8), (6, 8), (32, 8), (32,)
    leaves = [
        torch.randn(shape, dtype=torch.float64).requires_grad_() for shape in shapes
    ]

    def step(function):
        y = function(*leaves)
        return y, torch.autograd.grad(y.sin().sum(), leaves, materialize_grads=True)

    compiled = sparsegrad.torch.compile(fused, options={"fallback": False})
    torch.testing.assert_close(step(compiled), step(reference))
