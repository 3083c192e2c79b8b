"""Graphs in every form under the backend: torch.sparse, EdgeIndex and our own ops."""

import copy

import pytest
import sparsegrad.torch
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse.*(beta|invariant)")

STRICT = {"fullgraph": True, "options": {"fallback": False}}
COO, CSR, CSC = LAYOUTS = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc
LOOSE = "uncoalesced"


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def make_matrix(form, nodes, count):
    """The last row is empty."""
    indices = torch.randint(nodes - 1, (2, count))
    values = torch.randn(count, dtype=torch.float64)
    a = torch.sparse_coo_tensor(indices, values, (nodes, nodes))
    return a if form == LOOSE else a.coalesce().to_sparse(layout=form)


def observe(function, a, x):
    """The results, and the gradients of x and of a's entries."""
    a = a.detach().requires_grad_(a.requires_grad)
    x = x.detach().requires_grad_()
    results = tree_leaves(function(a, x))
    layouts = [getattr(y, "layout", None) for y in results]
    results = tree_map_only(torch.Tensor, torch.Tensor.to_dense, results)
    floats = [y for y in results if torch.is_tensor(y) and y.requires_grad]
    loss = sum(y.sin().sum() for y in floats) + 0 * x.sum()
    sources = [x, a] if a.requires_grad else [x]
    gradients = torch.autograd.grad(loss, sources, materialize_grads=True)
    mask = a.detach().to_dense() != 0
    on_entries = [g.to_dense() * mask for g in gradients[1:]]
    return list(map(str, layouts)), results, gradients[0], on_entries


def assert_agree(found, expected):
    assert found[0] == expected[0]
    assert_close(found[1:], expected[1:])


def normalize(a, x):
    a = a + torch.eye(len(x), dtype=x.dtype).to_sparse()
    scale = (torch.sparse.sum(a.abs(), 1).to_dense() + 1).rsqrt()
    return (a * scale[:, None] * scale) @ x


def reweight(a, x):
    a = a.coalesce()
    row, column = a.indices()
    scores = (x[row] * x[column]).sum(1) * a.values()
    weights = torch.sparse.softmax(
        torch.sparse_coo_tensor(a.indices(), scores, a.shape), 1
    )
    return torch.sparse.mm(weights, x), weights


def rebuild(a, x):
    b = torch.sparse_csr_tensor(
        a.crow_indices(), a.col_indices(), a.values() * 2, a.shape
    )
    return b @ x, b


ANY = COO, LOOSE, CSR, CSC
# Each with the forms that it takes, and those of them in which PyTorch has a gradient.
CALLS = {
    "spmm": (lambda a, x: torch.spmm(a, x), ANY, ANY[:3]),
    "operator": (lambda a, x: (a @ x.tanh()).relu(), ANY, ANY[:3]),
    "sparse.mm": (lambda a, x: torch.sparse.mm(a, x), ANY, ANY[:3]),
    "two results": (lambda a, x: (y := a @ x, a @ y), [COO], [COO]),
    "vector": (lambda a, x: a @ x[:, 0], ANY[:3], ()),
    "on the right": (lambda a, x: x.T @ a, ANY, ANY[:2]),
    "transposed": (lambda a, x: a.t() @ x, ANY, ANY[:2]),
    "mean": (lambda a, x: torch.sparse.mm(a, x, "mean"), [CSR], [CSR]),
    "max": (lambda a, x: torch.sparse.mm(a, x.round(), "amax"), [CSR], [CSR]),
    "addmm": (lambda a, x: torch.addmm(x, a, x, beta=0.5, alpha=2), ANY[:3], ()),
    "linear": (lambda a, x: F.linear(a, x.T, x[0]), ANY[:3], ()),
    "sampled": (
        lambda a, x: torch.sparse.sampled_addmm(a, x, x.T.cos(), beta=0.5) @ x,
        [CSR],
        (),
    ),
    "softmax": (
        lambda a, x: torch.sparse.mm(torch.sparse.softmax(a, 0), x),
        ANY[:2],
        [COO],
    ),
    "log_softmax": (
        lambda a, x: torch.sparse.mm(torch.sparse.log_softmax(a, 1), x),
        [COO],
        [COO],
    ),
    "to CSR": (lambda a, x: (a.to_sparse_csr(), x), ANY, ()),
    "to CSC": (lambda a, x: (a.to_sparse_csc(), x), ANY, ()),
    "to dense": (lambda a, x: a.to_dense()[:, :3] * x, ANY, [COO, CSR]),
    "from dense": (lambda a, x: (x @ x.T).relu().to_sparse() @ x, [COO], ()),
    "scaled": (
        lambda a, x: torch.sparse.mm(0.5 * a.float().double(), x),
        ANY[:3],
        [COO],
    ),
    **{
        name: (lambda a, x, name=name: (getattr(a * 3, name)(), x), ANY[:3], ())
        for name in ("ceil", "erf", "floor", "isnan", "round", "sign", "trunc")
    },
    "sizes": (
        lambda a, x: x * a.size(0) * a._nnz() * a.sparse_dim() + a.is_sparse_csr,
        ANY,
        (),
    ),
    "normalize": (normalize, ANY[:2], ()),
    "reweight": (reweight, ANY[:2], [COO]),
    "rebuild": (rebuild, [CSR], ()),
    "checkpoint": (
        lambda a, x: a @ checkpoint(torch.sparse.mm, a, x, use_reentrant=False),
        [COO, CSR],
        [COO],
    ),
}
CASES = [
    pytest.param(name, form, form in learnt, id=f"{name}-{form}")
    for name, (_, forms, learnt) in CALLS.items()
    for form in forms
]


@pytest.mark.cpu_only
@pytest.mark.parametrize(("name", "form", "is_learnt"), CASES)
def test_sparse_call(name, form, is_learnt):
    function = CALLS[name][0]
    compiled = sparsegrad.torch.compile(function, **STRICT)
    for k, (nodes, count) in enumerate([(7, 30), (41, 99)]):
        a = make_matrix(form, nodes, count).requires_grad_(is_learnt)
        x = torch.randn(nodes, 3, dtype=torch.float64)
        with torch._dynamo.config.patch(error_on_recompile=k > 0):
            assert_agree(observe(compiled, a, x), observe(function, a, x))


def test_each_form_gets_a_graph_of_its_own():
    compiled = torch.compile(lambda a, x: a @ x, backend="sparsegrad", **STRICT)
    x = torch.randn(7, 3, dtype=torch.float64)
    for form in CSR, COO, LOOSE, CSC:
        a = make_matrix(form, 7, 30)
        assert_close(compiled(a, x), a @ x)
    assert_close(compiled(a.to_dense(), x), a @ x)
    empty = make_matrix(CSR, 7, 0)
    assert_close(compiled(empty, x), torch.zeros_like(x))


@pytest.mark.cpu_only
@pytest.mark.parametrize("form", [COO, CSR])
def test_a_product_reaches_the_tuned_kernel(form):
    a, x = make_matrix(form, 50, 400), torch.randn(50, 16, dtype=torch.float64)
    explanation = sparsegrad.torch.explain(lambda a, x: a @ x, a, x)
    assert any("sparse product" in line for line in explanation.fused)
    assert not explanation.stored and not explanation.fallbacks


class Holder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("fixed", make_matrix(CSR, 7, 30))
        self.learnt = torch.nn.Parameter(make_matrix(COO, 7, 20))
        self.cache = None

    def forward(self, x):
        if self.cache is None:
            self.cache = self.fixed * 2
        return torch.sparse.mm(self.learnt, self.cache @ x + self.fixed @ x)


def test_sparse_buffers_parameters_and_caches():
    eager, x = Holder(), torch.randn(7, 3, dtype=torch.float64)
    model = Holder()
    model.fixed, model.learnt.data = eager.fixed.clone(), eager.learnt.data.clone()
    compiled = sparsegrad.torch.compile(model, **STRICT)
    for _ in range(3):
        for module, function in (eager, eager), (model, compiled):
            module.zero_grad()
            function(x).square().sum().backward()
            # An edit in place must be seen.
            module.fixed.values().mul_(0.5)
        assert_close(model.learnt.grad.coalesce(), eager.learnt.grad.coalesce())
        assert_close(model.cache, eager.cache)


@pytest.mark.cpu_only
def test_a_sparse_call_without_a_rule_is_reported():
    def square(a, x):
        return torch.sparse.mm(a, a) @ x.sin()

    a, x = make_matrix(COO, 7, 30), torch.randn(7, 3, dtype=torch.float64)
    with pytest.warns(UserWarning, match=r"test_backend_graphs.py.*did not hand"):
        assert_close(sparsegrad.torch.compile(square)(a, x), square(a, x))
    explanation = sparsegrad.torch.explain(square, a, x)
    assert explanation.fallbacks and explanation.breaks and explanation.num_functions
    with pytest.raises(sparsegrad.Error, match="did not hand"):
        sparsegrad.torch.compile(square, options={"fallback": False})(a, x)


def test_bad_sparse_input_is_an_error():
    compiled = sparsegrad.torch.compile(lambda a, x: a @ x)
    x = torch.randn(7, 3, dtype=torch.float64)
    a = make_matrix(CSR, 7, 30)
    with pytest.raises(RuntimeError):
        compiled(a, x[:6])
    a.col_indices()[3] = 7
    with pytest.raises(sparsegrad.Error, match=r"index 7 is outside \[0, 7\)"):
        compiled(a, x)


def test_other_backends_are_not_affected():
    a, x = make_matrix(COO, 7, 30), torch.randn(7, 3, dtype=torch.float64)
    with pytest.raises(Exception, match="sparse Tensor"):
        torch.compile(lambda a, x: a @ x, backend="eager", fullgraph=True)(a, x)


# ---------------------------------------------------------------------------------
# SparseGrad's own functions
# ---------------------------------------------------------------------------------


def attend(pattern, values, x):
    a = pattern.with_values(values.tanh())
    scores = sparsegrad.softmax(sparsegrad.masked_matmul(x, x.T.cos(), a))
    y = sparsegrad.matmul(scores, x).relu() + sparsegrad.aggregate(a, x, "max")
    return sparsegrad.attention(a, y, x, sparsegrad.matmul(a, y))


def make_pattern(listing):
    a = make_matrix(LOOSE if listing == "unsorted" else listing, 9, 40)
    if listing == "unsorted":
        return sparsegrad.Pattern.from_indices(a._indices(), (9, 9))
    return sparsegrad.Pattern(a)


def step(function, pattern, values, x):
    y = function(pattern, values, x)
    y = y.values if isinstance(y, sparsegrad.Sparse) else y
    return y, torch.autograd.grad(y.sin().sum(), [values, x])


def test_own_functions_are_inlined():
    compiled = sparsegrad.torch.compile(attend, **STRICT)
    x = torch.randn(9, 4, dtype=torch.float64, requires_grad=True)
    for listing in CSR, "unsorted", CSC, CSR:
        pattern = make_pattern(listing)
        values = torch.randn(pattern.num_entries, dtype=x.dtype, requires_grad=True)
        arguments = pattern, values, x
        assert_close(step(compiled, *arguments), step(attend, *arguments))
        assert sparsegrad.torch.explain(attend, *arguments).num_functions == 1


def test_a_pattern_can_leave_a_compiled_model():
    def square(pattern, values, x):
        a = pattern.with_values(values * x.sum())
        return sparsegrad.matmul(a, a)

    pattern = make_pattern("unsorted")
    values, x = (torch.randn(n, requires_grad=True) for n in (40, 3))
    compiled = sparsegrad.torch.compile(square, **STRICT)
    assert_close(step(compiled, pattern, values, x), step(square, pattern, values, x))
    found, expected = (f(pattern, values, x).pattern for f in (compiled, square))
    assert (found.indices == expected.indices).all()


@pytest.mark.cpu_only
def test_the_functions_of_a_program_are_inlined(module):
    def model(pattern, values, x):
        scale, steps = module.scale(x.sum(), torch.tensor(2, dtype=torch.int32))
        a = module.csc(module.coo(pattern.with_values(values)))
        return module.repeat(module.layer(a, x.sin()), 3) * scale * steps

    pattern = sparsegrad.Pattern.from_indices(torch.randint(8, (2, 30)), (8, 8))
    values = torch.randn(30, dtype=torch.float64, requires_grad=True)
    x = torch.randn(8, 2, dtype=torch.float64, requires_grad=True)
    compiled = sparsegrad.torch.compile(model, **STRICT)
    assert_close(step(compiled, pattern, values, x), step(model, pattern, values, x))
    assert sparsegrad.torch.explain(model, pattern, values, x).num_functions == 1


def test_a_compiled_module_can_be_copied():
    compiled = sparsegrad.torch.compile(torch.nn.Linear(3, 2))
    x = torch.randn(4, 3)
    assert_close(copy.deepcopy(compiled)(x), compiled(x))
