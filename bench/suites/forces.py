"""Interatomic potentials: forces, and training steps on forces.

A case is left out if its model's package is not installed.
"""

import copy
import gc
import os
import statistics
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from itertools import cycle
from typing import Any, NamedTuple

import potentials
import torch
from harness import Bench, Side
from potentials import Batch, make_molecules, make_silicon
from tables import OURS, Figure, Table, divide

from suites.pyg import measure_peak, verify

Step = Callable[[], list[torch.Tensor]]
NUM_BATCHES = 4


class Case(NamedTuple):
    make_model: Callable[[], Any]
    make_batch: Callable[[], Batch]
    package: str = "torch"


SMALL = {
    "SchNet": Case(potentials.SchNet, lambda: make_molecules(32)),
    "PaiNN": Case(potentials.PaiNN, lambda: make_molecules(32)),
    "an e3nn network": Case(potentials.Equivariant, lambda: make_molecules(8), "e3nn"),
}
LARGE = {
    "SevenNet-0": Case(potentials.SevenNet, make_silicon, "sevenn"),
    "MACE": Case(potentials.Mace, make_silicon, "mace"),
}


def make_step(model: Any, batches: list[Batch]) -> Step:
    """A step takes the next batch, and gives its forces and any gradients."""
    stream = cycle(batches)
    if not model.training:
        return lambda: [model(next(stream))[1]]
    weights = list(model.parameters())
    optimizer = torch.optim.Adam(weights, 1e-5, fused=True)

    def step() -> list[torch.Tensor]:
        batch = next(stream)
        optimizer.zero_grad()
        energy, forces = model(batch)
        loss = (energy - batch["energy"]).square().mean()
        (loss + 10 * (forces - batch["forces"]).square().mean()).backward()
        optimizer.step()
        return [*(x.grad for x in weights if x.grad is not None), forces.detach()]

    return step


def make_symmetrix_step(bench: Bench, model: Any, batches: list[Batch]) -> Step:
    """It is an ASE calculator, so its time includes the search for neighbours."""
    from ase import Atoms
    from symmetrix import Symmetrix

    torch.save(model.model, path := bench.scratch / "mace.model")
    calculator = Symmetrix(path, species=[14], execution_profile="speed")
    stream = cycle(
        Atoms(x["atomic_numbers"], x["positions"], cell=x["cell"].numpy(), pbc=True)
        for x in batches
    )
    return lambda: [torch.tensor(calculator.get_forces(next(stream))).float()]


def compare(bench: Bench, table: Table, name: str, case: Case, trains: bool) -> None:
    import sparsegrad.torch

    torch.compiler.reset()
    torch.manual_seed(0)
    devices = sparsegrad.torch._parts._DEVICES
    devices.clear()

    def measure(step: Step) -> tuple[float, list[torch.Tensor]]:
        start = time.perf_counter()
        results = step()
        return time.perf_counter() - start, results

    def make_side(step: Step) -> Side:
        return lambda: 1000 * statistics.mean(measure(step)[0] for _ in batches)

    model = case.make_model().train(trains)
    if not trains:
        model.requires_grad_(False)
    batches = [case.make_batch() for _ in range(NUM_BATCHES)]
    steps = {
        OURS: make_step(sparsegrad.torch.compile(copy.deepcopy(model)), batches),
        "eager": make_step(model, batches),
    }
    if isinstance(model, potentials.Mace) and not trains and find_spec("symmetrix"):
        steps["Symmetrix-XL"] = make_symmetrix_step(bench, model, batches)
    firsts = {side: measure(step) for side, step in steps.items()}
    for _, results in firsts.values():
        verify(firsts["eager"][1], results, 1e-3)

    # Tracing leaves garbage, which a timed step would otherwise collect.
    gc.collect()
    times = bench.alternate({side: make_side(step) for side, step in steps.items()})
    row = table.rows[name] = bench.make_row({x: times.pop(x) for x in (OURS, "eager")})
    for side, rounds in times.items():
        row[side] = Figure(statistics.median(rounds), rounds)
        row[f"vs {side}"] = divide(row[side], row[OURS])
    our_bytes = measure_peak(steps[OURS]) + devices[False].open().peak_bytes
    row["vs eager, memory"] = Figure(measure_peak(steps["eager"]) / our_bytes)
    row["first step, s"] = Figure(firsts[OURS][0])


def run(bench: Bench) -> None:
    if bench.against or bench.as_it_comes:
        return
    sys.path.insert(0, str(bench.build / "python"))
    os.environ["SPARSEGRAD_CACHE_DIR"] = str(bench.scratch / "cache")
    for key, title, cases, trains in (
        ("forces-small", "Training small potentials on forces", SMALL, True),
        ("forces-training", "Training large potentials on forces", LARGE, True),
        ("forces", "Forces of large potentials", LARGE, False),
    ):
        table = bench.add_table(key, title)
        for name, case in cases.items():
            if bench.wants(table, name) and find_spec(case.package):
                compare(bench, table, name, case, trains)
