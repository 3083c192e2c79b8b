"""Calls inside the graphs of torch.compile, torch.export and make_fx."""

import gc
import subprocess
import sys

import numpy as np
import pytest
import sparsegrad.torch
import torch

close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.arange(8.0).double().reshape(4, 2) / 8
TWICE = """\
func.func @twice(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = sgrad.add %x, %x : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
"""


@pytest.fixture(autouse=True)
def forget_graphs(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp() / "inductor"
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(folder))
    torch.compiler.reset()


def leaf(tensor):
    return tensor.detach().clone().requires_grad_()


def make_graph(nodes, edges):
    """Unsorted, and with repeats."""
    random = torch.Generator().manual_seed(edges)
    indices = torch.randint(nodes, (2, edges), generator=random)
    values, x = (torch.rand(s, generator=random).double() for s in (edges, (nodes, 2)))
    return (
        sparsegrad.Pattern.from_indices(indices, (nodes, nodes)),
        leaf(values),
        leaf(x),
    )


def check(compiled, eager, *args):
    leaves = [a for a in args if torch.is_tensor(a) and a.requires_grad]
    results = compiled(*args), eager(*args)
    close(*results)
    if leaves:
        close(*(torch.autograd.grad(y.square().sum(), leaves) for y in results))


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_whole_graphs(module, backend):
    def model(pattern, values, x):
        weights = module.csc(pattern.with_values(2 * values))
        h = module.layer(weights, x + 1)
        return module.repeat(h * weights.values.sum(), 2) + module.shared(x)[1]

    compiled = torch.compile(model, backend=backend, fullgraph=True)
    check(compiled, model, *make_graph(5, 12))
    if backend != "inductor":
        with torch.no_grad():
            graph = make_graph(5, 12)
            close(compiled(*graph), model(*graph))


def test_a_new_graph_compiles_nothing_and_its_sizes_are_known():
    def model(pattern, values, x):
        a = pattern.with_values(values)
        weights = sparsegrad.softmax(sparsegrad.masked_matmul(x, x.T, a))
        h = sparsegrad.matmul(weights, x) + sparsegrad.aggregate(a, x, "max")
        return h + sparsegrad.attention(a, x, h, x, scale=0.5) * weights.values.mean()

    # Without `fullgraph`, a size that only the data tells would break the graph.
    counters = torch._dynamo.utils.counters
    counters.clear()
    compiled = torch.compile(model, backend="aot_eager", dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for nodes, edges in [(5, 12), (7, 30), (9, 11)]:
            check(compiled, model, *make_graph(nodes, edges))
    assert counters["frames"]["ok"] == 1 and not counters["graph_break"]


def test_a_model_that_holds_its_graph():
    from torch.utils.checkpoint import checkpoint

    csr = (X @ X.T).triu().to_sparse_csr()

    class Layer(torch.nn.Module):
        def __init__(self, a):
            super().__init__()
            self.a = a

        def attend(self, x):
            return sparsegrad.attention(self.a, 2 * x, x, x, dropout=0.5, seed=7)

        def forward(self, x):
            h = checkpoint(self.attend, x, use_reentrant=False)
            return sparsegrad.matmul(self.a, h) + x

    with torch.inference_mode():
        pattern = sparsegrad.Pattern(csr)
    for a in (pattern.with_values(csr.values()), csr):
        compiled = torch.compile(Layer(a), backend="aot_eager", fullgraph=a is not csr)
        check(compiled, Layer(a), leaf(X))
        with torch.inference_mode():
            check(compiled, Layer(a), X)


def test_sparse_results_leave_and_enter_graphs(module):
    pattern, values, x = make_graph(5, 12)
    options = {"backend": "aot_eager", "fullgraph": True}
    square = torch.compile(lambda a: sparsegrad.matmul(a, a), **options)
    found = square(pattern.with_values(values))
    expected = sparsegrad.matmul(*[pattern.with_values(values)] * 2)
    gc.collect()
    assert found.shape == (5, 5)
    assert np.array_equal(found.pattern.indices, expected.pattern.indices)
    close(torch.compile(module.layer, **options)(found, x), module.layer(expected, x))
    close(*(torch.autograd.grad(a.values.sum(), values) for a in (found, expected)))


def test_numbers_and_sizes_from_arguments(module):
    spread = sparsegrad.compile("""!m = tensor<?x?xf64>
    func.func @f(%x: !m, %n: index) -> (!m, tensor<?xi64>) {
      %y = sgrad.concat %x, %x {dim = 0} : (!m, !m) -> !m
      %i = sgrad.iota %n : (index) -> tensor<?xi64>
      return %y, %i : !m, tensor<?xi64>
    }""").f

    def model(x, factor):
        y, i = spread(x, 2 * len(x))
        return y * i[:, None] * module.scale(factor, torch.tensor(3))[0]

    graphs = torch._dynamo.explain(model)(X, 0.1)
    assert graphs.graph_count == 1, graphs.break_reasons
    compiled = torch.compile(model, backend="aot_eager")
    for x, factor in [(X, 0.1), (X[:3], 0.3), (X[:2], torch.tensor(0.7))]:
        check(compiled, model, leaf(x.float()), factor)
    with pytest.raises(ValueError, match="does not fit"):
        torch.compile(module.scale, backend="aot_eager")(X[0, 0], 1.5)


def test_the_forward_pass_runs_once(capfd):
    f = sparsegrad.compile("""!m = tensor<?x?xf64>
    func.func @f(%x: !m) -> !m {
      %y = sgrad.exp %x : (!m) -> !m
      sgrad.print %y : (!m) -> ()
      return %y : !m
    }""").f
    x = leaf(X)
    f(x)
    once = capfd.readouterr().out
    y = torch.compile(lambda x: f(2 * x / 2), backend="aot_eager", fullgraph=True)(x)
    y.add_(1).sum().backward()
    close(x.grad, X.exp())
    assert once and capfd.readouterr().out == once


def test_saved_tensors_may_be_copied(module):
    broken = torch.compile(lambda x: module.repeat(x, 2), backend="aot_eager")
    traced = torch.compile(lambda x: module.shared(x.exp())[0], backend="aot_eager")
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda t: t):
        check(broken, lambda x: x.tanh().tanh(), leaf(X))
        check(traced, torch.exp, leaf(X))


def test_sparse_tensors_and_new_patterns_run_between_graphs(module):
    def step(a, indices, values):
        pattern = sparsegrad.Pattern.from_indices(indices, (4, 4))
        y = sparsegrad.matmul(a, X + 1) + module.layer(pattern.with_values(values), X)
        (y.sum() + sparsegrad.softmax(a).values().sum()).backward()
        return y.detach(), values.grad

    a = (X @ X.T).triu().to_sparse()
    compiled = torch.compile(step, backend="aot_eager")
    close(*(f(a, a.indices(), leaf(a.values())) for f in (compiled, step)))


@pytest.mark.parametrize("tracer", ["strict", "export", "real", "symbolic"])
def test_other_tracers_record_the_call(module, tracer):
    from torch.fx.experimental.proxy_tensor import make_fx

    pattern, values, x = make_graph(5, 12)

    class Layer(torch.nn.Module):
        def forward(self, values, x):
            return module.layer(pattern.with_values(values), x) + x

    if tracer in ("strict", "export"):
        program = torch.export.export(Layer(), (values, x), strict=tracer == "strict")
        traced = program.module()
    else:
        trace = make_fx(Layer(), tracing_mode=tracer, _allow_non_fake_inputs=True)
        traced = trace(values.detach(), x.detach())
    check(traced, Layer(), leaf(values + 1), leaf(-x))


def test_another_process_runs_a_stored_graph(tmp_path):
    twice = sparsegrad.compile(TWICE).twice

    class Layer(torch.nn.Module):
        def forward(self, x):
            return twice(x)

    path = tmp_path / "layer.pt2"
    torch.export.save(torch.export.export(Layer(), (torch.ones(2),)), path)
    script = """if True:
        import sys, torch, sparsegrad.torch
        module = sparsegrad.compile(sys.argv[1])
        layer = torch.export.load(sys.argv[2]).module()
        assert layer(torch.arange(2.0)).tolist() == [0, 2]
    """
    subprocess.run([sys.executable, "-c", script, TWICE, path], check=True)


def test_a_graph_exported_by_an_earlier_release_finds_its_function():
    stored_key = "twice:5ac869c146d9d5281ea53d51"
    plain, other = (sparsegrad.compile(TWICE, tf32=on).twice for on in (False, True))
    [y] = torch.ops.sparsegrad.call(stored_key, [torch.ones(2)], [0])
    assert y.tolist() == [2, 2]
    assert plain._key != other._key


def test_the_op_passes_pytorchs_checks(module):
    pattern, values, x = make_graph(5, 12)
    module.layer(pattern.with_values(values.to("meta")), x.to("meta"))
    operands = [values, x, pattern._token]
    numbers = [3, pattern._num_stored, 5, 5, 0]
    arguments = module.layer._key, operands, numbers
    torch.library.opcheck(torch.ops.sparsegrad.call.default, arguments)


def test_meta_tensors(module):
    pattern, values, x = make_graph(5, 12)
    y = module.layer(pattern.with_values(values.to("meta")), x.to("meta"))
    assert y.is_meta and y.shape == (5, 2) and y.requires_grad
    with pytest.raises(sparsegrad.Error, match="argument 1 of 'layer' has rank 1"):
        module.layer(pattern.with_values(values.to("meta")), x[0].to("meta"))


def test_what_would_record_a_constant_is_refused(module):
    from torch.fx.experimental.proxy_tensor import make_fx

    a = (X @ X.T).to_sparse()
    if hasattr(torch.jit, "trace"):
        with pytest.raises(NotImplementedError, match=r"torch\.jit\.trace"):
            torch.jit.trace(lambda x: module.repeat(x, 1), X)
    with pytest.raises(NotImplementedError, match=r"torch\.fx"):
        torch.fx.symbolic_trace(lambda x: module.repeat(x, 1))
    with pytest.raises(NotImplementedError, match="with_values"):
        make_fx(lambda x: module.layer(a, x))(X)
    with pytest.raises(NotImplementedError, match="indices"):
        make_fx(lambda i: sparsegrad.Pattern.from_indices(i, (4, 4)))(a.indices())
