import pytest
import sparsegrad
import torch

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


def test_a_block_layout_takes_whole_blocks(module):
    a = leaf(DENSE.to_sparse_bsr((1, 2)))
    result = module.bsr(a).to_dense()
    close(result, DENSE.tanh())
    (gradient,) = torch.autograd.grad(result.sum(), a)
    close(gradient.values(), 1 - a.values().detach().tanh() ** 2)
    with pytest.raises(sparsegrad.Error, match="stores whole blocks, which take 8"):
        module.bsr(DENSE.to_sparse_csr())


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


def test_checkpointing(module):
    from torch.utils.checkpoint import checkpoint

    a, x = DENSE.to_sparse(), leaf(X)
    y = checkpoint(lambda x: module.layer(a, x), x, use_reentrant=False)
    close(*(torch.autograd.grad(z.sum(), x) for z in (y, (DENSE @ x).tanh())))


PAIRS = """
#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!v = tensor<?xf32>
!a = tensor<?x?xf32, #CSR>
func.func @pair(%x: !v) -> (!v, !v) {
  %square = sgrad.square %x : (!v) -> !v
  %root = sgrad.sqrt %x : (!v) -> !v
  return %square, %root : !v, !v
}
func.func @looped(%x: !v) -> (!v, !v) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %r:2 = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %x, %last = %x) -> (!v, !v) {
    %square, %root = func.call @pair(%h) : (!v) -> (!v, !v)
    scf.yield %square, %root : !v, !v
  }
  return %r#0, %r#1 : !v, !v
}
func.func @mixed(%n: i32, %a: !a) -> (i32, !a, !a) {
  %root = sgrad.sqrt %a : (!a) -> !a
  %square = sgrad.square %a : (!a) -> !a
  return %n, %root, %square : i32, !a, !a
}"""


@pytest.fixture(scope="module")
def pairs():
    return sparsegrad.compile(PAIRS)


@pytest.mark.parametrize(("name", "expected"), [("pair", 6), ("looped", 108)])
def test_an_unused_result_adds_nothing(pairs, name, expected):
    # The root's derivative is infinite at 0, and the root is NaN below.
    x = leaf(torch.tensor([0.0, 3, -3]))
    pairs[name](x)[0].sum().backward()
    assert x.grad.tolist() == [0, expected, -expected]


def test_results_are_differentiated_one_by_one(pairs):
    x = leaf(torch.tensor([0.0, 4]))
    square, root = pairs.pair(x)
    for y, expected in [(square, [0, 8]), (root, [torch.inf, 0.25])]:
        (gradient,) = torch.autograd.grad(y.sum(), x, retain_graph=True)
        assert gradient.tolist() == expected


def test_an_unused_sparse_result(pairs):
    values = leaf(torch.tensor([3.0, 0]))
    pattern = sparsegrad.Pattern.from_indices([[1, 0], [0, 1]], (2, 2))
    pairs.mixed(1, pattern.with_values(values))[2].values.sum().backward()
    assert values.grad.tolist() == [6, 0]


def test_an_unused_result_under_check_finite_and_checkpoint():
    from torch.utils.checkpoint import checkpoint

    pair = sparsegrad.compile(PAIRS, check_finite=True).pair
    x = leaf(torch.tensor([0.0, 3]))
    checkpoint(pair, x, use_reentrant=False)[0].sum().backward()
    assert x.grad.tolist() == [0, 6]


def test_an_argument_may_change_unless_the_gradient_needs_it():
    text = PAIRS.replace("sgrad.square %x", "sgrad.neg %x")
    pair = sparsegrad.compile(text.replace("sgrad.sqrt %x", "sgrad.exp %square")).pair

    def differentiate(value):
        x = leaf(torch.tensor([value]))
        copy = x.clone()
        y = pair(copy)[0]
        copy.add_(1)
        return torch.autograd.grad(y, x)[0].item()

    assert differentiate(1.0) == -1
    with pytest.raises(RuntimeError, match="inplace"):
        differentiate(-1000.0)


def test_only_a_second_derivative_needs_all_arguments_unchanged():
    x = leaf(X)
    h = 2 * x
    h += sparsegrad.softmax(h)
    with pytest.raises(RuntimeError, match="argument 0 of @softmax is needed"):
        torch.autograd.grad(h[0, 0], x, create_graph=True)
    expected = (2 * x + (2 * x).softmax(1))[0, 0]
    close(*(torch.autograd.grad(y, x) for y in (h[0, 0], expected)))


@pytest.mark.parametrize("ending", ["backward", "drop", "checkpoint"])
def test_a_node_lets_go_of_its_arguments(module, ending):
    from torch.multiprocessing.reductions import StorageWeakRef
    from torch.utils.checkpoint import checkpoint

    references = []

    def step(x):
        h = 2 * x
        references.append(StorageWeakRef(h.untyped_storage()))
        h += module.shared(h)[0]
        return h.sum()

    if ending == "checkpoint":
        loss = checkpoint(step, leaf(X), use_reentrant=False)
    elif ending == "backward":
        (loss := step(leaf(X))).backward()
    else:
        loss = step(leaf(X)).detach()
    assert loss == 4 * X.sum() and references[0].expired()


def test_a_tensor_without_memory_is_refused(module):
    with pytest.raises(TypeError, match="no data"):
        module.repeat(torch._efficientzerotensor((2, 2), dtype=torch.float64), 1)


def test_duplicates_that_coalescing_would_hide():
    tensor = torch.sparse_coo_tensor([[1, 0, 1]], [1.0, 2, 3], (2,))
    assert sparsegrad.Pattern(tensor).indices.tolist() == [[0, 1]]
    with pytest.raises(ValueError, match="entries 0 and 2"):
        sparsegrad.Pattern(tensor, duplicates="refuse")


def test_a_message_names_the_users_function():
    linear = sparsegrad.compile("""func.func @linear(%x: tensor<2xf32>) -> tensor<2xf32> {
      return %x : tensor<2xf32>
    }""").linear
    with pytest.raises(sparsegrad.Error, match="argument 0 of 'linear' is"):
        linear(torch.ones(3, requires_grad=True))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("optimize", [False, True])
def test_a_function_that_ends_in_a_branch(training, optimize):
    text = """!v = tensor<2xf64>
    func.func @f(%x: !v, %training: i1) -> !v {
      %y = scf.if %training -> !v {
        %t = sgrad.tanh %x : (!v) -> !v
        scf.yield %t : !v
      } else {
        scf.yield %x : !v
      }
      return %y : !v
    }"""
    x = leaf(X[1])
    sparsegrad.compile(text, optimize=optimize).f(x, training).sum().backward()
    close(x.grad, 1 - X[1].tanh() ** 2 if training else torch.ones_like(x))
