"""Training on forces under the harness, against eager mode in f64."""

import pytest
import sparsegrad.torch
import torch
from on_harness import counting, torch_on_harness
from torch.testing import assert_close


class Potential(torch.nn.Module):
    """Each edge crosses its source's vectors with its own direction."""

    def __init__(self):
        super().__init__()
        axes, linear = torch.eye(3), torch.nn.Linear
        self.register_buffer("signs", torch.linalg.cross(axes[:, None], axes[None]))
        self.embed = torch.nn.Embedding(3, 24)
        self.radial = torch.nn.Sequential(linear(1, 16), torch.nn.SiLU(), linear(16, 8))

    def forward(self, elements, pos, edges):
        vectors = pos[edges[0]] - pos[edges[1]]
        weights = self.radial(vectors.square().sum(1, keepdim=True))
        sources = self.embed(elements)[edges[0]].view(-1, 8, 3)
        messages = torch.einsum(
            "eui,ej,ijk,eu->euk", sources, vectors, self.signs, weights
        )
        atoms = pos.new_zeros(len(pos), 24).index_add(0, edges[1], messages.flatten(1))
        return atoms.asinh().sum(1)


def find_forces(model, elements, pos, edges):
    pos = pos.detach().requires_grad_()
    energy = model(elements, pos, edges)
    return energy, -torch.autograd.grad(energy.sum(), pos, create_graph=True)[0]


@pytest.mark.parametrize("is_inside", [True, False])
def test_energies_forces_and_gradients(is_inside):
    def step(function, model, *inputs):
        energy, forces = function(model, *inputs)
        loss = energy.square().sum() + forces.square().sum()
        return energy, forces, torch.autograd.grad(loss, list(model.parameters()))

    torch.manual_seed(0)
    model = Potential().double()
    compiled = sparsegrad.torch.compile(
        find_forces if is_inside else model, fullgraph=True
    )
    ours = (compiled, model) if is_inside else (find_forces, compiled)
    with torch_on_harness():
        for atoms, count in (9, 40), (13, 2100), (5, 7):
            pos = torch.randn(atoms, 3, dtype=torch.float64)
            inputs = torch.randint(3, (atoms,)), pos, torch.randint(atoms, (2, count))
            with counting() as counts:
                found = step(*ours, *inputs)
            assert counts.launches
            assert_close(
                found, step(find_forces, model, *inputs), rtol=1e-10, atol=1e-10
            )
