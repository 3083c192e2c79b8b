"""Estimates the step of the suite `distributed` on a large mesh, in 8 to 512 processes.

The parts and their halos are METIS's real ones. docs/guide/distributed.md has the model.
"""

import argparse
import math

import numpy as np
import sparsegrad.distributed
from suites.distributed import DEPTH, WIDTH, load_example
from tables import format_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--rate", type=float, required=True, help="edges a second, in one process")
    add("--side", type=int, default=1000, help="the mesh has side x side vertices")
    add("--bandwidth", type=float, default=1.25e9, help="bytes a second, a process")
    add("--latency", type=float, default=50e-6, help="seconds for a message")
    options = parser.parse_args()

    example = load_example()
    vertices, faces = example["make_torus"](options.side)
    edges = example["list_edges"](faces, len(vertices))
    weights = sum(p.numel() for p in example["MeshGraphNet"](WIDTH, DEPTH).parameters())
    lines = [["Processes", "Halo", "Imbalance", "Compute", "Network", "Speed-up"]]
    for size in 8, 32, 128, 512:
        whole = sparsegrad.distributed.split(edges, len(vertices), size)
        compute = np.max(whole.edge_counts) / options.rate
        volume = 4 * (2 * DEPTH * WIDTH * np.max(whole.halo_counts) + 2 * weights)
        # Gloo's all-reduce is a ring, and its all-to-all writes to every process. Each
        # exchange has one of each, the loss six all-reduces, and the gradients one.
        messages = (size - 1) * (2 * DEPTH * 3 + 7 * 2)
        network = volume / options.bandwidth + messages * options.latency
        speed_up = whole.num_edges / options.rate / (compute + network)
        lines.append(
            [
                str(size),
                f"{whole.halo_share:.1%}",
                f"{whole.imbalance:.2f}",
                *(f"{math.ceil(1000 * t):,} ms" for t in (compute, network)),
                f"{speed_up:.0f}x",
            ]
        )
    print(format_lines(lines, labels=0))


if __name__ == "__main__":
    main()
