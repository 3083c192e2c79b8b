"""Calls that do not wait, and CUDA graphs, give right results or none."""

import ctypes
import gc
import os
import signal
from collections import Counter

import pytest
import sparsegrad.torch
import torch
from on_harness import counting, pool, torch_on_harness
from sparsegrad import spconv
from torch.multiprocessing.reductions import StorageWeakRef
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

NODES = 40
ONE = torch.ones(())
MODES = [None, "reduce-overhead"]


@pytest.fixture(autouse=True)
def on_harness():
    torch.manual_seed(0)
    with torch_on_harness():
        yield


def layer(x, edges):
    """Only the host can size the list without self loops."""
    source, target = edges[:, edges[0] != edges[1]]
    return x.index_add(0, target, x[source]).sin().sum()


def plain_layer(x, edges):
    return x.index_add(0, edges[1], x[edges[0]]).sin().sum()


def noisy_layer(x, edges):
    return layer(torch.nn.functional.dropout(x), edges)


def draw():
    return torch.randn(NODES, 8, requires_grad=True), torch.randint(NODES, (2, 200))


def step(function, x, edges):
    y = function(x, edges)
    return y, *torch.autograd.grad(y, x, ONE)


def settle(function, mode=None):
    """A compiled function and its arguments, after steps enough for any graph."""
    compiled = sparsegrad.torch.compile(function, fullgraph=True, mode=mode)
    x, edges = draw()
    for _ in range(6):
        step(compiled, x, edges)
    return compiled, x, edges


def capture(*arguments):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, step(*arguments)


def assert_agree(compiled, function, x, edges):
    found, expected = step(compiled, x, edges), step(function, x, edges)
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


def assert_stops(work, message, capfd):
    """Under the harness, a kernel's assertion ends the process."""
    if not (child := os.fork()):
        signal.signal(signal.SIGABRT, signal.SIG_DFL)
        try:
            work()
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGABRT
    assert message in capfd.readouterr().err


@pytest.mark.parametrize("mode", MODES)
def test_another_graph_gets_its_own_results(mode):
    compiled, x, edges = settle(layer, mode)
    edges[0] = edges[0].roll(1)
    for _ in range(6):
        assert_agree(compiled, layer, x, edges)
    with counting() as counts:
        assert_agree(compiled, layer, x, edges)
    assert counts.waits == 0
    # A new tensor may well have the `id` and the address of the last.
    for _ in range(6):
        del edges
        edges = draw()[1]
        assert_agree(compiled, layer, x, edges)


@pytest.mark.parametrize("mode", MODES)
def test_two_graphs_in_turn_are_both_steady(mode):
    compiled = sparsegrad.torch.compile(layer, mode=mode)
    x, both = draw()[0], torch.randint(NODES, (2, 2, 200))
    for _ in range(6):
        with counting() as counts:
            for edges in both:
                assert_agree(compiled, layer, x, edges)
    assert counts.waits == 0


def test_a_bad_index_is_an_ordinary_error_each_time():
    compiled, x, edges = settle(plain_layer)
    edges[1, 5] = 99
    for _ in range(4):
        with pytest.raises(sparsegrad.Error, match="index 99 is outside"):
            compiled(x, edges)


@pytest.mark.filterwarnings("ignore:.*without a CUDA graph")
@pytest.mark.parametrize("mode", MODES)
def test_hidden_changes_at_every_step_are_followed(mode):
    # No function with its text is trusted again, so no other test may have it.
    def own(x, edges):
        return layer(x, edges) * (2 if mode else 3)

    compiled, (x, edges) = sparsegrad.torch.compile(own, mode=mode), draw()
    for _ in range(7):
        edges.data.random_(NODES)
        assert_agree(compiled, own, x, edges)


@pytest.mark.parametrize("mode", MODES)
def test_a_hidden_change_of_a_steady_graph_stops_the_gpu(mode, capfd):
    compiled, x, edges = settle(layer, mode)
    edges.data[1, -1] = (edges[1, -1] + 1) % NODES
    assert_stops(lambda: compiled(x, edges), "an index tensor has changed", capfd)


def test_a_value_out_of_range_in_a_steady_step_stops_the_gpu(capfd):
    def pick(x, edges):
        return x[x[:, 0].abs().long()].sum()

    compiled, x, edges = settle(pick)
    x.detach()[3] = 99
    assert_stops(lambda: compiled(x, edges), "out of range", capfd)


def test_a_replay_on_a_changed_graph_stops_the_gpu(capfd):
    compiled, x, edges = settle(layer)
    graph, _ = capture(compiled, x, edges)
    edges.copy_(edges.flip(0))
    assert_stops(graph.replay, "an index tensor has changed", capfd)


def test_a_graph_that_can_sort_its_edges_follows_them(capfd):
    compiled, x, edges = settle(plain_layer)
    graph, found = capture(compiled, x, edges)
    edges.random_(NODES)
    graph.replay()
    assert_close(found, step(plain_layer, x, edges), rtol=1e-4, atol=1e-4)
    edges[1, 5] = 99
    assert_stops(graph.replay, "out of range", capfd)


def test_one_step_suffices_for_a_capture_but_none_does_not():
    compiled, (x, edges) = sparsegrad.torch.compile(layer), draw()
    with counting() as ordinary:
        expected = step(compiled, x, edges)
    with counting() as captured:
        graph, found = capture(compiled, x, edges)
    graph.replay()
    assert_close(found, expected, rtol=0, atol=0)
    assert captured.launches < ordinary.launches
    with pytest.raises(sparsegrad.Error, match="must have run once before"):
        capture(compiled, x, edges.flip(0))


def test_a_graph_holds_its_kept_work_until_it_goes():
    compiled, x, edges = settle(layer)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step(compiled, x, edges)
    for _ in range(10):
        other = draw()[1]
        step(compiled, x, other), step(compiled, x, other)
    graph.replay()
    assert_close(found, step(layer, x, edges), rtol=1e-4, atol=1e-4)

    graph, _ = capture(*settle(noisy_layer))
    word = StorageWeakRef(graph.drawn[0].untyped_storage())
    del graph, _
    gc.collect()
    assert not word.expired()
    compiled(x, edges)
    assert word.expired()


def test_a_replay_leaves_earlier_results_and_saved_tensors_alone():
    compiled, _, edges = settle(layer, "reduce-overhead")
    leaves = [draw()[0] for _ in range(3)]
    for _ in range(4):
        found, expected = ([f(x, edges) for x in leaves] for f in (compiled, layer))
        assert_close(found, expected, rtol=1e-4, atol=1e-4)
        gradients = (
            [
                torch.autograd.grad(y * k, x)
                for k, (x, y) in enumerate(zip(leaves, ys, strict=True), 1)
            ]
            for ys in (found, expected)
        )
        assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_other_derivatives_of_a_replay_see_its_draws():
    compiled, x, edges = settle(noisy_layer, "reduce-overhead")
    with counting() as counts:
        y = compiled(x, edges)
    assert counts.launches == 1
    first = torch.autograd.grad(y, x, retain_graph=True)
    assert_close(torch.autograd.grad(y, x, create_graph=True), first)
    for seed in range(3):
        torch.manual_seed(seed)
        expected = step(compiled, x, edges)
        torch.manual_seed(seed)
        y = checkpoint(compiled, x, edges, use_reentrant=False)
        assert_close((y, *torch.autograd.grad(y, x)), expected)


def test_inference_is_replayed_and_follows_its_scalars():
    def scaled(x, edges, count):
        return layer(x, edges) * count

    compiled = sparsegrad.torch.compile(scaled, mode="reduce-overhead")
    x, edges = draw()
    with torch.no_grad():
        for count in (2, 3):
            results = [compiled(x + k, edges, count) for k in range(6)]
            expected = [scaled(x + k, edges, count) for k in range(6)]
            assert_close(results, expected, rtol=1e-4, atol=1e-4)
        with counting() as counts:
            compiled(x + 1, edges, 3)
    assert counts.launches == 1


def test_what_cannot_be_captured_runs_as_usual():
    def positive(x, edges):
        return x[x > 0].sum()

    with pytest.warns(UserWarning, match="without a CUDA graph.*cannot read"):
        compiled, _, _ = settle(positive, "reduce-overhead")
    assert_agree(compiled, positive, *draw())


def test_attention_in_a_model_draws_anew_at_each_replay(monkeypatch):
    """Only the model's function is for the GPU here, and it takes in attention's."""
    edges = draw()[1].unique(dim=1)
    pattern = sparsegrad.Pattern.from_indices(edges, (NODES, NODES))
    mask = pattern.with_values(torch.ones(edges.shape[1]))
    monkeypatch.setattr("sparsegrad.torch._own.CPU", 0)

    def attend(x, _):
        return sparsegrad.attention(mask, x, x, x, dropout=0.5).sin().sum()

    arguments = settle(attend)
    with counting() as counts:
        step(*arguments)
    assert counts.waits == 0
    graph, found = capture(*arguments)
    for seed in range(2):
        torch.manual_seed(seed)
        graph.replay()
        torch.manual_seed(seed)
        assert_close(found, step(*arguments), rtol=0, atol=0)


def test_the_gpus_want_of_memory_is_pytorchs_error():
    compiled = sparsegrad.torch.compile(lambda x: x[:, None] * x)
    pool.simtRefuseTensorsOver(ctypes.c_int64(1000))
    try:
        with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory") as info:
            compiled(torch.ones(100))
    finally:
        pool.simtRefuseTensorsOver(ctypes.c_int64(2**62))
    assert isinstance(info.value, sparsegrad.Error)


def test_eager_spconv_layers_read_no_comparison():
    """The layers run on the CPU here, but treat their indices as a GPU's."""
    layers = [spconv.SparseConv2d(4, 4, 2, 2, indice_key="down")]
    layers += [spconv.SubMConv2d(4, 4, 3) for _ in range(3)]
    layers += [spconv.SparseInverseConv2d(4, 4, 2, indice_key="down"), layers[1]]
    model = spconv.SparseSequential(*layers)
    x = spconv.SparseConvTensor.from_dense(torch.rand(1, 6, 6, 4))
    model(x)
    with torch.profiler.profile() as profile:
        y = model(x)
    names = Counter(event.name for event in profile.events())
    # On the CPU, an assertion reads its condition.
    assert names["aten::item"] == names["aten::_assert_async"] == len(layers) + 1
    assert not names["aten::equal"]

    y.indices[:, 1] = 5 - y.indices[:, 1]
    fresh = spconv.SparseConvTensor(y.features, y.indices.clone(), [6, 6], 1)
    assert_close(layers[1](y).features, layers[1](fresh).features)
    y.indices.data[:, 1] = 5 - y.indices[:, 1]
    with pytest.raises(RuntimeError, match="indices changed between two layers"):
        layers[1](y)
