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
    Call,
    Peers,
    Run,
    Side,
    Voxels,
    check,
    check_outputs,
    random_array,
    run_command,
)
from peers.convolution import CONVOLUTIONS, Rulebook, on_one_thread, to_spconv
from peers.pytorch import step
from tables import OURS, Figure, Table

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


def paddle_side(bench: Bench, sites: Array, channels: int, ours: Run) -> Side:
    x, kernel, cotangent = make_operands(sites, channels)
    path = bench.scratch / "paddle.npz"
    shape = (*inputs.grid_of(sites), channels)
    np.savez(path, sites=sites, shape=shape, x=x, kernel=kernel, cotangent=cotangent)

    def time_round() -> float:
        script = ROOT / "bench/peers/paddle_convolution.py"
        printed = run_command([bench.paddle, script, path], is_peer=True)
        check("Paddle", ours.outputs["result0"], np.load(path.with_suffix(".npy")))
        return float(printed.split()[-1])

    return time_round


def compare_layer(
    bench: Bench, table: Table, name: str, sites: Array, channels: int
) -> None:
    grid = inputs.grid_of(sites)
    x, kernel, cotangent = make_operands(sites, channels)
    rulebook = Rulebook(to_spconv(sites), list(grid[1:]), submanifold=True)
    leaves = [torch.tensor(array, requires_grad=True) for array in (x, kernel)]

    def peer(ours: Run, convolve: Any) -> Side:
        arguments = (*leaves, rulebook)
        train = partial(step, convolve, arguments, leaves, torch.tensor(cotangent))
        return bench.peer(
            train,
            lambda _: check_outputs(ours, "result0 grad0 grad1", on_one_thread(train)),
        )

    def peers(ours: Run) -> Peers:
        sides = {name: peer(ours, f) for name, f in CONVOLUTIONS.items()}
        if bench.paddle.exists() and len(x) <= MAX_PADDLE_SITES:
            sides["Paddle"] = paddle_side(bench, sites, channels, ours)
        return sides

    call = bench.call(
        PROGRAM,
        [Voxels(sites, x, (*grid, channels)), kernel],
        entry="convolve",
        wrt=(0, 1),
        cotangents=[cotangent],
    )
    _, row = bench.compare(table, name, call, peers)
    pairs = len(x) + sum(len(rows) for _, rows, _ in rulebook.taps)
    row["GFLOP/s"] = Figure(3 * 2 * pairs * channels**2 / 1e6 / row[OURS].value)


def call_on_new_sites(bench: Bench, sites: Array, channels: int, train: bool) -> Call:
    x, kernel, cotangent = make_operands(sites, channels)
    return bench.call(
        PROGRAM,
        [sites, x, kernel, *inputs.grid_of(sites)],
        entry="convolve_new",
        wrt=(1, 2) if train else (),
        cotangents=[cotangent] if train else [],
    )


def compare_rulebook(bench: Bench, table: Table, name: str, sites: Array) -> None:
    """No program stops at the rulebook, so SparseGrad's time also covers
    checking the sites and a convolution of one channel."""
    x, kernel, _ = map(torch.tensor, make_operands(sites, 1))
    build = partial(Rulebook, to_spconv(sites), list(inputs.grid_of(sites)[1:]), True)

    def peers(ours: Run) -> Peers:
        def verify(rulebook: Rulebook) -> None:
            y = CONVOLUTIONS["gather-GEMM"](x, kernel, rulebook)
            check("spconv's rulebook", ours.outputs["result0"], y)

        return {"spconv": bench.peer(build, verify)}

    bench.compare(table, name, call_on_new_sites(bench, sites, 1, train=False), peers)


def measure_scaling(bench: Bench) -> None:
    title = "A new cloud, 32 channels, rulebook and both gradients"
    table = bench.add_table("voxel-scaling", title)
    for count in (100_000, 1_000_000):
        if bench.wants(table, case := f"about {count:,} voxels"):
            sites = inputs.terrain(count)
            call = call_on_new_sites(bench, sites, 32, train=True)
            ours, row = bench.compare(table, case, call)
            row["ns a voxel"] = Figure(1e6 * row[OURS].value / sites.shape[1])
            row["bytes a voxel"] = Figure(ours.peak_bytes / sites.shape[1])


def run(bench: Bench) -> None:
    if not bench.paddle.exists():
        print(f"\nPaddlePaddle is left out: there is no {bench.paddle}")
    clouds = {
        name: inputs.voxelize(points) for name, points in inputs.clouds(bench).items()
    }
    for channels in CHANNELS:
        title = f"Submanifold convolution with both gradients, {channels} channels"
        table = bench.add_table(f"submanifold-{channels}", title)
        for name, sites in clouds.items():
            if bench.wants(table, name):
                compare_layer(bench, table, name, sites, channels)
    table = bench.add_table("rulebook", "Building the rulebook")
    for name, sites in clouds.items():
        if bench.wants(table, name):
            compare_rulebook(bench, table, name, sites)
    measure_scaling(bench)
