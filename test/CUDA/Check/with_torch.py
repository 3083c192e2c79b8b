"""Checks the Python package beside PyTorch on a GPU.

Runs the check that its argument names, or without one lists them.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

import sparsegrad
import sparsegrad.torch
import torch
from sparsegrad import spconv
from torch.testing import assert_close

PROGRAM = Path(__file__).with_name("calls.mlir")
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def build(**options):
    return sparsegrad.compile(PROGRAM, device="cuda", **options)


def draw(device="cuda", dtype=torch.float32):
    """A matrix with zeros, and its right factor."""
    a, x = torch.randn(300, 200, device=device), torch.randn(200, 64, device=device)
    return (a * (a.abs() > 2)).to(dtype), x.to(dtype)


def compare_product(function, finish, a, x, **tolerance):
    """With both gradients, against a dense product in f64."""
    indices = a.nonzero().T.contiguous()
    leaves = [a[tuple(indices)].requires_grad_(), x.requires_grad_()]
    sparse = sparsegrad.Pattern.from_indices(indices, a.shape).with_values(leaves[0])
    y = function(sparse, x)
    wide = [leaf.detach().double().requires_grad_() for leaf in leaves]
    exact = finish(a.double().index_put(tuple(indices), wide[0]) @ wide[1])
    cotangent = torch.randn_like(y)
    found = y, *torch.autograd.grad(y, leaves, cotangent)
    wanted = exact, *torch.autograd.grad(exact, wide, cotangent.double())
    for ours, theirs in zip(found, wanted, strict=True):
        assert (ours.device, ours.dtype) == (x.device, x.dtype)
        assert_close(ours.double(), theirs, **tolerance)


def expect_bad_index(work):
    try:
        work()
    except sparsegrad.Error as error:
        assert "index 999 is outside [0, 200)" in str(error), error
    else:
        raise AssertionError("a bad index was not reported")


@check
def gradients_on_the_last_and_first_gpu():
    for gpu in sorted({0, torch.cuda.device_count() - 1}, reverse=True):
        operands = draw(f"cuda:{gpu}")
        compare_product(build().layer, torch.tanh, *operands, rtol=1e-4, atol=1e-4)


@check
def bf16():
    operands = draw(dtype=torch.bfloat16)
    compare_product(build().half_product, torch.clone, *operands, rtol=2**-8, atol=1e-4)
    x = operands[1].detach().flatten()
    assert build().lower(x).equal(x.square())


@check
def side_stream():
    """The indices are written only after a long wait in their stream."""
    indices = torch.zeros(2, 1000, dtype=torch.int64, device="cuda")
    diagonal = torch.arange(1000, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        indices += diagonal
        pattern = sparsegrad.Pattern.from_indices(indices, (1000, 1000))
        x = torch.randn(1000, 8, device="cuda")
        y = build().layer(pattern.with_values(torch.ones(1000, device="cuda")), x)
        assert_close(y, x.tanh())


@check
def allocator():
    x, indices = draw()[1], torch.arange(200, device="cuda").repeat(100)
    before = torch.cuda.memory_allocated()
    rows = build().pick(x, indices)
    assert torch.cuda.memory_allocated() >= before + rows.nbytes
    del rows
    assert torch.cuda.memory_allocated() == before


@check
def csr_result():
    a = draw()[0]
    assert_close(build().squash(a.to_sparse_csr()).to_dense(), a.tanh())


@check
def bad_indices():
    x, bad = draw()[1], torch.tensor([1, 999, 2**40], device="cuda")
    expect_bad_index(lambda: build().pick(x, bad))
    build(late_checks=True).pick(x, bad)
    expect_bad_index(sparsegrad.synchronize)
    assert build().pick(x, bad[:1]).equal(x[1:2])


@check
def cuda_graph():
    module, (a, x) = build(), draw()
    sparse, rows = a.to_sparse_csr(), torch.arange(0, 300, 7, device="cuda")
    sparse = sparsegrad.Pattern(sparse).with_values(sparse.values())
    x.requires_grad_()

    def step(product):
        return torch.autograd.grad(product().square().sum(), x)[0]

    def ours():
        return module.pick(module.layer(sparse, x), rows)

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(ours)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        gradient = step(ours)
    for _ in range(2):
        x.detach().normal_()
        graph.replay()
        expected = step(lambda: torch.tanh(a @ x)[rows])
        assert_close(gradient, expected, rtol=1e-3, atol=1e-3)


class Training:
    """Two of PyTorch Geometric's layers and a loss, compiled."""

    def __init__(self, name, mode=None, dropout=0.5):
        from torch_geometric import nn

        torch.manual_seed(0)
        heads = {"heads": 4} if name == "GAT" else {}
        self.model = getattr(nn, name)(32, 64, 2, 8, dropout=dropout, **heads).cuda()
        self.x = torch.randn(3000, 32, device="cuda")
        self.edges = torch.randint(3000, (2, 24_000), device="cuda")
        self.labels = torch.randint(8, (3000,), device="cuda")
        self.compiled = sparsegrad.torch.compile(self.loss, fullgraph=True, mode=mode)

    def loss(self, x, edges, labels):
        return torch.nn.functional.cross_entropy(self.model(x, edges), labels)

    def step(self):
        loss = self.compiled(self.x, self.edges, self.labels)
        return loss.detach(), *torch.autograd.grad(loss, [*self.model.parameters()])

    def capture(self):
        """As PyTorch's manual does, after steps in a side stream."""
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self.step()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            return graph, self.step()


def runs_ahead(work):
    """Whether `work` returns while the GPU is still busy with what came before."""
    work()
    torch.cuda._sleep(1_000_000_000)
    before = torch.cuda.current_stream().record_event()
    work()
    is_ahead = not before.query()
    torch.cuda.synchronize()
    return is_ahead


def report_time(name, work):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(100):
        work()
    torch.cuda.synchronize()
    print(f"{name}: {10 * (time.perf_counter() - start):.2f} ms a step")


@check
def captured_models():
    """A replay is an ordinary step whose seed comes from the GPU's generator."""
    for name in ("GCN", "GAT"):
        training = Training(name)
        graph, found = training.capture()
        for seed in range(3):
            training.x.normal_()
            torch.manual_seed(seed)
            graph.replay()
            torch.manual_seed(seed)
            drawn = torch.empty(1, dtype=torch.int64, device="cuda").random_().item()
            with mock.patch.object(torch.Tensor, "random_", lambda _, n=drawn: n):
                assert_close(found, training.step())
        loss = found[0].item()
        graph.replay()
        assert found[0].item() != loss, "a replay drew the same numbers"
        assert runs_ahead(training.step), "a steady step waited"
        report_time(f"{name}, captured", graph.replay)


@check
def reduce_overhead():
    def train(name, mode):
        training, history = Training(name, mode), []
        for _ in range(8):
            training.x = torch.randn_like(training.x)
            history.append(training.step())
            weights = [weight.detach() for weight in training.model.parameters()]
            torch._foreach_sub_(weights, history[-1][1:], alpha=0.1)
        assert runs_ahead(training.step), "a steady step waited"
        report_time(f"{name}, mode {mode}", training.step)
        return training, history

    for name in ("GCN", "GAT"):
        _, expected = train(name, None)
        training, found = train(name, "reduce-overhead")
        assert_close(found, expected)
        with mock.patch.object(torch.cuda.CUDAGraph, "replay") as replay:
            training.step()
        assert replay.call_count == 2, "the passes did not run as graphs"


@check
def changed_graph():
    """An ordinary step follows a change, and a replay ends in an assertion."""
    training = Training("GCN", dropout=0.0)
    graph, _ = training.capture()
    training.edges.random_(3000)
    expected = training.loss(training.x, training.edges, training.labels)
    assert_close(training.step()[0], expected.detach())
    graph.replay()
    for wait, message in (
        (torch.cuda.synchronize, "device-side assert"),
        (sparsegrad.synchronize, "an index tensor has changed"),
    ):
        try:
            wait()
        except RuntimeError as error:
            assert message in str(error), error
        else:
            raise AssertionError("a changed graph was not reported")
    # Nothing on the GPU can be freed any more.
    os._exit(0)


@check
def spconv_layers_run_ahead():
    model = spconv.SparseSequential(
        spconv.SparseConv2d(8, 8, 2, 2, indice_key="down"),
        *(spconv.SubMConv2d(8, 8, 3) for _ in range(3)),
        spconv.SparseInverseConv2d(8, 8, 2, indice_key="down"),
    ).cuda()
    x = spconv.SparseConvTensor.from_dense(torch.rand(2, 30, 30, 8, device="cuda"))
    assert runs_ahead(partial(model, x)), "a layer waited"


if __name__ == "__main__":
    torch.manual_seed(0)
    if len(sys.argv) > 1:
        CHECKS[sys.argv[1]]()
    else:
        print(*CHECKS)
