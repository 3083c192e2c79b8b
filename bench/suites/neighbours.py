"""Graphs from points, beside torch_cluster, SciPy's k-d tree and vesin."""

from collections.abc import Callable
from functools import partial
from typing import Any

import inputs
import numpy as np
from harness import PROGRAMS, ROOT, Array, Bench, Peers, Run, check, run_command
from scipy.spatial import KDTree
from tables import OURS, Table, divide

PROGRAM = PROGRAMS / "points.mlir"
# Each search's entry point and numbers. Distances are in voxels of the cloud.
SEARCHES: dict[str, tuple[str, list[Any]]] = {
    "16 nearest": ("knn", [16]),
    "within 4": ("radius", [4.0, 2**31 - 1]),
    "32 nearest within 4": ("radius", [4.0, 32]),
}
# A scan with many coincident points would take all of the peers' memory.
MAX_PAIRS = 50_000_000
# Of silicon, in ångströms.
ATOMS_IN_UNIT_VOLUME, CUTOFF = 0.05, 5.7


def count_pairs(x: Array, op: str, numbers: list[Any]) -> int:
    """An upper bound."""
    if op == "knn" or numbers[1] < len(x):
        return int(len(x) * numbers[-1])
    tree = KDTree(x)
    return int(tree.count_neighbors(tree, numbers[0]))


def choose_scipy(
    x: Array, op: str, numbers: list[Any], threads: int
) -> Callable[[], int]:
    """The fastest of its ways for the search, which gives the number of edges."""
    build = partial(KDTree, x, balanced_tree=False)
    if op == "knn":
        return lambda: build().query(x, numbers[0], workers=threads)[1].size
    r, limit = numbers
    if limit >= len(x):
        # This lists each pair once, and in no order.
        return lambda: 2 * len(build().query_pairs(r, output_type="ndarray")) + len(x)
    return lambda: np.isfinite(
        build().query(x, limit, distance_upper_bound=r, workers=threads)[0]
    ).sum()


def compare_search(
    bench: Bench, table: Table, case: str, x: Array, op: str, numbers: list[Any]
) -> None:
    def peers(ours: Run) -> Peers:
        # Rounding decides a few pairs at the radius.
        verify = partial(check, case, ours.outputs["result0"].shape[1])
        command: list[Any] = [bench.pyg_lib, ROOT / "bench/peers/cluster.py"]
        command += [bench.save("points", x), str(bench.threads), op, *map(str, numbers)]

        def time_cluster() -> float:
            ms, count = map(float, run_command(command, is_peer=True).split())
            verify(count)
            return ms

        scipy = bench.peer(choose_scipy(x, op, numbers, bench.threads), verify)
        return {"SciPy": scipy} | (
            {"torch_cluster": time_cluster} if bench.pyg_lib.exists() else {}
        )

    _, row = bench.compare(
        table, case, bench.call(PROGRAM, [x, *numbers], entry=op), peers
    )
    if "torch_cluster" in row:
        row["vs torch_cluster"] = divide(row["torch_cluster"], row[OURS])


def compare_periodic(bench: Bench, table: Table, case: str, count: int) -> None:
    side = (count / ATOMS_IN_UNIT_VOLUME) ** (1 / 3)
    cell = side * np.array([[1, 0, 0], [0.3, 1, 0], [0, 0.2, 1]])
    positions = np.random.default_rng(0).random((count, 3)) @ cell

    def peers(ours: Run) -> Peers:
        import vesin

        def verify(found: list[Array]) -> None:
            theirs = np.column_stack(found)
            edges, shifts = ours.outputs["result0"], ours.outputs["result1"]
            in_order = theirs[np.lexsort(theirs.T[::-1])]
            check(case, np.column_stack([edges.T, shifts]), in_order, 0)

        # One object keeps its buffers between calls.
        search = vesin.NeighborList(
            cutoff=CUTOFF, full_list=True, n_threads=bench.threads
        )
        compute = partial(search.compute, positions, cell, True, "ijS", copy=False)
        return {"vesin": bench.peer(compute, verify)}

    call = bench.call(PROGRAM, [positions, CUTOFF, cell[None]], entry="periodic")
    bench.compare(table, case, call, peers)


def run(bench: Bench) -> None:
    table = bench.add_table("neighbours", "Each point's neighbours in a cloud")
    for name, cloud in inputs.clouds(bench).items():
        for search, (op, numbers) in SEARCHES.items():
            x, case = np.ascontiguousarray(cloud, np.float32), f"{name}, {search}"
            if bench.wants(table, case) and count_pairs(x, op, numbers) <= MAX_PAIRS:
                compare_search(bench, table, case, x, op, numbers)
    table = bench.add_table("periodic", "A periodic neighbour list")
    for count in (1_000, 10_000, 100_000):
        if bench.wants(table, case := f"{count:,} atoms"):
            compare_periodic(bench, table, case, count)
