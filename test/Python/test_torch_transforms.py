"""Higher derivatives, forward mode and torch.func, against dense PyTorch."""

import subprocess
import sys

import pytest
import sparsegrad
import torch

func = torch.func
close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore::DeprecationWarning")

# Unsorted, with a repeat and an empty row.
EDGES = torch.tensor([[2, 0, 2, 0], [1, 3, 1, 0]])
PATTERN = sparsegrad.Pattern.from_indices(EDGES, (3, 4))
VALUES = torch.tensor([0.5, -1, 0.25, 2]).double()
X = torch.arange(8.0).double().reshape(4, 2) / 8


def leaf(tensor):
    return tensor.detach().clone().requires_grad_()


def densify(values):
    return values.new_zeros(3, 4).index_put(tuple(EDGES), values, accumulate=True)


def reference(values, x):
    return (densify(values).tanh() @ x).tanh()


@pytest.fixture
def chain(module):
    return lambda values, x: module.layer(module.csc(PATTERN.with_values(values)), x)


def total(f):
    return lambda *args: f(*args).square().sum()


def third_derivative(f):
    x = torch.nn.Parameter(X)
    y = f(VALUES * x[0, 1], x)
    for _ in range(3):
        (y,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
    return y


def forward_over_reverse(f):
    ad = torch.autograd.forward_ad
    x = leaf(X)
    y = f(VALUES, x)
    with ad.dual_level():
        (gradient,) = torch.autograd.grad(y, x, ad.make_dual(X[:3], X[1:]))
        return tuple(ad.unpack_dual(gradient))


def batch_then_backward(f):
    x = leaf(torch.stack([X, -2 * X], 2))
    return torch.autograd.grad(torch.vmap(f, (None, 2))(VALUES, x).sum(), x)


BOTH = (0, 1)
TRANSFORMS = {
    "grad": lambda f: func.grad(total(f), BOTH)(VALUES, X),
    "vjp": lambda f: func.vjp(f, VALUES, X)[1](X[:3]),
    "jvp": lambda f: func.jvp(f, (VALUES, X), (X[:, 1], X + 1)),
    "jacrev": lambda f: func.jacrev(f, BOTH)(VALUES, X),
    "jacfwd": lambda f: func.jacfwd(f, BOTH)(VALUES, X),
    "hessian": lambda f: func.hessian(total(f), BOTH)(VALUES, X),
    "jacfwd twice": lambda f: func.jacfwd(func.jacfwd(total(f)))(VALUES, X),
    "jacrev of jacfwd": lambda f: func.jacrev(func.jacfwd(total(f)))(VALUES, X),
    "vmap of grad": lambda f: torch.vmap(func.grad(total(f)), (0, None))(X.T, X),
    "vmap, then backward": batch_then_backward,
    "a third derivative": third_derivative,
    "a dual cotangent": forward_over_reverse,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(chain, name):
    close(TRANSFORMS[name](chain), TRANSFORMS[name](reference))


def test_against_finite_differences(module, chain):
    for f, args in [
        (chain, (VALUES, X)),
        (lambda x: module.repeat(x, 2), (X,)),
        (lambda x: module.scale(x, 3)[0] * x, (X[1, 1],)),
        (lambda x: module.shared(x)[1].square(), (X,)),
    ]:
        args = tuple(map(leaf, args))
        assert torch.autograd.gradcheck(f, args, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(f, args, check_fwd_over_rev=True)


def test_a_second_derivative_through_sparse_tensors(module):
    dense = densify(VALUES)

    def penalty(f, a):
        (gradient,) = torch.autograd.grad(f(a).square().sum(), a, create_graph=True)
        stored = gradient.values() if a.is_sparse else gradient[dense != 0]
        return torch.autograd.grad(stored.square().sum(), a)[0].to_dense()

    close(
        penalty(lambda a: module.coo(a).values(), leaf(dense.to_sparse())),
        penalty(torch.tanh, leaf(dense)),
    )


def test_structure_inside_a_transform(module):
    a = densify(VALUES).to_sparse_csr()

    def f(x):
        pattern = sparsegrad.Pattern.from_indices(EDGES + 0, (3, 4))
        return (module.layer(a, x) + module.layer(pattern.with_values(VALUES), x)).sum()

    expected = func.grad(lambda x: 2 * (densify(VALUES) @ x).tanh().sum())(X)
    close(func.grad(f)(X), expected)


def test_what_a_transform_cannot_do_is_refused(module):
    with pytest.raises(NotImplementedError, match="with_values"):
        torch.vmap(lambda i: sparsegrad.Pattern.from_indices(i, (3, 4)))(EDGES[None])
    a = densify(VALUES).to_sparse()
    with pytest.raises(NotImplementedError, match="with_values"):
        func.grad(lambda x: sparsegrad.masked_matmul(x[:3], x.T, a).sum())(X)

    prune = sparsegrad.compile("""
    #COO = #sparse_tensor.encoding<{map = (i) -> (i: compressed)}>
    func.func @f(%x: tensor<?xf64>, %a: tensor<?xf64, #COO>) -> tensor<?xf64, #COO> {
      %b = sgrad.to_sparse %x : (tensor<?xf64>) -> tensor<?xf64, #COO>
      return %b : tensor<?xf64, #COO>
    }""").f
    other = sparsegrad.Pattern.from_indices([[0]], (2,)).with_values(VALUES[:1])
    with pytest.raises(ValueError, match="one pattern"):
        torch.vmap(lambda x: prune(x, other).values)(torch.eye(2).double())


@pytest.mark.parametrize("first", ["torch.inference_mode()(f)", "torch.func.grad(f)"])
def test_the_first_call_of_a_process_may_be_in_any_mode(first):
    code = f"""if True:
        import sparsegrad, torch
        f = lambda x: sparsegrad.softmax(x)[0]
        {first}(torch.zeros(2))
        x = torch.zeros(2, requires_grad=True)
        assert torch.autograd.grad(f(x), x)[0].tolist() == [0.25, -0.25]"""
    subprocess.run([sys.executable, "-c", code], check=True)
