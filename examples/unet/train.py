"""Trains a sparse U-Net to label the points of a cloud, and tests it on the rest.

A cloud is NAME.npy, with x, y, z and any features in each row, beside
NAME.labels.npy. The last quarter of it along x is held out.
"""

import argparse
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# Okabe and Ito's palette.
COLOURS = np.array(
    [
        [230, 159, 0],
        [0, 114, 178],
        [0, 158, 115],
        [204, 121, 167],
        [86, 180, 233],
        [213, 94, 0],
    ]
)


def generate() -> tuple[Floats, Ints]:
    """Rolling ground (0) with flat roofs (1) and round trees (2); only shape tells."""
    random = np.random.default_rng(0)
    extent = np.array([160.0, 80.0])

    def lift(xy: Floats, height: Floats | float) -> Floats:
        ground = 2 * np.sin(xy[:, 0] / 17) + 2 * np.cos(xy[:, 1] / 11)
        return np.column_stack([xy, ground + height + random.normal(0, 0.05, len(xy))])

    xy = random.random((30000, 2)) * extent
    heights = np.zeros(len(xy))
    for centre in random.random((24, 2)) * extent:
        heights[(abs(xy - centre) < random.uniform(3, 7, 2)).all(1)] = random.uniform(
            3, 6
        )
    parts, labels = [lift(xy, heights)], [(heights > 0).astype(np.int64)]
    for centre in random.random((70, 2)) * extent:
        crown = random.normal(size=(150, 3))
        crown *= random.uniform(1.5, 2.5) / np.linalg.norm(crown, axis=1, keepdims=True)
        parts.append(lift(centre + crown[:, :2], crown[:, 2] + 4))
        labels.append(np.full(len(crown), 2))
    return np.vstack(parts), np.concatenate(labels)


def load(path: Path) -> tuple[Floats, Ints]:
    stem = path.with_suffix("") if path.suffix == ".npy" else path
    cloud, labels = np.load(f"{stem}.npy"), np.load(f"{stem}.labels.npy")
    if cloud.ndim != 2 or cloud.shape[1] < 3 or labels.shape != cloud.shape[:1]:
        raise ValueError(
            f"{stem}: expected [N, 3 or more] and [N], got {cloud.shape} and {labels.shape}"
        )
    if not np.isfinite(cloud).all():
        raise ValueError(
            f"{stem}.npy: row {np.argwhere(~np.isfinite(cloud))[0, 0]} is not finite"
        )
    return cloud.astype(np.float64), labels


def describe(cloud: Floats, points: Floats) -> Floats:
    """A constant, the height above the lowest point nearby, and the cloud's own."""
    columns = [np.ones(len(cloud))]
    for reach in (2, 8):
        cell = np.unique(points[:, :2] // reach, axis=0, return_inverse=True)[1].ravel()
        lowest = np.full(cell.max() + 1, np.inf)
        np.minimum.at(lowest, cell, points[:, 2])
        columns.append(np.log1p(4 * (points[:, 2] - lowest[cell])))
    own = cloud[:, 3:]
    return np.column_stack([*columns, (own - own.mean(0)) / (own.std(0) + 1e-9)])


def report(name: str, guesses: Ints, truth: Ints, ids: Ints) -> None:
    overlaps = {
        ids[c]: ((guesses == c) & (truth == c)).sum()
        / ((guesses == c) | (truth == c)).sum()
        for c in np.unique(truth)
    }
    each = ", ".join(f"class {label}: {iou:.3f}" for label, iou in overlaps.items())
    mean = np.mean(list(overlaps.values()))
    print(
        f"{name}: accuracy {(guesses == truth).mean():.3f}, mean IoU {mean:.3f} ({each})"
    )


def draw(path: Path, points: Floats, panels: list[Ints], size: int = 600) -> None:
    """Writes a PNG of the cloud from above, once for each labelling."""
    xy = points[:, :2] - points[:, :2].min(0)
    x, y = (xy * (size - 3) / max(xy.max(), 1)).astype(int).T
    width = x.max() + 20
    image = np.full((y.max() + 3, width * len(panels), 3), 255, np.uint8)
    order = np.argsort(points[:, 2])
    for i, labels in enumerate(panels):
        for dy, dx in np.ndindex(3, 3):
            image[y[order] + dy, x[order] + dx + i * width] = COLOURS[
                labels[order] % len(COLOURS)
            ]

    def chunk(body: bytes) -> bytes:
        return (
            struct.pack(">I", len(body) - 4)
            + body
            + struct.pack(">I", zlib.crc32(body))
        )

    header = struct.pack(">IIBBBBB", image.shape[1], image.shape[0], 8, 2, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in image[::-1]))
    chunks = (b"IHDR" + header, b"IDAT" + pixels, b"IEND")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="sgrad-run", help="path of sgrad-run")
    parser.add_argument("--data", type=Path, help="by default a cloud is generated")
    parser.add_argument("--voxel", type=float, default=1.0, help="in the cloud's units")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--picture", type=Path, default=Path("build/prediction.png"))
    args = parser.parse_args()
    if not args.voxel > 0:
        parser.error("--voxel must be positive")
    try:
        cloud, raw = load(args.data) if args.data else generate()
    except (OSError, ValueError) as error:
        parser.error(str(error))

    ids, labels = np.unique(raw, return_inverse=True)
    points = (cloud[:, :3] - cloud[:, :3].min(0)) / args.voxel
    if points.max() >= 2**17:
        parser.error(f"the cloud is {points.max():.0f} voxels across; raise --voxel")
    features = describe(cloud, points)
    held = points[:, 0] > np.quantile(points[:, 0], 0.75)
    if not held.any():
        parser.error("the cloud has no extent along x to hold out")
    inputs = {
        "points": points[~held],
        "features": features[~held],
        "labels": labels[~held],
        "held_points": points[held],
        "held_features": features[held],
    }
    print(f"training on {(~held).sum()} points, holding out {held.sum()}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name, array in inputs.items():
            np.save(f"{scratch}/{name}.npy", array)
        command = [args.tool, Path(__file__).absolute().with_name("model.mlir")]
        command += [
            f"--input-dir={scratch}",
            f"--output-dir={scratch}",
            f"--device={args.device}",
        ]
        command += [f"--input={number}" for number in (len(ids), args.seed, args.steps)]
        if subprocess.run(command).returncode:
            return 1
        guesses = np.load(f"{scratch}/predictions.npy")

    majority = np.full_like(guesses, np.bincount(labels[~held]).argmax())
    report("majority class", majority, labels[held], ids)
    report("U-Net", guesses, labels[held], ids)
    draw(args.picture, points[held], [labels[held], guesses])
    print(f"wrote {args.picture}: the labels on the left, the prediction on the right")
    return 0


if __name__ == "__main__":
    sys.exit(main())
