"""How often a training step launches and waits, and how wide a reduction runs."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOL = Path(os.environ["SGRAD_BIN"]) / "sgrad-run-simt"


def trace(command, folder):
    """Each launch with its threads, and each wait."""
    path = folder / "trace"
    subprocess.run(command, env={**os.environ, "SGRAD_SIMT_TRACE": path}, check=True)
    lines = map(str.split, path.read_text().splitlines())
    return [(event, int(threads)) for event, threads in lines]


def count_per_step(example, flag, folder, *flags):
    """The difference between runs of three steps and of two."""
    command = [sys.executable, ROOT / "examples" / example / "train.py", *flags]
    command += [f"--tool={TOOL}", "--device=cuda"]
    two, three = (
        Counter(event for event, _ in trace([*command, f"{flag}={steps}"], folder))
        for steps in (2, 3)
    )
    return three - two


def test_a_gcn_step(tmp_path):
    counts = count_per_step("gcn", "--epochs", tmp_path)
    assert 0 < counts["launch"] <= 34 and counts["wait"] == 0


def test_a_unet_step_on_a_new_cloud(tmp_path):
    flags = ["--voxel=6", f"--picture={tmp_path / 'labels.png'}"]
    counts = count_per_step("unet", "--steps", tmp_path, *flags)
    assert 0 < counts["launch"] <= 235 and counts["wait"] <= 5


def run_reduction(body, result, operands, folder):
    parameters, flags = [], []
    for i, array in enumerate(operands):
        np.save(folder / f"{i}.npy", array)
        parameters.append(f"%{i}: tensor<{'?x' * array.ndim}f32>")
        flags.append(f"--input={folder / f'{i}.npy'}")
    types = ", ".join(parameter.split(": ")[1] for parameter in parameters)
    program = folder / "reduce.mlir"
    program.write_text(f"""
        func.func @main({", ".join(parameters)}) -> {result} {{
          %y = {body} : ({types}) -> {result}
          return %y : {result}
        }}""")
    command = [TOOL, program, "--device=cuda", f"--output-dir={folder}", *flags]
    launches = [threads for event, threads in trace(command, folder) if threads]
    return np.load(folder / "result0.npy"), launches


def draw(*shape):
    return np.random.default_rng(0).uniform(0.1, 0.9, shape).astype(np.float32)


def test_a_large_weighted_loss_fills_the_gpu(tmp_path):
    """The broadcast weight keeps the two loops apart, and the inner one is short."""
    x, weight = draw(270_000, 16), draw(16)
    body = "sgrad.binary_cross_entropy %0, %1, %2"
    loss, launches = run_reduction(body, "tensor<f32>", [x, x, weight], tmp_path)
    exact = x.astype(np.float64)
    expected = -(weight * (exact * np.log(exact) + (1 - exact) * np.log1p(-exact)))
    np.testing.assert_allclose(loss, expected.mean(), rtol=1e-6)
    # Those of the range checks have a thread for each element.
    assert max(threads for threads in launches if threads < x.size) >= 1 << 18


@pytest.mark.parametrize(
    ("shape", "dim", "least", "count"),
    [
        ((70_000, 64), 0, 1 << 18, 2),
        ((1_500_000, 3), 0, 1 << 18, 2),
        ((3, 1_500_000), 1, 1 << 18, 2),
        ((500, 7), 1, 500, 1),
        ((2000, 40), 0, 40 * 32, 1),
        ((300, 100), 1, 300 * 8, 1),
    ],
)
def test_sums_take_two_launches_at_most(shape, dim, least, count, tmp_path):
    x = draw(*shape)
    body = f"sgrad.sum %0 {{dims = array<i64: {dim}>}}"
    sums, launches = run_reduction(body, "tensor<?xf32>", [x], tmp_path)
    np.testing.assert_allclose(sums, x.sum(dim, np.float64), rtol=2e-7)
    assert len(launches) == count and launches[0] >= least
