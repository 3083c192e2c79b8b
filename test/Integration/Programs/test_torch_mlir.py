"""Models as the real torch-mlir exports them, beside PyTorch's gradients."""

import pytest
import torch
from harness import Tensor, assert_close, run
from torch_mlir import fx

F = torch.nn.functional

torch.manual_seed(0)
R = torch.randn
GRAPH = R(6, 6) * (torch.rand(6, 6) < 0.4)


def classify(x, w1, b1, w2, labels):
    features = F.max_pool2d(F.relu(F.conv2d(x, w1, b1, padding=1)), 2)
    return F.cross_entropy(F.linear(features.flatten(1), w2), labels)


def attend(x, wq, wk, wv):
    scores = (x @ wq) @ (x @ wk).transpose(-1, -2) / 2
    return F.layer_norm(x + scores.softmax(-1) @ (x @ wv), (4,))


def gcn(a, x, w1, w2):
    return F.log_softmax(torch.mm(a, F.relu(torch.mm(a, x @ w1)) @ w2), 1)


MODELS = {
    "MLP": (
        lambda x, w1, b1, w2: F.linear(F.gelu(F.linear(x, w1, b1)), w2),
        [R(4, 3), R(5, 3), R(5), R(2, 5)],
    ),
    "CNN classifier": (
        classify,
        [R(3, 2, 6, 6), R(4, 2, 3, 3), R(4), R(5, 36) / 6, torch.tensor([1, 4, 0])],
    ),
    "attention": (attend, [R(2, 5, 4), R(4, 4), R(4, 4), R(4, 4)]),
    "embedding": (
        lambda table, ids: F.embedding(ids, table).mean(1),
        [R(6, 3), torch.tensor([[1, 2], [2, 5]])],
    ),
    "reductions": (lambda x: x.max(0)[0] + x.min(1)[0] * x.prod(1), [R(4, 4)]),
    "GCN on CSR": (gcn, [GRAPH.to_sparse_csr(), R(6, 3), R(3, 4), R(4, 2)]),
    "GCN on COO": (gcn, [GRAPH.to_sparse_coo(), R(6, 3), R(3, 4), R(4, 2)]),
    "sparse ReLU": (torch.relu, [GRAPH.to_sparse_csr()]),
    "sampled product": (
        lambda a, x, y: a * (x @ y),
        [GRAPH.to_sparse_coo(), R(6, 3), R(3, 6)],
    ),
}


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.mark.parametrize("name", MODELS)
def test_values_and_gradients(name):
    function, inputs = MODELS[name]
    program = fx.export_and_import(
        Model(function), *inputs, output_type="linalg-on-tensors"
    )
    dense = [x.to_dense().clone().requires_grad_(x.is_floating_point()) for x in inputs]
    wrt = [i for i, x in enumerate(dense) if x.requires_grad]
    expected = function(*dense)
    cotangent = R(expected.shape)
    expected.backward(cotangent)

    arrays = [Tensor(x.detach().numpy()) for x in dense]
    result = run(str(program), arrays, wrt=wrt, cotangents=[cotangent.numpy()])
    assert not result.stderr
    assert_close(result["result0"], expected.detach(), 2e-5)
    for i in wrt:
        stored = 1 if inputs[i].layout == torch.strided else dense[i] != 0
        assert_close(result[f"grad{i}"], dense[i].grad * stored, 2e-5, f"grad{i}")
