"""The torch.compile backend: modes, mutation, fallbacks, kept graphs and errors."""

import copy
import gc
import inspect
import io
import sys

import pytest
import sparsegrad.torch
import torch
from random_models import Reverse
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

STRICT = {"fullgraph": True, "options": {"fallback": False}}


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def layer(x, edges):
    source, target = edges[:, edges[0] != edges[1]]
    messages = (x[source] * x[target]).tanh()
    return torch.zeros_like(x).index_add(0, target, messages)


def make_graph(nodes=9, edges=40, width=5):
    x = torch.randn(nodes, width, dtype=torch.float64, requires_grad=True)
    return x, torch.randint(nodes, (2, edges))


def step(function, x, *others):
    y = function(x, *others)
    return y, torch.autograd.grad(y.square().sum(), x)


def assert_agree(compiled, eager, *arguments):
    assert_close(step(compiled, *arguments), step(eager, *arguments))


def test_the_backend_by_its_name():
    assert_agree(torch.compile(layer, backend="sparsegrad"), layer, *make_graph())
    with pytest.raises(Exception, match="the only option is 'fallback'"):
        torch.compile(torch.sin, backend="sparsegrad", options={"x": 1})(torch.ones(2))


def test_a_graph_of_a_new_size_compiles_nothing():
    compiled = sparsegrad.torch.compile(layer, **STRICT)
    assert_agree(compiled, layer, *make_graph())
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_agree(compiled, layer, *make_graph(30, 500))
        x, edges = make_graph(4, 7)
        assert_agree(compiled, layer, x, edges[:1].repeat(2, 1))


def test_floats_that_dynamo_makes_symbolic():
    def scale(x, slope, factor):
        return torch.nn.functional.leaky_relu(x, slope) * factor

    compiled = torch.compile(scale, backend="sparsegrad", dynamic=True, **STRICT)
    for numbers in (0.2, 1.5), (0.2, 2.5), (0.7, 2.5):
        assert_agree(compiled, scale, make_graph()[0], *numbers)


@pytest.mark.cpu_only
def test_work_on_the_graph_is_kept_and_is_never_stale():
    compiled = sparsegrad.torch.compile(layer, **STRICT)
    x, edges = make_graph()

    def count_kernels():
        with sparsegrad.torch.profile() as profile:
            assert_agree(compiled, layer, x, edges)
        return sum(kernels for _, _, kernels in profile.lines.values())

    cold, warm = count_kernels(), count_kernels()
    assert warm < cold / 2
    edges[0, 0] = (edges[0, 0] + 1) % 9
    assert count_kernels() == cold
    edges.numpy()[1, -1] += 1 - 2 * (edges[1, -1].item() > 0)
    assert count_kernels() == cold
    edges.data.copy_(edges.flip(0))
    assert count_kernels() == cold
    edges = edges.clone()
    assert count_kernels() == warm
    # The number of nodes is part of the key too.
    x = make_graph(12)[0]
    assert count_kernels() == cold


@pytest.mark.cpu_only
def test_the_gradient_is_for_the_graph_of_the_forward_pass():
    x, edges = make_graph()
    expected = step(layer, x, edges)[1]
    y = sparsegrad.torch.compile(layer, **STRICT)(x, edges)
    edges.numpy()[:] = 10**9
    assert_close(torch.autograd.grad(y.square().sum(), x), expected)


def test_a_training_step_stores_no_messages():
    x, edges = make_graph(50, 200_000, 128)
    compiled = sparsegrad.torch.compile(layer, **STRICT)
    with sparsegrad.torch.profile() as profile:
        step(compiled, x, edges)
    allocated = sum(size for _, size, _ in profile.lines.values())
    assert 0 < allocated < 200_000 * 128 * 8 / 2


def test_an_error_names_the_line_of_python():
    x, edges = make_graph()
    edges[:, 3] = torch.tensor([77, 0])
    line = inspect.getsourcelines(layer)[1] + 2
    expected = rf"test_backend.py:{line}:.*index 77 is outside \[0, 9\)"
    with pytest.raises(sparsegrad.Error, match=expected):
        sparsegrad.torch.compile(layer)(x, edges)


def test_batch_norm_in_both_modes():
    eager = torch.nn.Sequential(torch.nn.Linear(5, 3), torch.nn.BatchNorm1d(3)).double()
    model = copy.deepcopy(eager)
    compiled = sparsegrad.torch.compile(model, **STRICT)
    for training in True, True, False:
        eager.train(training), model.train(training)
        assert_agree(compiled, eager, make_graph()[0])
        assert_close(model.state_dict(), eager.state_dict())
    assert not any(buffer.requires_grad for buffer in model.buffers())


def test_draws_follow_the_seed():
    def draw(x):
        dropped = torch.nn.functional.dropout(x, 0.25)
        return (
            dropped,
            torch.nn.functional.dropout(x, 0.25),
            torch.randint(3, 7, x.shape),
            torch.randn_like(x),
            torch.rand_like(x),
            torch.bernoulli(x.detach() / 4),
            torch.randperm(len(x)),
        )

    compiled = sparsegrad.torch.compile(draw, **STRICT)
    x = torch.ones(20_000, requires_grad=True)
    compiled(x)
    torch.manual_seed(1)
    first, second = compiled(x), compiled(x)
    torch.manual_seed(1)
    assert_close(compiled(x), first, rtol=0, atol=0)
    assert not any(map(torch.equal, first, second))
    assert not torch.equal(first[0], first[1])
    means = torch.stack([y.float().mean() for y in first[:6]])
    assert_close(means, torch.tensor([1, 1, 4.5, 0, 0.5, 0.25]), rtol=0, atol=0.03)
    assert first[2].unique().tolist() == [3, 4, 5, 6]
    assert torch.equal(first[6].sort().values, torch.arange(len(x)))
    assert_close(torch.autograd.grad(first[0].sum(), x)[0], first[0])


def test_views_mutation_and_strides():
    def update(x, total):
        total[1:].mul_(x[1:, 0])
        y = x.t() * 2
        y[0] += 1
        return y, y[1], total.add_(1), x[:, 1]

    compiled = sparsegrad.torch.compile(update, **STRICT)
    x = make_graph(5, width=9)[0].t()
    outcomes = []
    for function in compiled, update:
        total = torch.arange(9.0, dtype=x.dtype)
        y, row, same, column = function(x, total)
        gradient = torch.autograd.grad(y.sum() + row.sum() + total.sum(), x)
        assert row.data_ptr() == y[1].data_ptr()
        assert column.data_ptr() == x[:, 1].data_ptr()
        assert same is total
        outcomes.append((y, total, gradient))
    assert_close(*outcomes)


def test_arguments_that_share_memory():
    def shift(a, b):
        a.add_(1)
        return b * 2

    x = torch.zeros(4)
    assert sparsegrad.torch.compile(shift)(x[:3], x[1:]).tolist() == [2, 2, 0]


def test_a_view_of_a_changed_argument_stays_a_view():
    x = torch.zeros(4)
    sparsegrad.torch.compile(lambda x: x.add_(1)[2:], **STRICT)(x).mul_(3)
    assert x.tolist() == [1, 1, 3, 3]


def test_no_grad_and_detach():
    def mixed(x):
        with torch.no_grad():
            scale = x.norm()
        return x / scale + x.detach() * x + x.data.sin()

    compiled, x = sparsegrad.torch.compile(mixed, **STRICT), make_graph()[0]
    assert_agree(compiled, mixed, x)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert not compiled(x).requires_grad
            assert_close(compiled(x), mixed(x))


def test_a_second_derivative():
    x, edges = make_graph(4, 10, 2)
    compiled = sparsegrad.torch.compile(layer, **STRICT)
    assert torch.autograd.gradgradcheck(lambda x: compiled(x, edges), x)


def behind_autograd(x):
    y = x * 2
    y.detach().clamp_(min=0)
    return y.sin()


def in_bytes(x):
    return (x.sin().abs().mul(9).byte() * 2).double().cos() * x


@pytest.mark.parametrize(
    ("function", "named", "parts"),
    [
        (lambda x: x.exp().lgamma().lgamma().sin(), "aten.lgamma", 2),
        (lambda x: x.sin().cummax(0)[0].t().reshape(-1).cos(), "aten.cummax", 2),
        (in_bytes, "uint8", 2),
        (behind_autograd, "in place", 2),
    ],
)
def test_what_cannot_be_compiled_runs_in_pytorch(function, named, parts):
    x = make_graph()[0]
    with pytest.warns(UserWarning, match=f"SparseGrad: .*test_backend.py.*{named}"):
        assert_agree(sparsegrad.torch.compile(function), function, x)
    explanation = sparsegrad.torch.explain(function, x)
    assert explanation.num_functions == parts and named in str(explanation)
    torch._dynamo.reset()
    with pytest.raises(Exception, match=named):
        sparsegrad.torch.compile(function, **STRICT)(x)


def test_sparse_functions_inside_a_model_are_no_fallback():
    x, edges = make_graph()
    pattern = sparsegrad.Pattern.from_indices(edges, (9, 9))
    matrix = pattern.with_values(torch.rand(40, dtype=x.dtype))

    def model(x):
        return sparsegrad.matmul(matrix, x.sin()).cos()

    assert_agree(sparsegrad.torch.compile(model, **STRICT), model, x)


def test_explain_says_what_fused():
    explanation = sparsegrad.torch.explain(layer, *make_graph())
    assert not explanation.fallbacks and not explanation.stored
    assert any(
        "test_backend.py" in line and "one pass" in line for line in explanation.fused
    )
    assert any("the gradient of" in line for line in explanation.fused)


def test_a_sparse_embedding_gets_a_sparse_gradient():
    table = torch.nn.Embedding(50, 4, padding_idx=3, sparse=True)

    def score(pairs):
        return (table(pairs[0]) * table((pairs[1] + 1) % 50).tanh()).sum()

    pairs = torch.tensor([[3, 7, 7, 20], [1, 2, 49, 6]])
    ours, theirs = (
        torch.autograd.grad(function(pairs), table.weight)[0]
        for function in (sparsegrad.torch.compile(score, **STRICT), score)
    )
    assert ours.is_sparse
    assert_close(ours.coalesce(), theirs.coalesce())


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_a_sparse_bag_gets_a_sparse_gradient(mode):
    table = torch.nn.EmbeddingBag(50, 4, mode=mode, sparse=True)

    def score(bags):
        return table((bags + 1) % 50).tanh().sum()

    bags = torch.tensor([[3, 7, 7, 20], [1, 2, 49, 6]])
    ours, theirs = (
        torch.autograd.grad(function(bags), table.weight)[0]
        for function in (sparsegrad.torch.compile(score, **STRICT), score)
    )
    assert ours.is_sparse
    assert_close(ours.coalesce(), theirs.coalesce())


def test_attention_drops_its_weights():
    def attend(x):
        ones = torch.ones_like(x)
        return torch.nn.functional.scaled_dot_product_attention(x, x, ones, None, 0.5)

    y = sparsegrad.torch.compile(attend, **STRICT)(torch.zeros(4, 4, 16, 8))
    assert 0.2 < y.std() < 0.3 and 0.9 < y.mean() < 1.1


@pytest.mark.filterwarnings("ignore:SparseGrad")
def test_the_attention_kernel_refuses_dropout():
    def attend(x):
        kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        return kernel(x, x, x, 0.5)[0]

    for function in attend, sparsegrad.torch.compile(attend):
        with pytest.raises(RuntimeError, match="dropout"):
            function(torch.ones(1, 1, 4, 8))


class Clip(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x, scale)
        return x.tanh() * scale

    @staticmethod
    def backward(ctx, g):
        x, scale = ctx.saved_tensors
        return (g * scale * x.cos()).clamp(-0.5, 0.5), None


def branch(x, edges):
    operands = x, x.exp()
    return torch.cond(x.sum() > 0, lambda x, y: layer(x, edges), torch.mul, operands)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, edges: Clip.apply(layer(x, edges), x.detach() + 2).sin(),
        lambda x, edges: Reverse.apply(x.sin()).cos(),
        lambda x, edges: checkpoint(layer, x.sin(), edges, use_reentrant=False).cos(),
        branch,
    ],
    ids=["function", "reversal", "checkpoint", "cond"],
)
def test_subgraphs_are_compiled(function):
    compiled = sparsegrad.torch.compile(function, **STRICT)
    x, edges = make_graph()
    for sign in 1, -1:
        assert_agree(compiled, function, (sign * x).detach().requires_grad_(), edges)
    explanation = sparsegrad.torch.explain(function, x, edges)
    assert not explanation.fallbacks and explanation.num_functions > 2


def test_a_checkpoint_draws_the_same_numbers_again():
    def drop(x):
        return checkpoint(torch.dropout, x, 0.5, True, use_reentrant=False)

    x = torch.ones(1000, requires_grad=True)
    y = sparsegrad.torch.compile(drop, **STRICT)(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_explain_lists_what_dynamo_kept():
    @torch.compiler.disable
    def hidden(x, edges):
        return x[edges[0]].erf()

    def model(x, edges):
        return hidden(x.sin(), edges).cos()

    explanation = sparsegrad.torch.explain(model, *make_graph())
    names = [line.split()[1] for line in explanation.fallbacks]
    assert names == ["aten.index.Tensor", "aten.erf.default"]
    assert explanation.num_ops == 2 and len(explanation.breaks) == 1
    compiled = sparsegrad.torch.compile(model)
    with pytest.warns(UserWarning, match="aten.index.*did not hand") as caught:
        compiled(*make_graph())
        with torch._dynamo.config.patch(error_on_recompile=True):
            compiled(*make_graph())
    assert len(caught) == 1


def test_sizes_that_were_equal_by_chance_may_differ_later():
    compiled = sparsegrad.torch.compile(layer, **STRICT)
    assert_agree(compiled, layer, *make_graph(9, 9))
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_agree(compiled, layer, *make_graph(9, 40))


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_with_a_mask(is_causal):
    def attend(x, mask):
        x = x.view(2, 1, -1, 5)
        return torch.nn.functional.scaled_dot_product_attention(
            x, x.cos(), x.sin(), None if is_causal else mask, is_causal=is_causal
        )

    mask = torch.rand(2, 1, 7, 7) < 0.5
    mask[0, 0, 3] = False
    compiled = sparsegrad.torch.compile(attend, **STRICT)
    assert_agree(compiled, attend, make_graph(14)[0], mask)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(mode):
    def look_up(table, indices, offsets):
        weights = table[indices, 0] if mode == "sum" else None
        return torch.nn.functional.embedding_bag(
            *(indices, table.round(), offsets),
            mode=mode,
            per_sample_weights=weights,
            padding_idx=2,
        ) + torch.nn.functional.embedding_bag(indices.view(4, -1), table, mode=mode)

    table, (indices, _) = make_graph()
    compiled = sparsegrad.torch.compile(look_up, **STRICT)
    assert_agree(compiled, look_up, table, indices, torch.tensor([0, 7, 7, 30]))


def test_distinct_values():
    def count(edges):
        options = {"return_inverse": True, "return_counts": True}
        return (
            edges.unique(**options),
            edges.unique(dim=1, **options),
            edges[0].unique_consecutive(**options),
            edges[1].bincount(minlength=4),
        )

    compiled = sparsegrad.torch.compile(count, **STRICT)
    for sizes in (9, 40), (3, 500), (1000, 5), (9, 0):
        edges = make_graph(*sizes)[1]
        assert_close(compiled(edges), count(edges))


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_call_frees_what_it_saved_without_a_backward_pass(is_checkpointed):
    compiled, (x, edges) = sparsegrad.torch.compile(layer, **STRICT), make_graph()

    def count_nodes():
        gc.collect()
        return sum(type(each).__name__ == "Passes" for each in gc.get_objects())

    before = count_nodes()
    if is_checkpointed:
        # Its second forward pass is never differentiated.
        checkpoint(compiled, x * 1, edges, use_reentrant=False).sum().backward()
    else:
        compiled(x * 1, edges)
    assert count_nodes() == before


def test_a_hook_may_copy_what_is_saved():
    compiled, arguments = sparsegrad.torch.compile(layer, **STRICT), make_graph()
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: x.detach().clone(), lambda x: x
    ):
        assert_agree(compiled, layer, *arguments)


@pytest.mark.cpu_only
def test_a_relu_before_dropout_is_not_saved():
    def block(x, w):
        return torch.nn.functional.dropout((x @ w).relu(), 0.5) @ w

    x, w = torch.randn(500, 8, requires_grad=True), torch.eye(8, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.detach()) or saved[-1], lambda t: t
    ):
        y = sparsegrad.torch.compile(block, **STRICT)(x, w)
    rows = {t.data_ptr() for t in saved if t.shape == x.shape and t.dtype == x.dtype}
    assert len(rows - {x.data_ptr()}) == 1
    assert_close(torch.autograd.grad(y.sum(), x)[0], 2.0 * (y > 0))


def test_a_long_compilation_shows_on_a_terminal_alone(monkeypatch):
    monkeypatch.setattr(sparsegrad._progress, "_PATIENCE", 0.001)
    for is_terminal in True, False:
        torch._dynamo.reset()
        monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
        stream.isatty = lambda answer=is_terminal: answer
        sparsegrad.torch.compile(layer)(*make_graph())
        shown = stream.getvalue()
        assert ("SparseGrad: tracing the model, " in shown) == is_terminal
        # The last line is erased.
        assert not shown.rstrip("\r").rpartition("\r")[2].strip()


def test_a_checkpoint_around_batch_norm():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm1d(5).double()

        def forward(self, x):
            return checkpoint(self.norm, x, use_reentrant=False).sin()

    eager, model = Model(), Model()
    assert_agree(sparsegrad.torch.compile(model), eager, make_graph()[0])
    assert_close(model.state_dict(), eager.state_dict())


@pytest.mark.parametrize("backend", ["eager", "sparsegrad"])
def test_a_compiled_module_inside_another(backend):
    inner, x = torch.nn.Linear(5, 5).double(), make_graph()[0]
    outer = torch.nn.Sequential(sparsegrad.torch.compile(inner), torch.nn.Tanh())
    compiled = torch.compile(outer, backend=backend, fullgraph=True)
    assert_agree(compiled, lambda x: inner(x).tanh(), x)
