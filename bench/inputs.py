"""The graphs and point clouds that the suites run on."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from harness import Array, Bench

# The side of a voxel in metres, by the start of a cloud's name.
VOXEL_SIZES = {"kitti": 0.1, "pcl-room": 0.05, "autzen": 1.0}
DEFAULT_VOXEL_SIZE = 0.1


def power_law_graph(entries: int) -> Any:
    """A CSR matrix with 40 entries a row on average, whose row and column
    lengths follow a power law with exponent 2.5. Nodes are in random order."""
    rng = np.random.default_rng(0)
    nodes = entries // 40
    names = rng.permutation(nodes)

    def draw(count: int) -> Array:
        return np.asarray(names[(rng.random(count) ** 3 * nodes).astype(np.int64)])

    keys = np.empty(0, np.int64)
    while missing := entries - len(keys):
        keys = np.concatenate([keys, draw(missing) * nodes + draw(missing)])
        keys.sort(kind="stable" if missing < entries else "quicksort")
        keys = keys[np.diff(keys, prepend=-1) > 0]
    offsets = np.searchsorted(keys, np.arange(nodes + 1) * nodes).astype(np.int32)
    return scipy.sparse.csr_array(
        (np.ones(entries, np.float32), (keys % nodes).astype(np.int32), offsets),
        shape=(nodes, nodes),
    )


def matrices(bench: Bench) -> dict[str, Callable[[], Any]]:
    """A loader for each of the data folder's matrices, by name."""

    def load(path: Path) -> Any:
        stored: Any = scipy.sparse.load_npz(path)
        matrix = stored.tocsr().astype(np.float32)
        matrix.sum_duplicates()
        return matrix

    return {path.stem: partial(load, path) for path in bench.files("matrices/*.npz")}


def matrices_or_generated(bench: Bench) -> dict[str, Callable[[], Any]]:
    return matrices(bench) or {"power-law-500k": partial(power_law_graph, 500_000)}


def voxelize(points: Array) -> Array:
    """The sorted sites [4, n] over N, D, H and W that hold a point."""
    cells = np.unique(points.astype(np.int64), axis=0)
    return np.pad(cells, ((0, 0), (1, 0))).T.copy()


def terrain(count: int) -> Array:
    """About `count` sites on rolling ground, with gaps as in a scan."""
    side = round((count / 0.7) ** 0.5)
    x, y = np.nonzero(np.random.default_rng(0).random((side, side)) < 0.7)
    z = 12 + 6 * np.sin(x / 17) + 5 * np.cos(y / 11)
    return np.stack([np.zeros_like(x), x, y, z.astype(np.int64)])


def clouds(bench: Bench) -> dict[str, Array]:
    """The data folder's clouds, or else a generated one, as points [n, 3] that
    count voxels from the lowest corner."""
    found = {}
    for path in bench.files("clouds/*.npy"):
        if not path.stem.endswith(".labels"):
            sizes = (s for name, s in VOXEL_SIZES.items() if path.stem.startswith(name))
            points = np.load(path)[:, :3]
            found[path.stem] = (points - points.min(0)) / next(
                sizes, DEFAULT_VOXEL_SIZE
            )
    return found or {"terrain": terrain(60_000)[1:].T.astype(np.float32)}


def grid_of(sites: Array) -> tuple[int, ...]:
    """A grid that holds the sites, and that halves evenly four times."""
    return (1, *(int(size) // 16 * 16 + 16 for size in sites[1:].max(1)))
