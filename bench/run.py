"""Times SparseGrad beside its peers, checks that they agree, and prints ratios.

A suite is a module in suites/ with a function `run(bench)`.
"""

import argparse
import importlib
import os
import pkgutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def parse_arguments() -> argparse.Namespace:
    suites = [module.name for module in pkgutil.iter_modules([str(HERE / "suites")])]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(suites)}; or all")
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder with matrices/*.npz, clouds/*.npy and graphs/cora; "
        "without it, only generated inputs are used",
    )
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="run the cases that match"
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--seconds", type=float, default=0.25, help="to spend on each timing"
    )
    parser.add_argument(
        "--tool", type=Path, default=HERE.parent / "build/bin/sgrad-run"
    )
    parser.add_argument(
        "--paddle",
        type=Path,
        default=HERE.parent / ".cache/paddle/bin/python",
        help="a Python that has PaddlePaddle",
    )
    arguments = parser.parse_args()
    for suite in set(arguments.suites) - set(suites):
        parser.error(f"there is no suite '{suite}'; choose from {', '.join(suites)}")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder")
    arguments.suites = arguments.suites or suites
    return arguments


def main() -> None:
    options = vars(parse_arguments())
    # The peers read these when they are loaded.
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(options["threads"])
    from harness import Bench, BenchError, processor_name

    print(f"{processor_name()}, {options['threads']} threads, f32, times in ms")
    failures = []
    for suite in options.pop("suites"):
        with tempfile.TemporaryDirectory(prefix="sgrad-bench-") as scratch:
            try:
                bench = Bench(scratch=Path(scratch), **options)
                importlib.import_module(f"suites.{suite}").run(bench)
            except BenchError as error:
                print(f"error: {suite}: {error}", file=sys.stderr)
                failures.append(suite)
    if failures:
        sys.exit(f"error: these suites failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
