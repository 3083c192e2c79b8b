"""How often a training step launches and waits, how wide a reduction runs, and what
generated kernels spend on an edge."""

import csv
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
    assert max(threads for threads in launches if threads < x.size) >= 1 << 16


@pytest.mark.parametrize(
    ("shape", "dim", "least", "count"),
    [
        ((70_000, 64), 0, 1 << 15, 2),
        ((1_500_000, 3), 0, 1 << 15, 2),
        ((3, 1_500_000), 1, 1 << 17, 2),
        ((500, 7), 1, 500, 1),
        ((2000, 40), 0, 10 * 32, 1),
        ((300, 100), 1, 300 * 8, 1),
    ],
)
def test_sums_take_two_launches_at_most(shape, dim, least, count, tmp_path):
    x = draw(*shape)
    body = f"sgrad.sum %0 {{dims = array<i64: {dim}>}}"
    sums, launches = run_reduction(body, "tensor<?xf32>", [x], tmp_path)
    np.testing.assert_allclose(sums, x.sum(dim, np.float64), rtol=2e-7)
    assert len(launches) == count and launches[0] >= least


def count_kernels(text, shape, folder):
    """The counters of each launch of `text`, a function's body from %x to %y."""
    program, counts = folder / "program.mlir", folder / "counts.csv"
    program.write_text(f"""
        !t = tensor<{shape}>
        !column = tensor<{shape.split("x")[0]}x1x{shape.split("x")[-1]}>
        func.func @main(%x: !t) -> !t {{
          {text}
          return %y : !t
        }}""")
    np.save(folder / "x.npy", draw(512, 64))
    command = [TOOL, program, "--device=cuda", f"--input={folder / 'x.npy'}"]
    variables = {**os.environ, "SGRAD_SIMT_COUNTS": counts}
    subprocess.run([*command, f"--output-dir={folder}"], env=variables, check=True)
    return list(csv.DictReader(counts.read_text().splitlines()))


@pytest.mark.parametrize("shape", ["512x64xf32", "?x?xf32", "?x64xbf16", "?x?xf16"])
def test_an_elementwise_op_moves_16_bytes_a_thread(shape, tmp_path):
    (kernel,) = count_kernels("%y = sgrad.add %x, %x : (!t, !t) -> !t", shape, tmp_path)
    assert int(kernel["load_bytes"]) == 512 * int(kernel["loads"]) > 0
    assert int(kernel["store_bytes"]) == 512 * int(kernel["stores"]) > 0


ON_ROWS = {
    "softmax": "%y = sgrad.softmax %x : (!t) -> !t",
    "log_softmax": "%y = sgrad.log_softmax %x : (!t) -> !t",
    "layer norm": """
        %mean = sgrad.mean %x {dims = array<i64: 1>, keep_dims = true} : (!t) -> !column
        %d = sgrad.sub %x, %mean : (!t, !column) -> !t
        %s = sgrad.square %d : (!t) -> !t
        %v = sgrad.mean %s {dims = array<i64: 1>, keep_dims = true} : (!t) -> !column
        %scale = sgrad.rsqrt %v : (!column) -> !column
        %y = sgrad.mul %d, %scale : (!t, !column) -> !t""",
}


@pytest.mark.parametrize("shape", ["512x64xf32", "?x?xf32", "?x64xbf16"])
@pytest.mark.parametrize("op", ON_ROWS)
def test_an_op_on_rows_is_one_launch(op, shape, tmp_path):
    assert len(count_kernels(ON_ROWS[op], shape, tmp_path)) == 1


NODES, EDGES = 1000, 40_000
HEADS = (NODES, 4, 16)
# The shapes of the floats that a function of edges.mlir takes. It gives the first.
LAYERS = {
    "gcn": [(NODES, 64)],
    "gatv2": [HEADS, HEADS, (4, 16)],
    "transformer": [HEADS, HEADS, HEADS, (EDGES, 4, 16)],
}


def draw_skewed_edges():
    """Sources and targets, whose degrees follow the benchmark's power law."""
    random = np.random.default_rng(0)
    names = random.permutation(NODES)
    return names[(random.random((2, EDGES)) ** 3 * NODES).astype(int)]


def count_layer(layer, folder):
    """The sums of the counters over the generated kernels of a forward and a backward
    pass, which must give the CPU's results."""
    random = np.random.default_rng(0)
    floats = [random.standard_normal(shape, np.float32) for shape in LAYERS[layer]]
    command = [TOOL, ROOT / "bench/programs/edges.mlir", f"--entry={layer}"]
    for i, array in enumerate([*draw_skewed_edges(), *floats]):
        np.save(folder / f"{i}.npy", array)
        command.append(f"--input={folder / f'{i}.npy'}")
    wrt = ",".join(str(2 + i) for i in range(len(floats)))
    command += [f"--wrt={wrt}", f"--cotangent={folder / '2.npy'}"]
    variables = {**os.environ, "SGRAD_SIMT_COUNTS": folder / "counts.csv"}
    for device in ("cpu", "cuda"):
        flags = [f"--device={device}", f"--output-dir={folder / device}"]
        subprocess.run([*command, *flags], env=variables, check=True)
    for path in (folder / "cpu").iterdir():
        expected, found = np.load(path), np.load(folder / "cuda" / path.name)
        assert np.abs(found - expected).max() < 2e-5 * np.abs(expected).max()

    totals = Counter()
    for row in csv.DictReader((folder / "counts.csv").read_text().splitlines()):
        del row["kernel"]
        totals.update({name: int(count) for name, count in row.items()})
    return totals


@pytest.mark.parametrize(
    ("layer", "instructions", "load_bytes", "wide_share"),
    [("gcn", 37, 115, 0.9), ("gatv2", 162, 146, 0.75), ("transformer", 182, 180, 0.85)],
)
def test_the_cost_of_an_edge(layer, instructions, load_bytes, wide_share, tmp_path):
    """`load_bytes` is the mean of a warp's loads, those of indices included.
    `wide_share` of all loaded bytes come in loads of 256 bytes or more."""
    totals = count_layer(layer, tmp_path)
    found = (
        totals["instructions"] / EDGES,
        totals["load_bytes"] / totals["loads"],
        totals["wide_load_bytes"] / totals["load_bytes"],
    )
    print(f"{layer}: {found[0]:.1f} an edge, {found[1]:.1f} bytes, {found[2]:.0%} wide")
    assert 0 < found[0] <= instructions
    assert found[1] >= load_bytes and found[2] >= wide_share
