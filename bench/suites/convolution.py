"""Submanifold 3x3x3 convolution and its rulebook, beside spconv, PaddlePaddle
and gather-GEMM-scatter in PyTorch."""

from functools import partial
from typing import Any

import inputs
import numpy as np
import torch
from harness import (
    PROGRAMS,
    ROOT,
    Array,
    Bench,
    Run,
    Table,
    Voxels,
    check,
    random_array,
    run_command,
)
from peers.convolution import CONVOLUTIONS, Rulebook, on_one_thread, to_spconv

CHANNELS = (16, 64, 128)
# With twice as many, PaddlePaddle does not finish within a minute.
MAX_PADDLE_SITES = 30_000
PROGRAM = PROGRAMS / "convolution.mlir"


def make_operands(sites: Array, channels: int) -> tuple[Array, Array, Array]:
    """The features, the kernel and the cotangent."""
    return (
        random_array(sites.shape[1], channels),
        random_array(3, 3, 3, channels, channels),
        random_array(sites.shape[1], channels, seed=1),
    )


def run_paddle(bench: Bench, sites: Array, channels: int, ours: Run) -> float:
    x, kernel, cotangent = make_operands(sites, channels)
    path = bench.scratch / "paddle.npz"
    shape = (*inputs.grid_of(sites), channels)
    np.savez(path, sites=sites, shape=shape, x=x, kernel=kernel, cotangent=cotangent)
    run_command([bench.paddle, ROOT / "bench/peers/paddle_convolution.py", path])
    found = np.load(path)
    check("Paddle", ours.outputs["result0"], found["y"])
    return float(found["ms"])


def time_layer(bench: Bench, sites: Array, channels: int) -> dict[str, float]:
    grid = inputs.grid_of(sites)
    x, kernel, cotangent = make_operands(sites, channels)
    rulebook = Rulebook(to_spconv(sites), list(grid[1:]), submanifold=True)
    pairs = len(x) + sum(len(rows) for _, rows, _ in rulebook.taps)
    megaflops = 3 * 2 * pairs * channels**2 / 1e6
    ours = bench.run(
        PROGRAM,
        [Voxels(sites, x, (*grid, channels)), kernel],
        entry="convolve",
        wrt=(0, 1),
        cotangents=[cotangent],
        expected_ms=megaflops / 100,
    )
    operands = [torch.tensor(array, requires_grad=True) for array in (x, kernel)]
    incoming = torch.tensor(cotangent)

    def train(convolve: Any) -> list[Any]:
        y = convolve(*operands, rulebook)
        return [y.detach(), *torch.autograd.grad(y, operands, incoming)]

    peers = {}
    for peer, convolve in CONVOLUTIONS.items():
        results = on_one_thread(partial(train, convolve))
        for name, theirs in zip(("result0", "grad0", "grad1"), results, strict=True):
            check(f"{peer}'s {name}", ours.outputs[name], theirs)
        peers[peer] = bench.time(partial(train, convolve))
    if bench.paddle.exists() and len(x) <= MAX_PADDLE_SITES:
        peers["Paddle"] = run_paddle(bench, sites, channels, ours)
    return {
        "SparseGrad": ours.ms,
        "GFLOP/s": megaflops / ours.ms,
        **peers,
        "vs best": min(peers.values()) / ours.ms,
    }


def run_on_new_sites(bench: Bench, sites: Array, channels: int, train: bool) -> Run:
    x, kernel, cotangent = make_operands(sites, channels)
    return bench.run(
        PROGRAM,
        [sites, x, kernel, *inputs.grid_of(sites)],
        entry="convolve_new",
        wrt=(1, 2) if train else (),
        cotangents=[cotangent] if train else [],
        expected_ms=len(x) / 10_000,
    )


def time_rulebook(bench: Bench, sites: Array) -> dict[str, float]:
    """No program stops at the rulebook, so SparseGrad's time also covers
    checking the sites and a convolution of one channel."""
    ours = run_on_new_sites(bench, sites, 1, train=False)
    x, kernel, _ = map(torch.tensor, make_operands(sites, 1))
    theirs = bench.time(
        partial(Rulebook, to_spconv(sites), list(inputs.grid_of(sites)[1:]), True),
        lambda rulebook: check(
            "spconv's rulebook",
            ours.outputs["result0"],
            CONVOLUTIONS["gather-GEMM"](x, kernel, rulebook),
        ),
    )
    return {"SparseGrad": ours.ms, "spconv": theirs, "vs it": theirs / ours.ms}


def measure_scaling(bench: Bench) -> None:
    table = Table("A new cloud, 32 channels, rulebook and both gradients")
    for count in (100_000, 300_000, 1_000_000):
        if bench.wants(f"scaling {count}"):
            sites = inputs.terrain(count)
            ours = run_on_new_sites(bench, sites, 32, train=True)
            table.add(
                f"{sites.shape[1]:,} voxels",
                {
                    "ms": ours.ms,
                    "ns a voxel": 1e6 * ours.ms / sites.shape[1],
                    "peak MB": ours.peak_bytes / 1e6,
                    "bytes a voxel": ours.peak_bytes / sites.shape[1],
                },
            )
    table.print()


def run(bench: Bench) -> None:
    if not bench.paddle.exists():
        print(f"\nPaddlePaddle is left out: there is no {bench.paddle}")
    side = 2048
    square = torch.tensor(random_array(side, side))
    rate = 2 * side**3 / 1e6 / bench.time(lambda: square @ square)
    print(f"\nPyTorch's SGEMM of side {side} reaches {rate:.0f} GFLOP/s")

    clouds = {
        name: inputs.voxelize(points) for name, points in inputs.clouds(bench).items()
    }
    for channels in CHANNELS:
        table = Table(f"Forward and both gradients, {channels} channels")
        for name, sites in clouds.items():
            if bench.wants(f"{name} {channels}"):
                table.add(name, time_layer(bench, sites, channels))
        table.print()
    table = Table("Building the rulebook")
    for name, sites in clouds.items():
        if bench.wants(f"{name} rulebook"):
            table.add(name, time_rulebook(bench, sites))
    table.print()
    measure_scaling(bench)
