"""The single ops, against their dense forms."""

import numpy as np
import pytest
import scipy.sparse
import sparsegrad
import torch

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

RANDOM = np.random.default_rng(0)
# Row 1 is empty.
STORED = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 1]], bool)
A = RANDOM.normal(size=(3, 4)) * STORED
Q, K, V = (RANDOM.normal(size=shape) for shape in [(3, 5), (4, 5), (4, 2)])


def softmax(scores):
    weights = scores.exp() * scores.new_tensor(STORED)
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-30)


def largest(a, v):
    terms = (a[..., None] * v).masked_fill(a.new_tensor(STORED)[..., None] == 0, -9e9)
    return terms.amax(1) * a.new_tensor(STORED.any(1))[:, None]


def gat_scores(q, k):
    scores = q[:, 0, None] + k[:, 0]
    return scores.where(scores > 0, 0.2 * scores)


CASES = {
    "sparse times dense": (
        lambda a, q, k, v: sparsegrad.matmul(a, v),
        lambda a, q, k, v: a @ v,
    ),
    "sparse times vector": (
        lambda a, q, k, v: sparsegrad.matmul(a, v[:, 0]),
        lambda a, q, k, v: a @ v[:, 0],
    ),
    "dense times sparse": (
        lambda a, q, k, v: sparsegrad.matmul(q.T, a),
        lambda a, q, k, v: q.T @ a,
    ),
    "masked": (
        lambda a, q, k, v: sparsegrad.masked_matmul(q, k.T, a),
        lambda a, q, k, v: q @ k.T * q.new_tensor(STORED),
    ),
    "mean": (
        lambda a, q, k, v: sparsegrad.aggregate(a, v, "mean"),
        lambda a, q, k, v: a @ v / a.new_tensor([[3], [1], [2]]),
    ),
    "max": (
        lambda a, q, k, v: sparsegrad.aggregate(a, v, "max"),
        lambda a, q, k, v: largest(a, v),
    ),
    "softmax": (
        lambda a, q, k, v: sparsegrad.softmax(a),
        lambda a, q, k, v: softmax(a),
    ),
    "attention": (
        lambda a, q, k, v: sparsegrad.attention(a, q, k, v, scale=1e-1),
        lambda a, q, k, v: softmax(q @ k.T / 10) @ v,
    ),
    "additive attention": (
        lambda a, q, k, v: sparsegrad.attention(
            a, q[:, 0], k[:, 0], v, additive=True, negative_slope=0.2
        ),
        lambda a, q, k, v: softmax(gat_scores(q, k)) @ v,
    ),
}


@pytest.mark.parametrize("layout", ["coo", "csr", "pattern"])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, layout):
    leaves = [torch.tensor(x, requires_grad=True) for x in (A, Q, K, V)]
    if layout == "pattern":
        indices = np.argwhere(STORED)[::-1].T.copy()
        pattern = sparsegrad.Pattern.from_indices(indices, A.shape)
        a = pattern.with_values(leaves[0][tuple(indices)])
    else:
        a = leaves[0].to_sparse(layout=getattr(torch, f"sparse_{layout}"))
    ours, dense = CASES[name]
    found = ours(a, *leaves[1:])
    if isinstance(found, sparsegrad.Sparse):
        indices = tuple(torch.tensor(found.pattern.indices))
        found = torch.zeros(found.shape).double().index_put(indices, found.values)
    assert found.layout in (torch.strided, getattr(a, "layout", None))
    results = found.to_dense(), dense(leaves[0] * torch.tensor(STORED), *leaves[1:])
    torch.testing.assert_close(*results)
    options = {"allow_unused": True, "materialize_grads": True}
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), leaves, **options) for y in results)
    )


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_scipy_keeps_its_layout_and_precision(layout):
    a = scipy.sparse.coo_array(A.astype(np.float32)).asformat(layout)
    product = sparsegrad.matmul(a, a.T)
    assert (product.format, product.dtype) == (layout, np.float32)
    np.testing.assert_allclose(product.toarray(), A @ A.T, rtol=1e-5)
    np.testing.assert_allclose(sparsegrad.matmul(a, V), a @ V, rtol=1e-12)


def test_batches_and_heads():
    indices = np.argwhere(np.stack([STORED, STORED[::-1]])).T
    batches = sparsegrad.Pattern.from_indices(indices, (2, 3, 4)).with_values(
        np.ones(10)
    )
    found = sparsegrad.matmul(batches, np.stack([V, -V]))
    np.testing.assert_allclose(found, [STORED @ V, STORED[::-1] @ -V])

    pattern = sparsegrad.Pattern(scipy.sparse.csr_array(A))
    weights = sparsegrad.softmax(pattern.with_values(np.zeros((5, 2))), dim=1)
    found = sparsegrad.aggregate(weights, V[..., None])
    np.testing.assert_allclose(found[..., 0], STORED @ V / [[3], [1], [2]])


def test_dropout_follows_the_seed():
    mask, x = torch.ones(30, 30).to_sparse_csr(), torch.zeros(30, 1)

    def draw(seed):
        torch.manual_seed(seed)
        return sparsegrad.attention(mask, x, x, torch.eye(30), dropout=0.25)

    assert draw(0).equal(draw(0)) and not draw(0).equal(draw(1))
    assert 0.2 < (draw(0) == 0).float().mean() < 0.3
    assert draw(0).max().item() == pytest.approx(1 / 30 / 0.75)


def test_mistakes_are_named():
    a = scipy.sparse.csr_array(A)
    with pytest.raises(sparsegrad.Error, match="dimension K of 'b' is 3"):
        sparsegrad.matmul(a, Q)
    with pytest.raises(sparsegrad.Error, match="dimension 2 does not exist"):
        sparsegrad.softmax(a, 2)
    with pytest.raises(sparsegrad.Error, match="sparse"):
        sparsegrad.aggregate(A, V)
    with pytest.raises(ValueError, match="kind must be one of"):
        sparsegrad.aggregate(a, V, 'sum"')
