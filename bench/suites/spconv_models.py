"""Whole networks, written once, on sparsegrad.spconv and on spconv. They run eagerly, and
each step has a new cloud."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import torch
from harness import PROGRAMS, ROOT, Array, Bench, BenchError, check
from peers.convolution import on_one_thread, with_gather_gemm
from tables import OURS, Figure, Table

MODELS = {
    "SECOND": (PROGRAMS / "second.py", "Backbone"),
    "U-Net": (ROOT / "examples/unet/residual_unet.py", "UNet"),
}
CHANNELS, POSES = 4, 4
# The detector's usual grid on a street scan, in metres.
DETECTOR_VOXEL, DETECTOR_RANGE = [0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1]


def create(name: str, library: str = "sparsegrad.spconv") -> Any:
    path, model = MODELS[name]
    names: dict[str, Any] = {}
    exec(path.read_text().replace("sparsegrad.spconv", library), names)
    torch.manual_seed(0)
    return names[model](CHANNELS)


def voxelize(
    points: Array, voxel: Any, bounds: Any, extra_planes: int = 0
) -> list[Any]:
    """A model's arguments. The sites come unsorted, in the order of their points."""
    from sparsegrad.spconv.utils import PointToVoxel

    grid = PointToVoxel(voxel, bounds, 3, len(points), 1)
    _, cells, _ = grid(torch.tensor(points, dtype=torch.float32))
    depth, *others = grid.grid_size
    sites = torch.nn.functional.pad(cells, (1, 0))
    return [
        torch.randn(len(sites), CHANNELS),
        sites,
        [depth + extra_planes, *others],
        1,
    ]


def turn(points: Array) -> Iterator[Array]:
    """The cloud at several angles about the vertical."""
    for angle in 0.1 * np.arange(POSES):
        c, s = np.cos(angle), np.sin(angle)
        yield points[:, :3] @ np.array([[c, s, 0], [-s, c, 0], [0, 0, 1]])


def voxelize_whole(points: Array) -> list[Any]:
    points = points - points.min(0)
    return voxelize(points, [1] * 3, [0] * 3 + list(points.max(0) // 32 * 32 + 32))


def list_cases(bench: Bench) -> Iterator[tuple[str, str, list[list[Any]]]]:
    for path in bench.files("clouds/kitti*.npy"):
        grid = DETECTOR_VOXEL, DETECTOR_RANGE, 1
        yield "SECOND", path.stem, [voxelize(p, *grid) for p in turn(np.load(path))]
    for cloud, points in inputs.clouds(bench).items():
        yield "U-Net", cloud, list(map(voxelize_whole, turn(points)))


def infer(model: Any, arguments: list[Any]) -> list[Any]:
    with torch.no_grad():
        return [model.eval()(*arguments)]


def train(model: Any, arguments: list[Any]) -> list[Any]:
    y = model.train()(*arguments)
    # Unlike a loss, this adds no dense work to either side.
    cotangent = y.new_tensor([1.0, -0.5, 0.25]).repeat(y.shape[-1])[: y.shape[-1]]
    gradients = torch.autograd.grad(y, list(model.parameters()), cotangent.expand_as(y))
    return [y.detach(), torch.cat([gradient.flatten() for gradient in gradients])]


def compare(
    bench: Bench,
    table: Table,
    case: str,
    name: str,
    step: Callable[[Any, list[Any]], list[Any]],
    clouds: list[list[Any]],
) -> None:
    steps: dict[str, Callable[[list[Any]], list[Any]]] = {
        OURS: partial(step, create(name)),
        "spconv": partial(step, create(name, "spconv.pytorch")),
        "gather-GEMM": with_gather_gemm(partial(step, create(name, "spconv.pytorch"))),
    }
    ours = steps[OURS](clouds[0])
    for peer in list(steps)[1:]:
        theirs = on_one_thread(partial(steps[peer], clouds[0]))
        check(f"{case} on {peer}", ours[0], theirs[0], 1e-3)
        # Rounding flips a few of the millions of ReLUs, and each moves a few
        # elements of the gradient by percents. So that is judged by its norm.
        for found, expected in zip(ours[1:], theirs[1:], strict=True):
            if not (found - expected).norm() <= 1e-2 * expected.norm():
                raise BenchError(f"{case}: the gradient differs from {peer}'s")

    def on_new_clouds(function: Callable[[list[Any]], Any]) -> Callable[[], float]:
        def time_round() -> float:
            start = time.perf_counter()
            for features, sites, *grid in clouds:
                function([features, sites.clone(), *grid])
            return 1000 * (time.perf_counter() - start) / len(clouds)

        return time_round

    sides = {side: on_new_clouds(function) for side, function in steps.items()}
    table.rows[case] = bench.make_row(bench.alternate(sides))
    table.rows[case]["voxels"] = Figure(len(clouds[0][1]))


def time_first_pass(name: str, path: str) -> float:
    """The ms by which a first forward pass is slower than a second."""
    model, arguments, times = create(name), torch.load(path), []
    for _ in range(2):
        start = time.perf_counter()
        infer(model, arguments)
        times.append(time.perf_counter() - start)
    return 1000 * (times[0] - times[1])


def measure_compiler(bench: Bench, table: Table, name: str, arguments: Any) -> None:
    torch.save(arguments, path := bench.scratch / "arguments.pt")
    script = (
        "import sys; from suites.spconv_models import time_first_pass; "
        "print(time_first_pass(*sys.argv[1:]))"
    )
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "SPARSEGRAD_CACHE_DIR": str(bench.scratch / name),
    }
    command: list[str | Path] = [sys.executable, "-c", script, name, path]
    table.rows[name] = {
        column: Figure(float(subprocess.check_output(command, env=environment)))
        for column in ("compiling", "from the cache")
    }


def run(bench: Bench) -> None:
    if bench.against or bench.as_it_comes:
        return
    sys.path.insert(0, str(bench.build / "python"))
    os.environ["SPARSEGRAD_CACHE_DIR"] = str(bench.scratch / "cache")
    tables = {
        infer: bench.add_table("spconv-forward", "A forward pass on a new cloud"),
        train: bench.add_table("spconv-training", "A training step on a new cloud"),
    }
    first = bench.add_table("spconv-compile", "What a first forward pass takes longer")
    for name, cloud, clouds in list_cases(bench):
        for step, table in tables.items():
            if bench.wants(table, case := f"{name} {cloud}"):
                compare(bench, table, case, name, step, clouds)
        if name not in first.rows and bench.wants(first, name):
            measure_compiler(bench, first, name, clouds[0])
