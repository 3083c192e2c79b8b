"""Trains a node classifier written in .mlir, on a folder or on a generated graph.

The folder holds `adjacency`, `features`, `labels`, and the node lists `train`, `val`
and `test`, each as .mtx, .npy or .npz.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

INPUTS = ("adjacency", "features", "labels", "train", "val", "test")


def save_pattern(path: Path, pairs: NDArray[np.int64], shape: tuple[int, int]) -> None:
    row, col = np.unique(pairs, axis=1)
    ones = np.ones(len(row), np.float32)
    np.savez(path, format=b"coo", shape=shape, data=ones, row=row, col=col)


def generate(folder: Path, nodes: int = 2000, classes: int = 5) -> None:
    """Writes a graph whose nodes mostly link to, and use the words of, their class."""
    random = np.random.default_rng(0)
    labels = np.arange(nodes) % classes

    def pick(count: int, among: int, loyalty: float) -> NDArray[np.int64]:
        owners = np.repeat(np.arange(nodes), count)
        picks = random.integers(among, size=len(owners))
        loyal = random.random(len(owners)) < loyalty
        kin = picks - picks % classes + labels[owners]
        return np.stack([owners, np.where(loyal, kin, picks)])

    links = pick(2, nodes, 0.75)
    links = links[:, links[0] != links[1]]
    save_pattern(
        folder / "adjacency.npz", np.hstack([links, links[::-1]]), (nodes, nodes)
    )
    words = 100 * classes
    save_pattern(folder / "features.npz", pick(20, words, 0.25), (nodes, words))
    np.save(folder / "labels.npy", labels)
    splits = np.split(random.permutation(nodes), [nodes // 10, nodes // 3])
    for name, split in zip(INPUTS[3:], splits, strict=True):
        np.save(folder / f"{name}.npy", split)


def main() -> int:
    here = Path(__file__).parent
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="sgrad-run", help="path of sgrad-run")
    parser.add_argument("--model", type=Path, default=here / "model.mlir")
    parser.add_argument("--data", type=Path, help="by default a graph is generated")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--output", type=Path, help="keep the weights and losses here")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        data = args.data or Path(scratch)
        output = args.output or Path(scratch) / "results"
        if not args.data:
            generate(data)
        for name in INPUTS:
            if not any(
                (data / name).with_suffix(s).exists() for s in (".mtx", ".npy", ".npz")
            ):
                parser.error(f"{data} has no {name}.mtx, {name}.npy or {name}.npz")
        command = [args.tool, args.model.absolute(), f"--device={args.device}"]
        command += [f"--input-dir={data}", f"--output-dir={output}"]
        command += [f"--input={args.seed}", f"--input={args.epochs}"]
        if subprocess.run(command).returncode:
            return 1
        print(f"test accuracy: {np.load(output / 'accuracy.npy'):.3f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
