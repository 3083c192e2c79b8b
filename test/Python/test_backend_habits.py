"""What eager mode does besides computing values, which the backend must do too."""

import copy
import pickle
import re
from functools import partial
from importlib import resources

import pytest
import sparsegrad.torch
import torch
from sparsegrad._bridge import private
from torch import nn
from torch.autograd.functional import hessian, jacobian
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:SparseGrad")

SOURCE, TARGET = torch.tensor([[0, 3, 1, 3, 2, 2], [1, 0, 1, 2, 0, 3]])


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


def by_name(function):
    return torch.compile(function, backend="sparsegrad")


def strictly(function):
    return sparsegrad.torch.compile(function, options={"fallback": False})


def make_leaf(*shape):
    return torch.randn(shape or (4, 3), dtype=torch.float64, requires_grad=True)


def assert_alike(scenario, compilers=(by_name, sparsegrad.torch.compile), **options):
    """`scenario` takes a compiler, and gives what it has seen."""
    torch.manual_seed(0)
    expected = scenario(lambda function: function)
    for compiler in compilers:
        torch.compiler.reset()
        torch.manual_seed(0)
        assert_close(scenario(compiler), expected, equal_nan=True, **options)


def assert_same_step(function, *compilers):
    def scenario(compiler):
        x = make_leaf()
        y = compiler(function)(x)
        return y, torch.autograd.grad(y.sin().sum(), x, allow_unused=True)

    assert_alike(scenario, compilers or (by_name, sparsegrad.torch.compile))


def under(mode):
    def stop(x):
        with mode():
            y = x.exp()[:, 1:2]
        return y.clone()

    return stop


def view_without_grad(x):
    with torch.no_grad():
        column = x[:, :1]
    return column


STOPS = {
    "detach": lambda x: x.exp().detach(),
    "data": lambda x: x.exp().data,
    "detach_": lambda x: x.exp().detach_(),
    "item": lambda x: x.exp().mean().item(),
    "float": lambda x: float(x.std()),
    "tolist": lambda x: x[0].sum().tolist(),
    "no_grad": under(torch.no_grad),
    "set_grad_enabled": under(lambda: torch.set_grad_enabled(False)),
    "inference_mode": under(torch.inference_mode),
    "a view under no_grad": view_without_grad,
    "a by-product": lambda x: torch.native_layer_norm(x, [3], None, None, 0.1)[2],
    "straight through": lambda x: x + (x.round() - x).detach(),
}


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize("name", STOPS)
def test_a_stopped_gradient(name):
    assert_same_step(lambda x: x * STOPS[name](x), strictly)


def test_enable_grad_inside_no_grad():
    def model(x):
        with torch.no_grad():
            scale = x.cos()
            with torch.enable_grad():
                y = x.sin()
            return y * scale, y

    def scenario(compiler):
        x = make_leaf()
        with torch.no_grad():
            product, y = compiler(model)(x)
        return product.requires_grad, torch.autograd.grad(y.sum(), x)

    assert_alike(scenario)


def test_an_argument_is_detached_in_place():
    def model(h):
        y = 3 * h
        return y + h.detach_().cos()

    def scenario(compiler):
        x = make_leaf()
        y = compiler(model)(h := 2 * x)
        return h.requires_grad, torch.autograd.grad(y.sum(), x)

    assert_alike(scenario)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.teacher, self.trunk, self.first, self.second, self.shape = (
            nn.Linear(3, 3).double() for _ in range(5)
        )

    def forward(self, x):
        with torch.no_grad():
            target = self.teacher(x)
        h = self.trunk(x)[SOURCE] * (self.shape(x) > 0)[TARGET]
        return self.first(h) - target[TARGET], self.second(h)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("used", [[0], [1], [0, 1]])
def test_a_parameter_that_the_loss_does_not_reach_gets_none(used, create_graph):
    def scenario(compiler):
        model = Heads()
        results = compiler(model)(torch.randn(4, 3, dtype=torch.float64))
        loss = sum(results[k].square().sum() for k in used)
        return torch.autograd.grad(
            loss, list(model.parameters()), allow_unused=True, create_graph=create_graph
        )

    assert_alike(scenario, [strictly])


def test_a_parameter_that_forces_do_not_depend_on_gets_none():
    def scenario(compiler):
        model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1)).double()
        x = make_leaf()
        (forces,) = torch.autograd.grad(compiler(model)(x).sum(), x, create_graph=True)
        forces.square().sum().backward()
        return [weight.grad for weight in model.parameters()]

    assert_alike(scenario, [strictly])


def attend(x):
    gates = (x[SOURCE] * x[TARGET]).sum(1).sigmoid()
    flat = torch.zeros_like(x).index_add(0, TARGET, gates[:, None] * x[SOURCE]).view(-1)
    return flat.square().sum(), gates, flat


@pytest.mark.parametrize("k", [1, 2])
def test_one_result_is_computed_from_another(k):
    def scenario(compiler):
        x = make_leaf()
        results = compiler(attend)(x)
        asked = torch.autograd.grad(results[0], results[k], retain_graph=True)
        results[k].register_hook(lambda g: -3 * g)
        results[k].retain_grad()
        (results[0] + results[k].sum()).backward()
        return asked, results[k].grad, x.grad

    assert_alike(scenario, [strictly])


def test_a_result_is_computed_from_a_changed_argument():
    def scenario(compiler):
        x = make_leaf()
        y = compiler(lambda h: h.mul_(x).sin().sum())(h := torch.ones_like(x))
        return torch.autograd.grad(y, [h, x])

    assert_alike(scenario, [strictly])


@pytest.mark.parametrize("retains", [False, True])
def test_a_hook_is_set_after_the_use_of_its_tensor(retains):
    def model(x, seen):
        h = x.sin()
        y = h[SOURCE].exp()
        if retains:
            h.retain_grad()
            seen.append(h)
        else:
            h.register_hook(lambda g: -2 * g)
        return y.sum() + h.cos().sum()

    def scenario(compiler):
        x, seen = make_leaf(), []
        compiler(model)(x, seen).backward()
        return x.grad, [h.grad for h in seen]

    assert_alike(scenario)


@pytest.mark.parametrize(
    "make",
    [
        torch.optim.Adam,
        torch.optim.RMSprop,
        lambda weights, lr: torch.optim.SGD(weights, lr, momentum=0.9),
        lambda weights, lr: torch.optim.AdamW(weights, lr, foreach=True),
    ],
)
def test_a_compiled_training_step_is_one_step(make):
    def scenario(compiler):
        model = nn.Linear(3, 2).double()
        optimizer = make(model.parameters(), lr=0.1)

        @compiler
        def step(x):
            optimizer.zero_grad()
            model(x).sin().sum().backward()
            optimizer.step()

        for _ in range(3):
            step(make_leaf())
        return model.state_dict(), optimizer.state_dict()["state"]

    # Traced, an optimiser computes its corrections in f32.
    assert_alike(scenario, rtol=1e-4, atol=1e-5)


def update_by_hand(x):
    y = x.sin()
    with torch.no_grad():
        y.mul_(2)
    return y * x


FALLBACKS = {
    "fill_diagonal_": lambda x: (x @ x.T).fill_diagonal_(-9).softmax(1),
    "fill_diagonal_ of a transpose": lambda x: (2 * x.T).fill_diagonal_(0) * x.T,
    "as_strided": lambda x: (2 * x.T).as_strided([2, 2], [1, 3], 1).exp(),
    "solve": lambda x: torch.linalg.solve(x[:3] + 5 * torch.eye(3), x[3]).exp(),
    "cholesky": lambda x: torch.linalg.cholesky(x.T @ x + torch.eye(3)) * 2,
    "embedding_bag": lambda x: F.embedding_bag(SOURCE.view(2, 3), x.sin()) * 2,
    "max_norm": lambda x: F.embedding(SOURCE, x * 3, max_norm=1.0).exp(),
    "a mask beside gradients": lambda x: F.scaled_dot_product_attention(
        *[x.sin()[None, None]] * 3,
        x[None, None, :, 0].clamp(max=0).detach()[..., None, :],
    ),
    "an op without a derivative": lambda x: (
        x * torch.igammac(x.exp().detach(), x.exp().data)
    ),
    "an integer product": lambda x: x * ((x > 0).long() @ (x[:3] > 0).long()),
    "a change under no_grad": update_by_hand,
    "a change through data": lambda x: ((y := x * 2).data.clamp_(min=0), y * x)[1],
    "a change of dtype in a view": lambda x: x * x.detach().view(torch.int64).sign(),
    "a draw": lambda x: x * torch.poisson(x.detach().exp()),
}


@pytest.mark.parametrize("name", FALLBACKS)
def test_a_fallback_behaves_as_in_eager_mode(name):
    assert_same_step(FALLBACKS[name])


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        return 2 * ctx.saved_tensors[0] ** 2 * g


def differentiate_twice(y, x):
    (first,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
    return first, torch.autograd.grad(first.square().sum(), x)


def test_a_function_with_its_own_gradient_has_a_second_derivative():
    def scenario(compiler):
        x = make_leaf()
        return differentiate_twice(compiler(lambda x: Cube.apply(x.sin()) * x)(x), x)

    assert_alike(scenario)


def test_a_checkpoint_saves_nothing():
    def model(x):
        return checkpoint(lambda h: h.sin().exp().cos(), x, use_reentrant=False)

    def scenario(compiler):
        x, saved = make_leaf(), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: saved.append(t) or t, lambda t: t
        ):
            y = compiler(model)(x)
        return [t for t in saved if t.numel()], torch.autograd.grad(y.sum(), x)

    assert_alike(scenario)


def test_a_model_is_first_called_inside_a_checkpoint():
    def scenario(compiler):
        x, layer = make_leaf(), compiler(LAYERS["reads its argument"])
        return torch.autograd.grad(
            checkpoint(layer, 2 * x, use_reentrant=False).sum(), x
        )

    assert_alike(scenario)


def test_a_fallback_sees_the_modes_around_it():
    def model(x):
        with torch.autocast("cpu", torch.bfloat16):
            y = F.conv1d(x.float().sin()[None], x.float()[None, :, :2])
            with torch.no_grad():
                z = y.exp().lgamma()
        return y, z, x.float() @ x.float().T

    def scenario(compiler):
        results = compiler(model)(make_leaf())
        return results, [y.requires_grad for y in results]

    assert_alike(scenario)


def test_an_error_leaves_the_modes_as_they_were():
    def model(x, rows):
        with torch.no_grad(), torch.autocast("cpu"):
            return x[rows].sin()

    with pytest.raises(sparsegrad.Error, match="outside"):
        by_name(model)(make_leaf(), SOURCE + 9)
    assert torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")


def test_a_custom_op_runs_for_its_effect():
    calls = []

    @torch.library.custom_op("habits::note", mutates_args=())
    def note(x: torch.Tensor) -> torch.Tensor:
        calls.append(x.sum().item())
        return x.clone()

    note.register_fake(torch.empty_like)
    by_name(lambda x: (note(x + 1), x * 2)[1])(torch.ones(2))
    assert calls == [4]


LAYERS = {
    "reads its result": lambda x: x[SOURCE[:4]] / x.exp().sum(1, keepdim=True),
    "reads its argument": lambda x: x.index_add(0, TARGET, x[SOURCE] * x[TARGET]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_changes_in_place_after_the_call(name):
    def scenario(compiler):
        x = make_leaf()
        h = x + 1
        h += compiler(LAYERS[name])(h).relu_()
        return torch.autograd.grad(h.square().sum(), x)

    assert_alike(scenario, [strictly])


def test_a_second_derivative_after_a_change_in_place():
    def scenario(compiler):
        x = make_leaf()
        h = x + 1
        h += compiler(LAYERS["reads its argument"])(h)
        return differentiate_twice(h, x)

    assert_alike(scenario, [strictly])


@pytest.mark.parametrize("how", ["never", "inside", "view", "data", "returned"])
def test_a_tensor_between_functions_is_copied_only_if_it_may_change(how):
    def model(x, w):
        h = x @ w
        # It has no rule, so a second function begins, which reads h again going back.
        y = (h[SOURCE] * 2).sin() + x.cumprod(0)[SOURCE]
        y = y + (h[TARGET] * 3).cos()
        z = y.cumprod(0)
        if how in ("inside", "view", "data"):
            {"inside": h, "view": h[1], "data": h.data}[how].mul_(2)
        return z, h[1:] if how == "returned" else z.sum()

    def scenario(compiler):
        x, w = make_leaf(), make_leaf(3, 3)
        z, other = compiler(model)(x, w)
        other.mul_(2)
        return torch.autograd.grad(z.sum(), (x, w))

    assert_alike(scenario, [by_name])
    if how == "never":
        compiled, arguments = by_name(model), (make_leaf(), make_leaf(3, 3))
        compiled(*arguments)
        with torch.profiler.profile(record_shapes=True) as profile:
            compiled(*arguments)
        copies = [
            e.input_shapes[0] for e in profile.events() if e.name == "aten::clone"
        ]
        assert [4, 3] not in copies


def test_a_change_that_eager_mode_refuses_is_refused():
    h = make_leaf() + 1
    y = strictly(lambda h: h.sin() * h)(h)
    h.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.mT + 1,
        lambda x: x.permute(1, 2, 0).exp()[1:],
        lambda x: x.permute(2, 0, 1)[:, x[:, 0, 0] > -9].neg(),
        lambda x: torch.zeros_like(x.mT).index_add_(0, SOURCE[:4], x.mT),
        lambda x: x.mT.contiguous(),
        lambda x: x[None].to(memory_format=torch.channels_last) * 2,
    ],
)
def test_results_have_the_strides_of_eager_mode(function):
    def scenario(compiler):
        x = make_leaf(4, 3, 2)
        y = compiler(function)(x)
        strides = [k for n, k in zip(y.shape, y.stride(), strict=True) if n > 1]
        return y, strides, torch.autograd.grad(y.flatten()[::2].sum(), x)

    assert_alike(scenario, [strictly])


@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_batched_cotangents_and_tangents(strategy):
    graph = sparsegrad.Pattern.from_indices(torch.stack([SOURCE, TARGET]), (4, 4))
    matrix = graph.with_values(torch.rand(6, dtype=torch.float64))
    functions = [lambda x: sparsegrad.matmul(matrix, x.sin())]
    if strategy == "reverse-mode":
        functions.append(strictly(LAYERS["reads its argument"]))
    x = make_leaf()
    for f in functions:
        assert_close(jacobian(f, x, vectorize=True, strategy=strategy), jacobian(f, x))

        def energy(x, f=f):
            return f(x).square().sum()

        assert_close(
            hessian(energy, x, vectorize=True, outer_jacobian_strategy=strategy),
            hessian(energy, x),
        )


def test_a_softmax_of_nothing_but_minus_infinity_is_nan():
    def model(x):
        scores = x.masked_fill(torch.arange(4)[:, None] == 1, -torch.inf)
        edges, zeros = scores[TARGET, 0], torch.zeros(4, dtype=x.dtype)
        top = zeros.scatter_reduce(
            0, TARGET, edges.detach(), "amax", include_self=False
        )
        powers = (edges - top.index_select(0, TARGET)).exp()
        sums = zeros.scatter_add(0, TARGET, powers).index_select(0, TARGET)
        return scores.softmax(1), powers / sums

    assert_alike(lambda compiler: compiler(model)(make_leaf()), [strictly])


@pytest.mark.parametrize("rows", [3, 6, 9])
def test_padding_may_cut(rows):
    def model(x):
        return F.pad(x, (-1, 1, 6 - len(x), 0)) + F.pad(x, (0, 0, 0, 6 - len(x)))

    assert_alike(lambda compiler: compiler(model)(make_leaf(rows, 4)), [strictly])


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_squeeze_that_depends_on_data(count):
    def model(x, mask):
        listed = mask.nonzero().squeeze()
        rows = x[listed if listed.ndim else listed[None]].exp()
        return x[mask].squeeze(), rows.sum(0)

    def scenario(compiler):
        x = make_leaf()
        results = compiler(model)(x, torch.arange(4) < count)
        return results, torch.autograd.grad(sum(y.sum() for y in results), x)

    assert_alike(scenario, [sparsegrad.torch.compile])
    whole = partial(sparsegrad.torch.compile, fullgraph=True)
    if count == 1:
        with pytest.raises(sparsegrad.Error, match="name the dimension to squeeze"):
            scenario(whole)
    else:
        assert_alike(scenario, [whole])


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_compiled_model_can_be_copied(duplicate):
    model = strictly(nn.Sequential(nn.Linear(3, 2), nn.Tanh()).double())
    x = make_leaf()
    expected = model(x)
    other = duplicate(model)
    nn.init.zeros_(next(model.parameters()))
    with sparsegrad.torch.profile() as profile:
        assert_close(other(x), expected)
    assert profile.costs


class Tempered(nn.Linear):
    temperature = 1.0

    def forward(self, x):
        return (super().forward(x) / self.temperature).softmax(1)


def assert_runs_compiled(compiled, model):
    x = torch.randn(5, 3)
    with sparsegrad.torch.profile() as profile:
        assert_close(compiled(x), model(x))
    assert profile.costs


def test_any_number_of_models_is_compiled():
    for width in [2] * 10 + list(range(3, 13)):
        assert_runs_compiled(strictly(model := Tempered(3, width)), model)


def test_a_float_may_change_at_every_step():
    compiled = strictly(model := Tempered(3, 2))
    for step in range(12):
        model.temperature = 0.9**step
        with torch._dynamo.config.patch(error_on_recompile=step > 4):
            assert_runs_compiled(compiled, model)


def test_every_private_name_is_there():
    assert all(getattr(private, name) for name in private._NAMES)


def test_private_names_stand_in_two_modules():
    pattern = re.compile(
        r"^[^#\"\n]*\btorch(\.\w+)*\.(_[^_]|experimental)", re.MULTILINE
    )
    for path in resources.files("sparsegrad").rglob("*.py"):
        assert path.name in ("private.py", "_dynamo.py") or not pattern.search(
            path.read_text()
        ), path


def test_other_versions_of_pytorch():
    with pytest.raises(
        ImportError, match=r"PyTorch 2\.10 or later, but this is 2\.9\.1"
    ):
        private.check_version("2.9.1+cpu")
    with pytest.warns(UserWarning, match=r"but this is 3\.0\.0a0"):
        private.check_version("3.0.0a0")
