"""The models of the suite `forces`, and their inputs.

Each model takes a dict of tensors, and gives energies and forces. The last three need
packages that the project does not install: e3nn, sevenn and mace-torch.
"""

import math
from itertools import pairwise, product
from typing import Any

import torch
from torch import Tensor, nn

Batch = dict[str, Tensor]
CUTOFF = 5.0
ELEMENTS = 10


def add_targets(batch: Batch) -> Batch:
    count = int(batch["batch"].max()) + 1
    atoms = len(batch["batch"])
    return batch | {"energy": torch.randn(count), "forces": torch.randn(atoms, 3)}


def make_molecules(count: int) -> Batch:
    """Clusters of 15 to 30 atoms, a bond length apart."""
    sizes = torch.randint(15, 31, (count,))
    sites = torch.cat([torch.randperm(64)[:size] for size in sizes.tolist()])
    positions = 1.6 * torch.stack([sites // 16, sites // 4 % 4, sites % 4], 1)
    positions += 0.4 * torch.rand(len(sites), 3)
    owners = torch.arange(count).repeat_interleave(sizes)
    near = (torch.cdist(positions, positions) < CUTOFF) & (owners[:, None] == owners)
    return add_targets(
        {
            "elements": torch.randint(ELEMENTS, owners.shape),
            "positions": positions,
            "edge_index": near.fill_diagonal_(False).nonzero().t().flip(0),
            "batch": owners,
        }
    )


def make_silicon() -> Batch:
    """A periodic cell of 64 atoms, shaken enough to change the number of edges."""
    corners = torch.tensor(list(product(range(4), repeat=3)))
    sites = corners[corners.sum(1) % 2 == 0] / 2
    length = 2 * 5.43
    positions = 5.43 * torch.cat([sites, sites + 0.25]) + 0.15 * torch.randn(64, 3)
    offsets = positions - positions[:, None]
    shifts = -(offsets / length).round()
    vectors = offsets + length * shifts
    near = (vectors.norm(dim=2) < CUTOFF).fill_diagonal_(False)
    return add_targets(
        {
            "positions": positions,
            "edge_index": near.nonzero().t().contiguous(),
            "edge_vec": vectors[near],
            "unit_shifts": shifts[near],
            "shifts": length * shifts[near],
            "cell": length * torch.eye(3),
            "cell_volume": torch.tensor([length**3]),
            "atomic_numbers": torch.full([64], 14),
            "node_attrs": torch.eye(3)[torch.full([64], 2)],
            "num_atoms": torch.tensor([64]),
            "ptr": torch.tensor([0, 64]),
            "batch": torch.zeros(64, dtype=torch.long),
        }
    )


def make_mlp(*widths: int, activation: Any = nn.SiLU) -> nn.Sequential:
    layers = [[nn.Linear(*pair), activation()] for pair in pairwise(widths)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


def add_rows(rows: Tensor, indices: Tensor, count: int) -> Tensor:
    return rows.new_zeros(count, *rows.shape[1:]).index_add(0, indices, rows)


def expand_distances(distances: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Gaussians of a column of distances, and an envelope that ends at the cutoff."""
    centres = torch.arange(count, dtype=distances.dtype) * (CUTOFF / (count - 1))
    gaussians = (-0.5 * ((distances - centres) * (count / CUTOFF)) ** 2).exp()
    return gaussians, 0.5 * (distances * (math.pi / CUTOFF)).cos() + 0.5


class Potential(nn.Module):
    def find_atom_energies(
        self, elements: Tensor, vectors: Tensor, source: Tensor, target: Tensor
    ) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        positions = batch["positions"].detach().requires_grad_()
        source, target = batch["edge_index"]
        vectors = positions[source] - positions[target]
        atoms = self.find_atom_energies(batch["elements"], vectors, source, target)
        energy = add_rows(atoms.squeeze(1), batch["batch"], batch["energy"].size(0))
        (slope,) = torch.autograd.grad(
            energy.sum(), positions, create_graph=self.training
        )
        return energy, -slope


class SchNet(Potential):
    def __init__(self, width: int = 128, depth: int = 3) -> None:
        super().__init__()
        self.embed = nn.Embedding(ELEMENTS, width)
        self.filters = nn.ModuleList(
            make_mlp(50, width, width, activation=nn.Softplus) for _ in range(depth)
        )
        self.befores = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.afters = nn.ModuleList(
            make_mlp(width, width, width, activation=nn.Softplus) for _ in range(depth)
        )
        self.read = make_mlp(width, width // 2, 1, activation=nn.Softplus)

    def find_atom_energies(
        self, elements: Tensor, vectors: Tensor, source: Tensor, target: Tensor
    ) -> Tensor:
        basis, envelope = expand_distances(vectors.norm(dim=1, keepdim=True), 50)
        x = self.embed(elements)
        layers = zip(self.filters, self.befores, self.afters, strict=True)
        for weigh, before, after in layers:
            messages = before(x)[source] * (weigh(basis) * envelope)
            x = x + after(add_rows(messages, target, len(x)))
        return self.read(x)


class PaiNNLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weigh = nn.Linear(20, 3 * width)
        self.send = make_mlp(width, width, 3 * width)
        self.mix = nn.Linear(width, 2 * width, bias=False)
        self.update = make_mlp(2 * width, width, 3 * width)

    def forward(self, s: Tensor, v: Tensor, *edges: Tensor) -> tuple[Tensor, Tensor]:
        source, target, basis, envelope, directions = edges
        gates = self.send(s)[source] * (self.weigh(basis) * envelope)
        scalars, along, across = gates.chunk(3, 1)
        messages = along[:, None] * directions[..., None] + across[:, None] * v[source]
        s = s + add_rows(scalars, target, len(s))
        v = v + add_rows(messages, target, len(s))
        first, second = self.mix(v).chunk(2, 2)
        lengths = (second.square().sum(1) + 1e-8).sqrt()
        plain, scale, mixed = self.update(torch.cat([s, lengths], 1)).chunk(3, 1)
        return s + plain + mixed * (first * second).sum(1), v + scale[:, None] * first


class PaiNN(Potential):
    def __init__(self, width: int = 128, depth: int = 3) -> None:
        super().__init__()
        self.embed = nn.Embedding(ELEMENTS, width)
        self.layers = nn.ModuleList(PaiNNLayer(width) for _ in range(depth))
        self.read = make_mlp(width, width // 2, 1)

    def find_atom_energies(
        self, elements: Tensor, vectors: Tensor, source: Tensor, target: Tensor
    ) -> Tensor:
        distances = vectors.norm(dim=1, keepdim=True)
        edges = source, target, *expand_distances(distances, 20), vectors / distances
        s = self.embed(elements)
        v = s.new_zeros(len(s), 3, s.size(1))
        for layer in self.layers:
            s, v = layer(s, v, *edges)
        return self.read(s)


class Equivariant(Potential):
    """Convolutions with e3nn's tensor products, up to l = 2."""

    def __init__(self, width: int = 32) -> None:
        from e3nn import o3

        super().__init__()
        angles = o3.Irreps.spherical_harmonics(2)
        kinds = [
            o3.Irreps([(width, kind) for _, kind in angles[:count]])
            for count in (1, 3, 2)
        ]
        self.width, self.embed = width, nn.Embedding(ELEMENTS, width)
        self.harmonics = o3.SphericalHarmonics(angles, True, "component")
        self.products, self.radials, self.linears = (nn.ModuleList() for _ in range(3))
        for before, after in pairwise(kinds):
            paths = [
                (i, j, kind)
                for (i, x), (j, y) in product(enumerate(before), enumerate(angles))
                for kind in x.ir * y.ir
                if kind in after
            ]
            middle = o3.Irreps([(width, kind) for *_, kind in paths])
            rules = [(i, j, k, "uvu", True) for k, (i, j, _) in enumerate(paths)]
            options = {"shared_weights": False, "internal_weights": False}
            self.products.append(
                o3.TensorProduct(before, angles, middle, rules, **options)
            )
            self.radials.append(make_mlp(8, 64, width * len(paths)))
            self.linears.append(o3.Linear(middle, after))
        self.read = make_mlp(width, 16, 1)

    def find_atom_energies(
        self, elements: Tensor, vectors: Tensor, source: Tensor, target: Tensor
    ) -> Tensor:
        basis, envelope = expand_distances(vectors.norm(dim=1, keepdim=True), 8)
        x, angles, basis = (
            self.embed(elements),
            self.harmonics(vectors),
            basis * envelope,
        )
        layers = zip(self.products, self.radials, self.linears, strict=True)
        for multiply, radial, linear in layers:
            messages = multiply(x[source], angles, radial(basis))
            x = linear(add_rows(messages, target, len(x)) / 4)
        lengths = x[:, self.width :].view(-1, self.width, 3).square().sum(2)
        return self.read(x[:, : self.width] + lengths)


class SevenNet(nn.Module):
    """SevenNet-0, with its published weights."""

    def __init__(self) -> None:
        from sevenn import util

        super().__init__()
        path = util.pretrained_name_to_path("7net-0")
        self.model, _ = util.model_from_checkpoint(path)
        self.model.set_is_batch_data(True)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        vectors = batch["edge_vec"].detach()
        results = self.model(batch | {"edge_vec": vectors})
        return results["inferred_total_energy"], results["inferred_force"]


class Mace(nn.Module):
    """Two layers of 128 channels with l <= 1, for three elements, with random weights."""

    def __init__(self) -> None:
        import numpy as np
        from e3nn import o3
        from mace import modules

        super().__init__()
        self.model = modules.ScaleShiftMACE(
            atomic_inter_scale=1.0,
            atomic_inter_shift=0.0,
            r_max=CUTOFF,
            num_bessel=10,
            num_polynomial_cutoff=5,
            max_ell=3,
            interaction_cls=modules.RealAgnosticResidualInteractionBlock,
            interaction_cls_first=modules.RealAgnosticInteractionBlock,
            num_interactions=2,
            num_elements=3,
            hidden_irreps=o3.Irreps("128x0e + 128x1o"),
            MLP_irreps=o3.Irreps("16x0e"),
            atomic_energies=np.zeros(3),
            avg_num_neighbors=28.0,
            atomic_numbers=[1, 8, 14],
            correlation=3,
            gate=nn.functional.silu,
        )

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        # MACE leaves this to its caller when it is compiled.
        positions = batch["positions"].detach().requires_grad_()
        results = self.model(batch | {"positions": positions}, training=self.training)
        return results["energy"], results["forces"]
