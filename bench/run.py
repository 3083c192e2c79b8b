"""Times SparseGrad beside its peers, checks that they agree, and prints ratios.

A suite is a module in suites/ with a function `run(bench)`. docs/benchmarks
explains the method, and publish.py copies the saved results into its pages.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import pkgutil
import sys
import tempfile
import time
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

from harness import ROOT, Bench, BenchError
from machine import describe_processor

# SparseGrad keeps freed buffers, on huge pages. This makes malloc do the same for the
# peers, which would otherwise map and fault in every large tensor afresh.
ALLOCATOR = ":".join(
    f"glibc.malloc.{setting}"
    for setting in (
        "hugetlb=1",
        "mmap_max=0",
        f"trim_threshold={16 << 30}",
        f"top_pad={64 << 20}",
    )
)


def parse_arguments() -> argparse.Namespace:
    suites = [m.name for m in pkgutil.iter_modules([str(ROOT / "bench/suites")])]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("suites", nargs="*", help=f"of {', '.join(suites)}; by default all")
    add(
        "--data",
        type=Path,
        help="a folder with matrices/*.npz, clouds/*.npy and graphs/cora; "
        "without it, only generated inputs are used",
    )
    add("--only", default="", metavar="REGEX", help="run the cases that match")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=3, help="how often the sides take turns")
    add("--seconds", type=float, default=0.05, help="of calls for a side in a round")
    add("--build", type=Path, default=ROOT / "build", help="the build to time")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--against", type=Path, metavar="BUILD", help="time another build, not peers")
    mode(
        "--as-it-comes",
        action="store_true",
        help="time only eager PyTorch, with its default allocator",
    )
    add(
        "--paddle",
        type=Path,
        default=ROOT / ".cache/paddle/bin/python",
        help="a Python that has PaddlePaddle",
    )
    add(
        "--dgl",
        type=Path,
        default=ROOT / ".cache/dgl/bin/python",
        help="a Python that has DGL",
    )
    add(
        "--pyg-lib",
        type=Path,
        default=ROOT / ".cache/pyg-lib/bin/python",
        help="a Python that has PyG with pyg-lib and torch_cluster",
    )
    add(
        "--results",
        type=Path,
        default=ROOT / ".cache/benchmarks",
        help="where each whole suite's results are saved",
    )
    arguments = parser.parse_args()
    for suite in set(arguments.suites) - set(suites):
        parser.error(f"there is no suite '{suite}'; choose from {', '.join(suites)}")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder")
    for build in filter(None, (arguments.build, arguments.against)):
        if not (build / "bin/sgrad-run").exists():
            parser.error(f"{build} is not a build: it has no bin/sgrad-run")
    if min(arguments.rounds, arguments.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    arguments.suites = arguments.suites or suites
    return arguments


def run_suite(suite: str, options: dict[str, Any], results: Path | None) -> None:
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    with tempfile.TemporaryDirectory(prefix="sgrad-bench-") as scratch:
        bench = Bench(scratch=Path(scratch), **options)
        try:
            importlib.import_module(f"suites.{suite}").run(bench)
        except BenchError as error:
            sys.exit(f"error: {suite}: {error}")
        finally:
            tables = [table for table in bench.tables if table.rows]
            for table in tables:
                print(f"\n{table.title}\n\n{table.format()}", flush=True)
    if results:
        method = {key: options[key] for key in ("threads", "rounds", "seconds")}
        method["processor"] = describe_processor()
        results.parent.mkdir(parents=True, exist_ok=True)
        saved = {"method": method, "tables": list(map(asdict, tables))}
        results.write_text(json.dumps(saved))


def set_environment(threads: int, as_it_comes: bool) -> None:
    """A suite's process reads these as it starts."""
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(ROOT / ".cache/inductor"))
    # Idle compile workers would compete with the timed calls.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    os.environ.pop("GLIBC_TUNABLES", None)
    if not as_it_comes:
        os.environ["GLIBC_TUNABLES"] = ALLOCATOR


def main() -> None:
    options = vars(parse_arguments())
    set_environment(options["threads"], options["as_it_comes"])
    print(f"{describe_processor()}, {options['threads']} threads, f32, times in ms")
    suites, folder = options.pop("suites"), options.pop("results")
    if options["as_it_comes"]:
        folder /= "as-it-comes"
    failures = []
    for suite in suites:
        results = None
        if not options["only"] and not options["against"]:
            results = folder / f"{suite}.json"
            # What an earlier run left must not pass for this one's.
            for stale in folder.rglob(results.name):
                stale.unlink()
        # In a process of its own, even a crash loses only this suite.
        process = multiprocessing.get_context("spawn").Process(
            target=run_suite, args=(suite, options, results)
        )
        start = time.monotonic()
        process.start()
        process.join()
        print(f"\nThe suite {suite} took {time.monotonic() - start:.0f} s.", flush=True)
        if process.exitcode:
            failures.append(suite)
    if failures:
        sys.exit(f"error: these suites failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
