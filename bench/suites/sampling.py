"""Neighbour sampling, and epochs of sampled GraphSAGE, beside PyG with pyg-lib."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from harness import ROOT, SPIN_SECONDS, Bench, BenchError, check
from tables import OURS, Figure, divide, median

PEER, EDGES = "pyg-lib", 20_000_000
# Each graph's number of nodes, and the spread of the logarithms of their degrees.
GRAPHS = {"even degrees": (1_000_000, 0.0), "hubs": (400_000, 1.2)}
FORMS = "whole", "trimmed", "bipartite"


def save_graph(bench: Bench, name: str) -> Path:
    """A node is the source of as many edges as it is the target of."""
    count, spread = GRAPHS[name]
    random = np.random.default_rng(0)
    shares = random.lognormal(0, spread, count)
    degrees = random.multinomial(EDGES, shares / shares.sum())
    sources = random.permutation(np.repeat(np.arange(count), degrees))
    path = bench.scratch / f"{name}.npz"
    np.savez(path, np.concatenate([[0], degrees.cumsum()]), sources)
    return path


@contextmanager
def start(
    bench: Bench, library: str, task: str, threads: int, graph: Path
) -> Iterator[Callable[[], list[float]]]:
    """A process that holds the graph, and a function that has it run a round."""
    env = {**os.environ, "SPARSEGRAD_CACHE_DIR": str(bench.scratch / "cache")}
    if library == OURS:
        env["PYTHONPATH"] = str(bench.build / "python")
    python = bench.pyg_lib if library == PEER else sys.executable
    script = ROOT / "bench/peers/sampled.py"
    with subprocess.Popen(
        [python, script, library, task, str(threads), graph],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=env,
    ) as process:

        def read_line() -> str:
            if not (line := process.stdout and process.stdout.readline()):
                raise BenchError(f"{library} failed")
            return line

        def run_round() -> list[float]:
            time.sleep(SPIN_SECONDS)
            print(file=process.stdin, flush=True)
            return list(json.loads(read_line()))

        # It must not warm up beside a timed round.
        read_line()
        yield run_round


def compare(
    bench: Bench, task: str, graph: Path, sides: dict[str, tuple[str, int]]
) -> dict[str, Figure]:
    """The times of sides given by library and threads."""
    with ExitStack() as stack:
        results = bench.alternate(
            {
                name: stack.enter_context(start(bench, library, task, threads, graph))
                for name, (library, threads) in sides.items()
            }
        )
    # The samples differ, so their sizes and losses agree only roughly.
    found = {name: np.mean(rounds, 0)[1:] for name, rounds in results.items()}
    for name in sides:
        check(
            f"{task}: {name}",
            found[name] / found[OURS],
            np.ones_like(found[OURS]),
            0.03,
        )
    return {name: median(r[0] for r in rounds) for name, rounds in results.items()}


def run(bench: Bench) -> None:
    if bench.against or bench.as_it_comes:
        return
    if not bench.pyg_lib.exists():
        print(f"\nSampling is left out: there is no {bench.pyg_lib}")
        return
    get_graph = cache(lambda name: save_graph(bench, name))

    table = bench.add_table("sampling", "Sampling [15, 10, 5] from 1,024 seeds")
    threaded = f"{OURS}, {bench.threads} threads"
    for case in filter(lambda case: bench.wants(table, case), GRAPHS):
        sides = {OURS: (OURS, 1), PEER: (PEER, 1)}
        if bench.threads > 1:
            sides[threaded] = OURS, bench.threads
        row = compare(bench, "sample", get_graph(case), sides)
        row[f"vs {PEER}"] = divide(row[PEER], row[OURS])
        if threaded in row:
            row["vs one thread"] = divide(row[OURS], row[threaded])
        table.rows[case] = row

    table = bench.add_table("sampled-epoch", "An epoch of sampled GraphSAGE")
    for task in filter(lambda task: bench.wants(table, task), FORMS):
        sides = {library: (library, bench.threads) for library in (OURS, PEER)}
        row = compare(bench, task, get_graph("hubs"), sides)
        row[f"vs {PEER}"] = divide(row[PEER], row[OURS])
        table.rows[task] = row
