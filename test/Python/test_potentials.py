"""The example of an interatomic potential, and the benchmarks' models in f64."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import sparsegrad.torch
import torch

ROOT = Path(__file__).parents[2]


def run_example(folder, *flags):
    command = [sys.executable, ROOT / "examples/potential/train.py", *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def assert_trained(done, folder, most):
    assert done.returncode == 0, done.stderr
    error, size = re.search(r"force error (\S+) .*, of (\S+)", done.stdout).groups()
    assert float(error) < most * float(size)
    dots = ElementTree.parse(folder / "parity.svg").findall(".//{*}circle")
    assert len(dots) > 100


def test_the_example_learns_its_forces(tmp_path):
    assert_trained(run_example(tmp_path, "--epochs=6"), tmp_path, 0.25)


@pytest.mark.full
def test_the_example_reads_extended_xyz(tmp_path):
    from ase.build import bulk
    from ase.calculators.emt import EMT
    from ase.io import write

    frames = [bulk("Cu").repeat((2, 2, 2 + k % 2)) for k in range(100)]
    for k, atoms in enumerate(frames):
        atoms.rattle(0.1, seed=k)
    write(tmp_path / "bare.xyz", frames)
    for atoms in frames:
        atoms.calc = EMT()
        atoms.get_forces()
    write(tmp_path / "frames.xyz", frames)
    assert_trained(run_example(tmp_path, "--data=frames.xyz"), tmp_path, 0.25)
    for name in "bare.xyz", "missing.xyz":
        assert f"cannot read energies and forces from {name}" in (
            run_example(tmp_path, f"--data={name}").stderr
        )


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "name",
    [
        "PaiNN",
        *(
            pytest.param(x, marks=pytest.mark.full)
            for x in ("SchNet", "Equivariant", "SevenNet")
        ),
    ],
)
def test_a_model_is_one_function_and_agrees_with_eager(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    import potentials

    def step(function, batch):
        energy, forces = function(batch)
        loss = energy.square().sum() + forces.square().sum()
        weights = [x for x in model.parameters() if x.requires_grad]
        return (
            energy,
            forces,
            *torch.autograd.grad(loss, weights, materialize_grads=True),
        )

    torch.compiler.reset()
    torch.manual_seed(0)
    model = (
        getattr(potentials, name)(*([16, 2] if name == "PaiNN" else []))
        .double()
        .train()
    )
    if name == "SevenNet":
        # It makes its one-hot rows in f32.
        model.model.onehot_idx_to_onehot.register_forward_hook(
            lambda _, __, data: data.update(x=data["x"].double())
        )
    compiled = sparsegrad.torch.compile(
        model, fullgraph=True, options={"fallback": False}
    )
    for stance, count in ("default", 3), ("fail_on_recompile", 5):
        batch = (
            potentials.make_silicon()
            if name == "SevenNet"
            else potentials.make_molecules(count)
        )
        batch = {
            k: x.double() if x.is_floating_point() else x for k, x in batch.items()
        }
        with torch.compiler.set_stance(stance):
            found = step(compiled, batch)
        for ours, theirs in zip(found, step(model, batch), strict=True):
            assert (ours - theirs).norm() <= 1e-10 * theirs.norm()
