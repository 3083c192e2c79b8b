"""Recovers a heat equation's matrix from its solutions, through conjugate gradients.

It trains twice: with the gradient of the solver's iterations, and with its adjoint.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SIDE, SYSTEMS = 12, 32


def make_matrix(conductivities: NDArray[np.float64]) -> NDArray[np.float64]:
    """One implicit step of diffusion on a grid, with a conductivity for each link."""
    nodes = np.eye(SIDE * SIDE).reshape(SIDE, SIDE, -1)
    links = np.vstack([np.diff(nodes, axis=i).reshape(-1, SIDE * SIDE) for i in (0, 1)])
    return np.asarray(np.eye(SIDE * SIDE) + links.T * conductivities @ links)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="sgrad-run", help="path of sgrad-run")
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    random = np.random.default_rng(0)
    conductivities = random.uniform(0.1, 0.9, 2 * SIDE * (SIDE - 1))
    truth = make_matrix(conductivities)
    guess = make_matrix(np.full_like(conductivities, 0.5))
    b = random.standard_normal((len(truth), SYSTEMS))
    print(f"guess: the values are off by up to {np.abs(guess - truth).max():.4f}")

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # A sparse parameter stores the elements of a dense file that are not zero.
        for name, array in {
            "guess": guess,
            "b": b,
            "x": np.linalg.solve(truth, b),
        }.items():
            np.save(folder / f"{name}.npy", array)
        for method in ("unrolled", "adjoint"):
            command = [args.tool, Path(__file__).with_name("model.mlir")]
            command += [f"--input-dir={folder}", f"--output-dir={folder}"]
            command += [f"--input={method == 'adjoint'}", f"--input={args.steps}"]
            command += [f"--device={args.device}", "--benchmark=1"]
            done = subprocess.run(command, stdout=subprocess.PIPE)
            if done.returncode:
                return 1
            error = np.abs(np.load(folder / "learnt.npz")["data"] - truth[truth != 0])
            peak = json.loads(done.stdout)["peak_bytes"] / 1e6
            print(
                f"{method}: off by up to {error.max():.4f}, with a peak of {peak:.1f} MB"
            )
    return 0


if __name__ == "__main__":
    sys.exit(main())
