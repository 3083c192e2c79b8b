"""Trains a small interatomic potential on energies and forces, and draws a parity plot.

By default the data are shaken crystals of two elements, with Morse forces. `--data`
reads structures with energies and forces from extended XYZ, which needs ASE.
"""

import argparse
import math
import sys
from itertools import product
from pathlib import Path
from typing import NamedTuple

import sparsegrad.torch
import torch
from torch import Tensor, nn

CUTOFF, BASIS, WIDTH, BATCH = 4.5, 16, 32, 8


class Structure(NamedTuple):
    numbers: Tensor
    positions: Tensor
    # An edge (i, j) has the vector positions[j] + shift - positions[i].
    edges: Tensor
    shifts: Tensor
    energy: Tensor
    forces: Tensor


class Batch(NamedTuple):
    atoms: Structure
    # The structure that each atom belongs to, and the size of each.
    owners: Tensor
    sizes: Tensor


def add_rows(rows: Tensor, indices: Tensor, count: int) -> Tensor:
    return rows.new_zeros(count, *rows.shape[1:]).index_add(0, indices, rows)


def make_mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, outputs))


def fade(distances: Tensor) -> Tensor:
    return 0.5 * (distances * (math.pi / CUTOFF)).cos() + 0.5


class Layer(nn.Module):
    """Each atom sums numbers and vectors from its neighbours. The vectors' lengths
    tell it about the angles between those."""

    def __init__(self) -> None:
        super().__init__()
        self.weigh, self.update = make_mlp(BASIS, WIDTH), make_mlp(2 * WIDTH, WIDTH)

    def forward(self, x: Tensor, edges: Tensor, vectors: Tensor) -> Tensor:
        distances = vectors.norm(dim=1, keepdim=True)
        centres = torch.arange(BASIS) * (CUTOFF / BASIS)
        basis = (-(((distances - centres) * (BASIS / CUTOFF)) ** 2) / 2).exp()
        messages = x[edges[1]] * self.weigh(basis) * fade(distances)
        arrows = (vectors / distances)[:, :, None] * messages[:, None]
        sums, pulls = (add_rows(rows, edges[0], len(x)) for rows in (messages, arrows))
        return x + self.update(torch.cat([sums, pulls.square().sum(1)], 1))


class Potential(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.read = nn.Embedding(119, WIDTH), make_mlp(WIDTH, 1)
        self.layers = nn.ModuleList([Layer(), Layer()])

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The energy of each structure, and the force on each atom."""
        edges, positions = batch.atoms.edges, batch.atoms.positions.detach()
        positions.requires_grad_()
        vectors = positions[edges[1]] + batch.atoms.shifts - positions[edges[0]]
        x = self.embed(batch.atoms.numbers)
        for layer in self.layers:
            x = layer(x, edges, vectors)
        energy = add_rows(self.read(x)[:, 0], batch.owners, len(batch.sizes))
        (slope,) = torch.autograd.grad(energy.sum(), positions, create_graph=True)
        return energy, -slope


def make_crystal() -> Structure:
    corners = torch.tensor(list(product(range(4), repeat=3)))
    length = 7.4 + 0.4 * torch.rand(())
    positions = corners[corners.sum(1) % 2 == 0] * length / 4 + 0.1 * torch.randn(32, 3)
    is_gold = torch.rand(32) < 0.5
    images = length * torch.tensor(list(product([-1, 0, 1], repeat=3)))
    spans = (positions[:, None] + images - positions[:, None, None]).norm(dim=3)
    i, j, image = ((spans > 0.01) & (spans < CUTOFF)).nonzero().T

    moved = positions.clone().requires_grad_()
    distances = (moved[j] + images[image] - moved[i]).norm(dim=1)
    decay = (-1.4 * (distances - 2.6 - 0.15 * is_gold[i] - 0.15 * is_gold[j])).exp()
    energy = (0.2 * decay * (decay - 2) * fade(distances)).sum()
    forces = -torch.autograd.grad(energy, moved)[0]
    numbers, edges = torch.where(is_gold, 79, 29), torch.stack([i, j])
    return Structure(
        numbers, positions, edges, images[image], energy.detach()[None], forces
    )


def read_structures(path: Path) -> list[Structure]:
    from ase.io import read
    from ase.neighborlist import neighbor_list

    structures = []
    for atoms in read(path, ":", format="extxyz"):
        i, j, images = neighbor_list("ijS", atoms, CUTOFF)
        structures.append(
            Structure(
                torch.tensor(atoms.numbers),
                torch.tensor(atoms.positions).float(),
                torch.stack([torch.tensor(i), torch.tensor(j)]),
                torch.tensor(images @ atoms.cell).float(),
                torch.tensor([atoms.get_potential_energy()], dtype=torch.float64),
                torch.tensor(atoms.get_forces(apply_constraint=False)).float(),
            )
        )
    return structures


def subtract_elements(structures: list[Structure]) -> list[Structure]:
    """Takes away what the numbers of each element explain, which f32 could not hold."""
    counts = torch.stack(
        [s.numbers.bincount(minlength=119) for s in structures]
    ).double()
    energies = torch.cat([s.energy for s in structures]).double()
    rests = energies - counts @ (counts.pinverse() @ energies)
    pairs = zip(structures, rests.float(), strict=True)
    return [structure._replace(energy=rest[None]) for structure, rest in pairs]


def join(structures: list[Structure]) -> Batch:
    sizes = torch.tensor([len(s.numbers) for s in structures])
    starts = sizes.cumsum(0) - sizes
    moved = [
        s._replace(edges=(s.edges + n).T)
        for s, n in zip(structures, starts, strict=True)
    ]
    atoms = Structure(*map(torch.cat, zip(*moved, strict=True)))
    owners = torch.arange(len(sizes)).repeat_interleave(sizes)
    return Batch(atoms._replace(edges=atoms.edges.T.contiguous()), owners, sizes)


def show_progress(epoch: int, epochs: int, loss: float) -> None:
    bar = "#" * (30 * epoch // epochs)
    end = "\r" if sys.stdout.isatty() and epoch < epochs else "\n"
    print(f"[{bar:30}] epoch {epoch}/{epochs}: loss {loss:.5f}", end=end, flush=True)


def draw_panel(title: str, left: int, true: Tensor, found: Tensor) -> str:
    """In SVG. A model without error has all its dots on the diagonal."""
    pairs = torch.stack([true.flatten(), found.flatten()], 1)
    low, high = float(pairs.min()), float(pairs.max())
    dots = 300 * (pairs[torch.randperm(len(pairs))[:2000]] - low) / (high - low or 1)
    return f"""<g transform="translate({left} 40)">
<text x="150" y="-12">{title}</text><text x="150" y="335">reference</text>
<text transform="rotate(-90)" x="-150" y="-12">predicted</text>
<text y="318">{low:.3g}</text><text x="300" y="318">{high:.3g}</text>
<path d="M0 300V0H300V300H0L300 0" fill="none" stroke="gray"/>
<g fill="steelblue" fill-opacity="0.5">
{"".join(f'<circle cx="{x:.1f}" cy="{300 - y:.1f}" r="2"/>' for x, y in dots.tolist())}
</g></g>"""


def evaluate(model: nn.Module, structures: list[Structure], plot: Path) -> None:
    parts = []
    for start in range(0, len(structures), BATCH):
        batch = join(structures[start : start + BATCH])
        energy, forces = (y.detach() for y in model(batch))
        per_atom = batch.atoms.energy / batch.sizes, energy / batch.sizes
        parts.append((*per_atom, batch.atoms.forces, forces))
    columns = list(map(torch.cat, zip(*parts, strict=True)))
    panels = []
    for k, (name, unit) in enumerate([("energy", "eV/atom"), ("force", "eV/Å")]):
        true, found = columns[2 * k : 2 * k + 2]
        error, size = (found - true).abs().mean(), true.abs().mean()
        print(f"{name} error {error:.4f} {unit}, of {size:.4f}")
        panels.append(draw_panel(f"{name} ({unit})", 40 + 370 * k, true, found))
    plot.write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 750 390" '
        'font-family="sans-serif" font-size="13" text-anchor="middle">'
        f'<rect width="750" height="390" fill="white"/>{"".join(panels)}</svg>\n',
        encoding="utf-8",
    )
    print(f"the parity plot of the test structures is in {plot}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a file in extended XYZ")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--plot", type=Path, default=Path("parity.svg"))
    options = parser.parse_args()
    if options.epochs < 1 or not options.plot.parent.is_dir():
        parser.error("--epochs must be positive, and the folder of --plot must exist")
    torch.manual_seed(0)
    try:
        data = read_structures(options.data) if options.data else None
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        parser.error(f"cannot read energies and forces from {options.data}: {error}")
    if data is not None and len(data) < 2:
        parser.error(f"{options.data} must hold at least two structures")
    data = subtract_elements(data or [make_crystal() for _ in range(160)])
    data = [data[k] for k in torch.randperm(len(data))]
    held_out = max(len(data) // 10, 1)
    test, train = data[:held_out], data[held_out:]

    model = sparsegrad.torch.compile(Potential())
    steps = math.ceil(len(train) / BATCH)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.01, options.epochs * steps
    )
    for epoch in range(1, options.epochs + 1):
        total = 0.0
        for chosen in torch.randperm(len(train)).tensor_split(steps):
            batch = join([train[k] for k in chosen])
            energy, forces = model(batch)
            loss = ((energy - batch.atoms.energy) / batch.sizes).square().mean()
            loss = loss + (forces - batch.atoms.forces).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        show_progress(epoch, options.epochs, total / steps)
    evaluate(model, test, options.plot)


if __name__ == "__main__":
    main()
