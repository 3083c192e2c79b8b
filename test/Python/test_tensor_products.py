"""Products with sparse constants, and of tiny matrices, under the backend.

SGRAD_FIRST is the first seed, and SGRAD_PROGRAMS the number of random models.
"""

import copy
import math
import os

import pytest
import sparsegrad.torch
import torch
from random_products import Product
from sparsegrad.torch import _parts
from torch import nn
from torch.testing import assert_close

FIRST = int(os.environ.get("SGRAD_FIRST", 0))
COUNT = int(os.environ.get("SGRAD_PROGRAMS", 6))
STRICT = {"fullgraph": True, "options": {"fallback": False}}


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    """The text of each function that the backend has built."""
    torch.compiler.reset()
    torch.manual_seed(0)
    texts, make = [], _parts.Program

    def note(source, *options):
        texts.append(source.decode())
        return make(source, *options)

    monkeypatch.setattr(_parts, "Program", note)
    return texts


def observe(model, function, *inputs):
    results = function(*inputs)
    loss = sum(y.sin().sum() for y in results)
    leaves = [x for x in (*inputs, *model.parameters()) if x.requires_grad]
    return results, torch.autograd.grad(loss, leaves, materialize_grads=True)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_random_product(seed, programs):
    torch.manual_seed(seed)
    model = Product(seed).double()
    print(model.source)
    is_symbolic = model.rng.random() < 0.8
    compiled = sparsegrad.torch.compile(model, dynamic=is_symbolic, **STRICT)
    for nodes, count in [(7, 203), (31, 13)][: 1 + is_symbolic]:
        (x,) = make_rows(nodes, model.node_width, dtype=torch.float64)
        (y,) = make_rows(count, 9, dtype=torch.float64)
        inputs = x.requires_grad_(), y, torch.randint(nodes, (2, count))
        found, expected = (observe(model, f, *inputs) for f in (compiled, model))
        for ours, theirs in zip(
            *(sum(seen, ()) for seen in (found, expected)), strict=True
        ):
            assert (ours - theirs).norm() <= 1e-10 * (theirs.norm() + 1)
    assert len(programs) == 1


class Cross(nn.Module):
    def __init__(self):
        super().__init__()
        axes = torch.eye(3)
        self.register_buffer("signs", torch.linalg.cross(axes[:, None], axes[None]))

    def forward(self, x, y):
        by_y = torch.einsum("nj,ijk->nik", y, self.signs)
        return torch.einsum("nui,nik->nuk", x.view(-1, 16, 3), by_y)


def make_rows(count, *widths, dtype=None):
    """In a model, a layer's weights would fix the widths."""
    matrices = [torch.randn(count, width, dtype=dtype) for width in widths]
    for x in matrices:
        torch._dynamo.mark_static(x, 1)
    return matrices


def make_vectors():
    return make_rows(11, 48, 3)


# Each has another mix of the kernel's wide and narrow tiles.
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("channels", [8, 29, 255])
def test_each_number_of_channels(channels, dtype, programs):
    def multiply(x, y):
        return (torch.bmm(y.view(-1, 1, 2), x.view(-1, 2, channels)),)

    compiled = sparsegrad.torch.compile(multiply, **STRICT)
    for rows in 2, 7, 8, 17:
        x, y = (
            t.requires_grad_() for t in make_rows(rows, 2 * channels, 2, dtype=dtype)
        )
        found, expected = (observe(nn.Module(), f, x, y) for f in (compiled, multiply))
        assert_close(
            found, expected, rtol=1e-4, atol=1e-4 if x.itemsize == 4 else 1e-12
        )
    assert len(programs) == 1 and "sgrad.polynomial" in programs[0]


@pytest.mark.parametrize(
    ("rows", "matrix"), [((128,), (128, 128)), ((64, 16), (16, 16)), ((16, 16), None)]
)
def test_a_product_stays_where_its_terms_would_be_slower(rows, matrix, programs):
    class Multiply(nn.Module):
        def forward(self, x):
            x = x.view(-1, *rows)
            return x @ getattr(self, "pruned", x)

    model, (x,) = Multiply(), make_rows(50, math.prod(rows))
    if matrix:
        model.register_buffer(
            "pruned", torch.randn(matrix) * (torch.rand(matrix) < 0.25)
        )
    assert_close(sparsegrad.torch.compile(model, **STRICT)(x), model(x))
    assert "sgrad.polynomial" not in programs[0]


EDITS = {
    "in place": lambda model: model.signs[0, 0].add_(1),
    "through data": lambda model: model.signs.data.mul_(2),
    "through NumPy": lambda model: model.signs.numpy().fill(0.5),
    "replaced": lambda model: setattr(model, "signs", torch.randn(3, 3, 3)),
    "loaded": lambda model: model.load_state_dict({"signs": -model.signs}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_constant_that_changes_becomes_an_argument(edit, programs):
    model, inputs = Cross(), make_vectors()
    compiled = sparsegrad.torch.compile(model, **STRICT)
    for _ in range(3):
        assert_close(compiled(*inputs), model(*inputs))
        EDITS[edit](model)
    assert ["tensor<3x3x3xf32>" in text for text in programs] == [False, True]


def test_equal_models_keep_their_own_constants():
    first, inputs = Cross(), make_vectors()
    second = copy.deepcopy(first)
    second.signs *= 3
    for model in first, second, first:
        assert_close(sparsegrad.torch.compile(model)(*inputs), model(*inputs))


def test_a_sparse_weight_gets_its_whole_gradient():
    model, inputs = Cross(), make_vectors()
    model.signs = nn.Parameter(model.signs)
    compiled = sparsegrad.torch.compile(model, **STRICT)
    assert_close(
        *(torch.autograd.grad(f(*inputs).sum(), model.signs) for f in (compiled, model))
    )


def test_a_zero_of_a_constant_keeps_a_nan_from_spreading():
    model, (x, y) = Cross(), make_vectors()
    x[0, 0] = torch.nan
    found = sparsegrad.torch.compile(model, **STRICT)(x, y)
    assert model(x, y)[0, 0].isnan().all()
    assert found[0, 0].isnan().tolist() == [False, True, True]
    assert found.isnan().sum() == 2


def test_a_difference_by_a_constant_is_taken_first():
    class Step(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("steps", torch.eye(8).diff(dim=1))

        def forward(self, x, scale):
            return (x @ self.steps) * scale

    x, scale = make_rows(9, 8, 7)
    x += 1e5
    assert_close(sparsegrad.torch.compile(Step())(x, scale), x.diff() * scale)


class Symmetric(nn.Module):
    """A cubic form of each channel, with weights for each element."""

    def __init__(self):
        super().__init__()
        for name, shape in ("cubic", (4, 4, 4, 5)), ("square", (4, 4, 5)):
            self.register_buffer(name, torch.randn(shape) * (torch.rand(shape) < 0.1))
        self.first, self.second = (nn.Parameter(torch.randn(20, 5, 32)) for _ in "12")

    def forward(self, x, elements):
        x = x.view(-1, 32, 4)
        mixed = torch.einsum("abik,ekc->ecabi", self.cubic, self.first)
        y = torch.einsum(
            "neci,ecabi->ncab", elements[..., None, None] * x[:, None], mixed
        )
        chosen = self.second.flatten(1).T @ elements.T
        y = y + torch.einsum("abk,kcn->ncab", self.square, chosen.view(5, 32, -1))
        return (torch.einsum("nca,nca->nc", torch.einsum("ncab,ncb->nca", y, x), x),)


def test_a_chain_of_contractions_stores_no_step(programs):
    model = Symmetric().double()
    inputs = [x.requires_grad_() for x in make_rows(6, 128, 20, dtype=torch.float64)]
    compiled = sparsegrad.torch.compile(model, **STRICT)
    assert_close(observe(model, compiled, *inputs), observe(model, model, *inputs))
    # Two ops choose the weights, one packs channels, and one does all the rest.
    assert programs[0].count("sgrad.matmul") == 2
    assert programs[0].count("sgrad.polynomial") == 2
