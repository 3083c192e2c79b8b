import pytest
import sparsegrad

torch = pytest.importorskip("torch")
close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

DENSE = torch.tensor([[0, 0.5, 0, 2], [0, 0, 0, 0], [-1, 0, 0.25, 0]]).double()
X = torch.arange(8.0).double().reshape(4, 2) / 8
LAYOUTS = {"coo": torch.sparse_coo, "csr": torch.sparse_csr, "csc": torch.sparse_csc}


def leaf(tensor):
    return tensor.detach().clone().requires_grad_()


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_sparse_gradients_stay_sparse(module, layout):
    a, x = leaf(DENSE.to_sparse(layout=LAYOUTS[layout])), leaf(X.T.contiguous())
    module.layer(a, x.T).square().sum().backward()
    dense, plain = leaf(DENSE), leaf(X)
    (dense @ plain).tanh().square().sum().backward()
    assert a.grad.layout == a.layout
    close(a.grad.to_dense(), dense.grad * (DENSE != 0))
    close(x.grad.T, plain.grad)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("source", ["coo", "csr"])
def test_sparse_results(module, layout, source):
    a = leaf(DENSE.to_sparse(layout=LAYOUTS[source]))
    result = module[layout](a)
    assert result.layout == LAYOUTS[layout]
    close(result.to_dense(), DENSE.tanh())
    weights = torch.arange(12.0).double().reshape(3, 4)
    for cotangent in (weights, weights.to_sparse(layout=result.layout)):
        (gradient,) = torch.autograd.grad(result, a, cotangent, retain_graph=True)
        close(gradient.to_dense(), weights * (1 - DENSE.tanh() ** 2) * (DENSE != 0))


def test_batches(module):
    batches = torch.stack([DENSE, DENSE.flip(0)])
    close(module.batched(batches.to_sparse_csr()).to_dense(), batches)


def test_values_of_an_unsorted_pattern(module):
    pattern = sparsegrad.Pattern.from_indices([[2, 0, 2], [1, 3, 1]], (3, 4))

    def chain(values, x):
        return module.layer(module.csc(pattern.with_values(values)), x)

    assert torch.autograd.gradcheck(chain, (leaf(X[1:, 0]), leaf(X)))


def test_scalars_integers_and_other_precisions(module):
    x = leaf(torch.tensor(1.5))
    y, count = module.scale(x, 4)
    y.backward()
    assert (y.item(), count.item(), x.grad.item()) == (6, 4, 4)
    assert x.grad.dtype == torch.float32 and not count.requires_grad


def test_loops_and_unused_results(module):
    assert torch.autograd.gradcheck(lambda x: module.repeat(x, 3), leaf(X))
    x = leaf(X)
    module.shared(x)[1].sum().backward()
    close(x.grad, torch.ones_like(X))


def test_without_gradients(module):
    with torch.no_grad():
        assert not module.repeat(leaf(X), 1).requires_grad
    with torch.inference_mode():
        close(module.repeat(X[:1].expand(3, 2), 1), X[:1].expand(3, 2).tanh())


def test_a_saved_tensor_changed_in_place_is_refused(module):
    for change_result in (False, True):
        x = X.clone()
        y = module.layer(leaf(DENSE.to_sparse()), x)
        with torch.no_grad():
            (y if change_result else x).add_(1)
        with pytest.raises(RuntimeError, match="inplace"):
            y.sum().backward()


def test_a_second_derivative_is_refused_not_zero(module):
    x = leaf(X)
    with pytest.raises(RuntimeError, match="twice"):
        torch.autograd.grad(module.repeat(x, 1).sum(), x, create_graph=True)


def test_checkpointing(module):
    from torch.utils.checkpoint import checkpoint

    a, x = DENSE.to_sparse(), leaf(X)
    y = checkpoint(lambda x: module.layer(a, x), x, use_reentrant=False)
    close(*(torch.autograd.grad(z.sum(), x) for z in (y, (DENSE @ x).tanh())))
