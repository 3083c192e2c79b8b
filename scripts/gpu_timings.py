"""Turns the lines of JSON that bench/cuda prints into the rows of `make gpu-check`."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from gpu_steps import Command, Steps

# Times as fast as the peer, in the geometric mean on an H100.
TARGETS = {
    "training step": (1, "the faster of eager mode and Inductor"),
    "spmm": (1.2, "cuSPARSE"),
    "training": (1.5, "cuSPARSE"),
    "masked_matmul": (1.2, "cuSPARSE"),
    "message passing": (3, "PyTorch Geometric"),
    "half convolution from 64 channels": (3, "f32"),
}

# A timing: its name, the target that it counts for, its ratio, and the notes.
Timing = tuple[str, str, float, str]


def read_model(one: dict[str, Any]) -> Timing:
    eager, inductor = one["eager_ms"] / one["ms"], one["inductor_ms"] / one["ms"]
    notes = (
        f"{one['ms']:.3f} ms, {eager:.2f}x eager mode, {inductor:.2f}x Inductor; "
        f"{one['edges']:,} edges"
    )
    return f"step of {one['name']}", "training step", min(eager, inductor), notes


def read_product(one: dict[str, Any]) -> Timing:
    ms, ratio = one["ms"], one["cusparse_ms"] / one["ms"]
    return (
        f"{one['product']}, {one['matrix']}, width {one['width']}",
        one["product"],
        ratio,
        f"{ms:.3f} ms, {ratio:.2f}x cuSPARSE's {one['algorithm']}, "
        f"{one['torch_ms'] / ms:.2f}x PyTorch; {one['entries']:,} entries",
    )


def read_layer(one: dict[str, Any]) -> Timing:
    ratio, notes = one["f32_ms"] / one["ms"], f"{one['ms']:.3f} ms"
    notes += f", {ratio:.2f}x f32" if ratio else ""
    notes += f", {one['gflops']:.0f} useful GFLOP/s" if one["gflops"] else ""
    half = re.search(r"width (\d+), b?f16", one["name"])
    target = "half convolution from 64 channels" if half and int(half[1]) >= 64 else ""
    return one["name"], target, ratio, notes


def read_edges(one: dict[str, Any]) -> Timing:
    ratio = one["pyg_ms"] / one["ms"]
    notes = (
        f"{one['ms']:.3f} ms, {ratio:.2f}x PyTorch Geometric; {one['edges']:,} edges"
    )
    return one["name"], "message passing", ratio, notes


def tabulate(
    steps: Steps,
    command: Command,
    share: float,
    read: Callable[[dict[str, Any]], Timing],
    name: str,
) -> str:
    ratios = defaultdict(list)
    for line in steps.follow(name, command, share):
        case, target, ratio, notes = read(json.loads(line))
        steps.show(case, "timed", notes)
        ratios[target].append(ratio)
    for target, (least, peer) in TARGETS.items():
        if target in ratios:
            mean = statistics.geometric_mean(ratios[target])
            steps.show(
                target,
                "target met" if mean >= least else "TARGET MISSED",
                f"{mean:.2f}x {peer} in the geometric mean; target {least}x",
            )
    return ""
