"""Gradients that a model takes itself, and those that its caller takes and uses."""

import pytest
import sparsegrad.torch
import torch
from sparsegrad._bridge import run
from torch import nn
from torch._decomp import core_aten_decompositions
from torch.autograd import grad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:SparseGrad")
EXACT = {"rtol": 1e-10, "atol": 1e-10}


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


def strictly(function):
    return sparsegrad.torch.compile(
        function, fullgraph=True, options={"fallback": False}
    )


def by_name(function):
    return torch.compile(function, backend="sparsegrad", fullgraph=True)


def assert_alike(scenario, compiler=strictly):
    """`scenario` takes a compiler, and gives what it has seen."""
    seen = []
    for each in compiler, lambda function: function:
        torch.manual_seed(0)
        seen.append(scenario(each))
    assert_close(*seen, **EXACT)


def make_graph(atoms=7, count=30):
    source = torch.randint(atoms, (count,))
    target = (source + torch.randint(1, atoms, (count,))) % atoms
    return torch.randn(atoms, 3, dtype=torch.float64), torch.stack([source, target])


class Energy(nn.Module):
    def __init__(self):
        super().__init__()
        self.radial = nn.Sequential(nn.Linear(1, 16), nn.SiLU(), nn.Linear(16, 16))
        self.read = nn.Linear(16, 1)
        self.double()

    def of_vectors(self, vectors, target, count):
        messages = self.radial(vectors.norm(dim=1, keepdim=True))
        atoms = messages.new_zeros(count, 16).index_add(0, target, messages)
        return self.read(atoms.tanh()).squeeze(1)

    def forward(self, pos, edges):
        return self.of_vectors(pos[edges[0]] - pos[edges[1]], edges[1], len(pos))


# ---------------------------------------------------------------------------------
# Inside a model
# ---------------------------------------------------------------------------------


def on_a_copy(model, pos, edges):
    pos = pos.detach().requires_grad_()
    energy = model(pos, edges)
    return energy, -grad(energy.sum(), pos, create_graph=True)[0]


def on_the_argument(model, pos, edges):
    pos.requires_grad_(True)
    energy = model(pos, edges)
    ones = [torch.ones_like(energy)]
    (slope,) = grad(
        outputs=[energy], inputs=[pos], grad_outputs=ones, create_graph=True
    )
    return energy, slope


def by_assignment(model, pos, edges):
    pos.requires_grad = True
    return grad(model(pos, edges).sum(), pos, create_graph=True, allow_unused=True)


def without_a_graph(model, pos, edges):
    pos = pos.clone().requires_grad_()
    energy = model(pos, edges)
    return energy, *grad(energy.sum(), pos, retain_graph=True)


def after_an_earlier_use(model, pos, edges):
    pos = pos * 2
    earlier = pos.sin()
    energy = model(pos.requires_grad_() + earlier, edges)
    return grad(energy.sum(), pos, create_graph=True)


def with_stress(model, pos, edges):
    pos = pos.detach().requires_grad_()
    strain = pos.new_zeros(3, 3).requires_grad_()
    energy = model(pos + pos @ (strain + strain.T) / 2, edges)
    slope, virial = grad(energy.sum(), [pos, strain], create_graph=True)
    cells = torch.stack([pos[:3], pos[1:4]]).view(2, 3, 3)
    return energy, slope, virial / torch.linalg.det(cells).square().sum()


def also_by_edges(model, pos, edges):
    pos = pos.detach().requires_grad_()
    vectors = pos[edges[0]] - pos[edges[1]]
    energy = model.of_vectors(vectors, edges[1], len(pos)) + pos.square().sum(1)
    return grad(energy.sum(), [vectors, pos, vectors], create_graph=True)


def hessian_times_vector(model, pos, edges):
    direction, pos = pos.cos(), pos.detach().requires_grad_()
    (slope,) = grad(model(pos, edges).sum(), pos, create_graph=True)
    return grad(slope, pos, direction, create_graph=True)


def of_the_weights(model, pos, edges):
    weights = list(model.radial.parameters())
    return grad(model(pos, edges).sum(), weights, create_graph=True)


def by_func(model, pos, edges):
    return (torch.func.grad(lambda pos: model(pos, edges).sum())(pos),)


def by_func_with_more(model, pos, edges):
    def find_energy(scale, data):
        energy = model(scale * data["pos"], edges)
        return energy.sum(), energy

    differentiate = torch.func.grad_and_value(find_energy, (0, 1), has_aux=True)
    (first, second), (total, energy) = differentiate(pos.mean(), {"pos": pos})
    return first, second["pos"], total, energy


def by_func_twice(model, pos, edges):
    slope = torch.func.grad(lambda pos: model(pos, edges).sum())
    return (torch.func.grad(lambda pos: slope(pos).sin().sum())(pos),)


WAYS = [
    on_a_copy,
    on_the_argument,
    by_assignment,
    without_a_graph,
    after_an_earlier_use,
    with_stress,
    also_by_edges,
    hessian_times_vector,
    of_the_weights,
    by_func,
    by_func_with_more,
    by_func_twice,
]


def train(function, model, pos, edges):
    model.zero_grad()
    results = function(model, pos, edges)
    sum(y.sin().sum() for y in results).backward()
    needs = [x.requires_grad for x in (pos, *results)]
    return results, needs, pos.grad, [weight.grad for weight in model.parameters()]


@pytest.mark.parametrize("way", WAYS)
def test_a_gradient_in_a_model_is_part_of_one_function(way, calls):
    def scenario(compiler):
        model, function = Energy(), compiler(way)
        return [train(function, model, *make_graph(*n)) for n in [(7, 30), (9, 41)]]

    assert_alike(scenario)
    assert [name for name, _ in calls] == ["forward_forward", "forward_backward"] * 2


def test_under_the_name_of_the_backend():
    assert_alike(lambda wrap: train(wrap(on_a_copy), Energy(), *make_graph()), by_name)


@pytest.mark.parametrize("records", [False, True])
def test_func_grad_of_constants_needs_no_gradient(records):
    def scenario(compiler):
        with torch.set_grad_enabled(records):
            model = Energy().requires_grad_(not records)
            (slope,) = compiler(by_func)(model, *make_graph())
        return slope, slope.requires_grad

    assert_alike(scenario)


def test_a_gradient_has_the_dropout_of_its_energy():
    def drop(x):
        x = x.detach().requires_grad_()
        y = F.dropout(x, 0.5)
        return y, grad(y.sum(), x)[0]

    y, slope = strictly(drop)(torch.ones(100))
    assert y.equal(slope) and 20 < y.count_nonzero() < 80


def test_a_leaf_that_leaves_the_model_gets_its_gradient():
    def model(x, weight):
        leaf = (x * 2).requires_grad_()
        return leaf, grad((leaf * weight).sin().sum(), leaf, create_graph=True)[0]

    def scenario(compiler):
        weight = torch.randn(3, dtype=torch.float64, requires_grad=True)
        leaf, slope = compiler(model)(make_graph()[0], weight)
        slope.square().sum().backward()
        return slope, leaf.grad, weight.grad

    assert_alike(scenario)


def hook(h):
    h.register_hook(lambda g: 3 * g)
    return h


def interrupt(h):
    torch._dynamo.graph_break()
    return h


OBSTACLES = {
    "fallback": lambda h: (h.square() + 1).lgamma(),
    "graph break": interrupt,
    "hook": hook,
    "checkpoint": lambda h: checkpoint(torch.sin, h, use_reentrant=False),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_gradient_across_two_functions(obstacle):
    def way(model, pos, edges):
        pos.requires_grad_()
        energy = model(OBSTACLES[obstacle](pos.sin()) + pos, edges)
        return energy, *grad(energy.sum(), pos, create_graph=True)

    assert_alike(
        lambda wrap: train(wrap(way), Energy(), *make_graph()), sparsegrad.torch.compile
    )


def test_a_result_from_before_the_gradient_gets_all_of_its_own():
    def model(x, pos):
        h = x.sin()
        pos.requires_grad_()
        return h, grad((h * pos).cos().sum(), pos, create_graph=True)[0]

    def scenario(compiler):
        h, slope = compiler(model)(make_graph()[0].requires_grad_(), make_graph()[0])
        return grad(slope.square().sum() + h.sum(), h)

    assert_alike(scenario)


def test_what_the_caller_has_done_to_the_arguments_counts():
    def model(x, y):
        return grad((x * y).sin().sum(), x, create_graph=True)

    def scenario(compiler):
        function = compiler(model)
        x, y, hooked = (make_graph()[0].requires_grad_() for _ in range(3))
        pairs = (x, y), (x, x.cos()), (x, x), (x.cos(), x), (hook(hooked), y), (x, y)
        return [function(*pair) for pair in pairs]

    assert_alike(scenario, sparsegrad.torch.compile)


def test_an_unused_input_gets_none():
    def model(x, y):
        return grad(x.sin().sum(), [x, y], allow_unused=True)

    x, y = (torch.ones(3, requires_grad=True) for _ in range(2))
    assert_close(sparsegrad.torch.compile(model)(x, y), model(x, y))


MISTAKES = {
    "scalar outputs": lambda x: grad(x.sin(), x),
    "not have been used": lambda x: grad(x.sum(), x.cos()),
    "does not require grad": lambda x: grad(x.detach().sum(), x),
    "to return a scalar": lambda x: torch.func.grad(torch.sin)(x),
    "Mismatch in shape": lambda x: grad(x.sin(), x, torch.ones(5)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_gets_pytorchs_message(message):
    with pytest.raises(RuntimeError, match=message):
        sparsegrad.torch.compile(MISTAKES[message])(torch.ones(3, requires_grad=True))


def test_forces_are_exported_as_a_vjp(tmp_path):
    model, (pos, edges) = Energy(), make_graph()
    path = sparsegrad.torch.export(
        lambda pos, edges: on_a_copy(model, pos, edges), (pos, edges), tmp_path
    )
    assert path.read_text().count("sgrad.vjp") == 1


@pytest.mark.parametrize("table", [None, core_aten_decompositions()], ids=["", "core"])
def test_a_graph_that_holds_its_backward_pass(table):
    def find_forces(pos, edges, weight):
        pos = pos.detach().requires_grad_()
        vectors = pos[edges[0]] - pos[edges[1]]
        h = F.silu(vectors @ weight) + F.softplus(vectors.norm(dim=1))[:, None]
        h[:, 1:3] *= 3
        h[:, 0] = (h[:, 3] + 1).abs().sigmoid()
        h[2::3].mul_(2)
        energy = F.layer_norm(h.relu() + F.gelu(h), [4]).softmax(1).tanh().sum()
        return grad(energy, pos, create_graph=True)[0]

    def scenario(compiler):
        inputs = *make_graph(), torch.randn(3, 4, dtype=torch.float64).requires_grad_()
        forces = compiler(make_fx(find_forces, table)(*inputs))(*inputs)
        return forces, grad(forces.sin().sum(), inputs[2])

    assert_alike(scenario)


@pytest.mark.skipif(
    not hasattr(torch.jit, "trace"), reason="PyTorch 2.16 cannot make it"
)
def test_torchscript_is_named():
    model = nn.Sequential(nn.Tanh(), torch.jit.trace(nn.Linear(3, 3), torch.ones(3)))
    with pytest.warns(match="'1' is TorchScript"):
        sparsegrad.torch.compile(model)


# ---------------------------------------------------------------------------------
# Outside a model
# ---------------------------------------------------------------------------------


@pytest.fixture
def calls(monkeypatch):
    """The name of each compiled function that has run, and its number of results."""
    seen, invoke = [], run._invoke

    def note(callee, entry, device, items, count, *rest):
        seen.append((entry.name, count))
        return invoke(callee, entry, device, items, count, *rest)

    monkeypatch.setattr(run, "_invoke", note)
    return seen


def find_forces(model, pos, edges):
    return grad(model(pos, edges).sum(), pos)


def fit_forces(model, pos, edges, weigh=lambda energy: -energy.sum()):
    energy = model(pos, edges)
    (forces,) = grad(weigh(energy), pos, create_graph=True)
    (energy.square().sum() + forces.square().sum()).backward()
    return energy, forces


def fit_unevenly(model, pos, edges):
    return fit_forces(model, pos, edges, lambda energy: energy.square().sum())


def fit_energies(model, pos, edges):
    model(pos, edges).square().sum().backward()


def ask_twice(model, pos, edges):
    energy = model(pos, edges).sum()
    forces = grad(energy, pos, retain_graph=True)
    energy.backward()
    return forces


def find_curvature(model, pos, edges):
    (slope,) = grad(model(pos, edges).sum(), pos, create_graph=True)
    return grad(slope, pos, pos.detach().cos())


def fit_in_a_checkpoint(model, pos, edges):
    return fit_forces(lambda *x: checkpoint(model, *x, use_reentrant=False), pos, edges)


def take_steps(*steps):
    def scenario(compiler):
        model, seen = compiler(Energy()), []
        for k, step in enumerate(steps):
            model.zero_grad()
            pos, edges = make_graph(7 + k, 30 + k)
            seen += step(model, pos.requires_grad_(), edges), pos.grad
            seen += [weight.grad for weight in model.parameters()]
        return seen

    assert_alike(scenario)


def test_forces_alone_are_computed_when_they_alone_are_asked_for(calls):
    take_steps(find_forces, find_forces, find_forces)
    assert calls[2:] == [("forward_forward", 1), ("forward_backward", 1)] * 2


def test_training_on_forces_takes_one_pass_each_way(calls):
    take_steps(fit_forces, fit_forces, fit_forces)
    passes = [("with_gradients_forward", 2), ("with_gradients_backward", 7)]
    assert calls[4:] == passes * 2


def test_a_caller_may_change_its_habits():
    habits = fit_unevenly, fit_energies, ask_twice, find_curvature, fit_in_a_checkpoint
    take_steps(
        *(
            step
            for usual in (fit_forces, find_forces)
            for other in (*habits, find_forces, fit_forces)
            for step in (usual, usual, usual, other)
        )
    )
