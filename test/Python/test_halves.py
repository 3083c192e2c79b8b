"""f16 and bf16 through the Python interfaces, and under autocast."""

import numpy as np
import pytest
import scipy.sparse
import sparsegrad.torch
import torch

STRICT = {"fullgraph": True, "options": {"fallback": False}}
A = scipy.sparse.random_array((9, 7), density=0.5, format="csr", dtype="f4", rng=0)
each_dtype = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])


def assert_one_rounding(actual, exact, dtype):
    assert actual.dtype == dtype
    eps = torch.finfo(dtype).eps
    torch.testing.assert_close(actual.double(), exact, rtol=eps / 2, atol=1e-5)


@each_dtype
def test_a_product_and_its_gradients_stay_in_their_type(dtype):
    torch.manual_seed(0)
    values = torch.tensor(A.data).to(dtype).requires_grad_()
    x, g = torch.randn(7, 40).to(dtype).requires_grad_(), torch.randn(9, 40).to(dtype)
    y = sparsegrad.matmul(sparsegrad.Pattern(A).with_values(values), x)
    rows, columns = map(torch.tensor, A.tocoo().coords)
    wide = [t.detach().double().requires_grad_() for t in (values, x)]
    exact = torch.zeros(9, 7).double().index_put((rows, columns), wide[0]) @ wide[1]
    assert_one_rounding(y, exact, dtype)
    found = torch.autograd.grad(y, (values, x), g)
    for pair in zip(found, torch.autograd.grad(exact, wide, g.double()), strict=True):
        assert_one_rounding(*pair, dtype)


def test_numpy_has_f16_and_gets_bf16_as_f32():
    text = """
    #CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
    func.func @same(%a: tensor<?xf16>, %b: tensor<?xbf16>, %c: bf16, %d: tensor<?x?xf16, #CSR>)
        -> (tensor<?xf16>, tensor<?xbf16>, bf16, tensor<?x?xf16, #CSR>) {
      return %a, %b, %c, %d : tensor<?xf16>, tensor<?xbf16>, bf16, tensor<?x?xf16, #CSR>
    }"""
    a, b, c, d = sparsegrad.compile(text).same([1.01], [1.01], 1.01, A)
    assert a.dtype == np.float16 and a[0] == np.float16(1.01)
    assert b.dtype == np.float32 and b[0] == c == 1.0078125
    assert (d.data == A.data.astype(np.float16)).all()


def test_products_follow_autocast_and_softmax_stays_wide():
    a = sparsegrad.Pattern(A).with_values(torch.tensor(A.data))
    x = torch.randn(7, 4, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        y = sparsegrad.matmul(a, x)
        assert sparsegrad.softmax(a).values.dtype == torch.float32
        assert sparsegrad.matmul(a, x.double()).dtype == torch.float64
    factors = (t.bfloat16().double() for t in (torch.tensor(A.toarray()), x))
    assert_one_rounding(y, torch.matmul(*factors), torch.bfloat16)
    assert torch.autograd.grad(y.sum(), x)[0].dtype == torch.float32


@each_dtype
@pytest.mark.pyg
@pytest.mark.parametrize("kind", ["GCNConv", "GATConv"])
@pytest.mark.parametrize("autocast", [False, True])
def test_compiled_layers_are_as_accurate_as_eager_ones(kind, dtype, autocast):
    from torch_geometric import nn

    torch._dynamo.reset()
    torch.manual_seed(0)
    layer = getattr(nn, kind)(24, 16)
    x, edges = torch.randn(60, 24), torch.randint(60, (2, 900))

    def step(function, x):
        with torch.autocast("cpu", dtype, enabled=autocast):
            y = function(x.requires_grad_(), edges)
        return y, *torch.autograd.grad(y.square().sum(), (x, layer.lin.weight))

    exact = step(layer.double(), x.double())
    given = torch.float32 if autocast else dtype
    eager = step(layer.to(given), x.to(given))
    ours = step(sparsegrad.torch.compile(layer, **STRICT), x.to(given))
    for mine, theirs, wanted in zip(ours, eager, exact, strict=True):
        assert mine.dtype == theirs.dtype
        assert (mine - wanted).norm() <= 1.1 * (theirs - wanted).norm()


def test_a_compiled_cast_rounds():
    def there_and_back(x):
        return x.sin().bfloat16().float() * 2

    x = torch.linspace(0, 1, 9)
    assert sparsegrad.torch.compile(there_and_back, **STRICT)(x).equal(
        there_and_back(x)
    )
