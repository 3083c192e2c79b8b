"""Builds the CUDA device alone, tests and times it on a GPU, and prints a table.

Needs nvcc, CMake, PyTorch with NumPy, and the folder that `make gpu-kit` fills. The
rows for the Python package also need Python's headers, SciPy and PyTorch Geometric.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gpu_steps import BUILD, ROOT, CheckError, follow, run

try:
    import numpy as np
    import torch
except ImportError as error:
    sys.exit(f"error: {sys.executable} lacks {error.name}; name another in PYTHON")

KIT = ROOT / "build-gpu-kit"
TESTS = BUILD / "bin/sgrad-cuda-tests"
WITH_TORCH = [sys.executable, str(ROOT / "test/CUDA/Check/with_torch.py")]

# Relative to an array's largest magnitude. That of f16 is two roundings.
TOLERANCE = {"float16": 2e-3, "float32": 2e-4, "float64": 1e-10}
# Times as fast as the peer, in the geometric mean on an H100.
TARGETS = {
    "spmm": (1.2, "cuSPARSE"),
    "training": (1.5, "cuSPARSE"),
    "masked_matmul": (1.2, "cuSPARSE"),
    "message passing": (3, "PyTorch Geometric"),
    "half convolution from 64 channels": (3, "f32"),
}
# These two can leave out the libraries' kernels. The others must see every write.
OWN_KERNELS = ["--kernel-name", "kns=sgrad"]
SANITIZERS = {
    "memcheck": [],
    "racecheck": OWN_KERNELS,
    "synccheck": OWN_KERNELS,
    "initcheck": [],
}

# A timing: its name, the target that it counts for, its ratio, and the notes.
Timing = tuple[str, str, float, str]


def show(check: str, result: str, notes: str) -> None:
    print(f"{check:<46} {result:<13} {notes}\n", end="", flush=True)


def attempt(name: str, check: Callable[[str], str]) -> bool:
    """Shows the row of a check, and tells whether it did not fail."""
    try:
        show(name, "passed", check(name))
    except CheckError as error:
        show(name, error.result, str(error))
        return error.result != "FAILED"
    return True


def attempt_all(checks: dict[str, Callable[[str], str]]) -> bool:
    with ThreadPoolExecutor() as pool:
        return all(list(pool.map(attempt, checks, checks.values())))


def configure(architecture: str) -> None:
    settings = {
        "SGRAD_GPU_KIT": KIT,
        "CMAKE_CUDA_ARCHITECTURES": architecture,
        "Python_EXECUTABLE": sys.executable,
    }
    flags = [f"-D{key}={value}" for key, value in settings.items()]
    run("configure", ["cmake", "-S", ROOT, "-B", BUILD, *flags], 60)


def build(target: str, name: str) -> str:
    start, jobs = time.monotonic(), str(len(os.sched_getaffinity(0)))
    run(name, ["cmake", "--build", BUILD, "--parallel", jobs, "--target", target], 450)
    return f"in {time.monotonic() - start:.0f} s"


def check_kernels(sanitizer: list[str], name: str) -> str:
    output = run(name, [*sanitizer, TESTS], 150 if sanitizer else 90)
    return " ".join(re.findall(r"PASSED +] (\d+ tests)", output))


def compare_results(output: str, folder: Path) -> float:
    """The largest difference from the CPU's results."""
    lines, largest = output.splitlines(), 0.0
    if len(lines) != len(list(folder.iterdir())):
        raise CheckError(f"gave {len(lines)} results, unlike the CPU")
    for index, line in enumerate(lines):
        expected = np.load(folder / f"result{index}.npy").ravel()
        actual = np.array(line.split(), dtype=np.float64)
        if actual.shape != expected.shape:
            raise CheckError(f"result {index} has another size than on the CPU")
        difference = np.abs(actual - expected).max() / np.abs(expected).max()
        if not difference <= TOLERANCE[expected.dtype.name]:
            raise CheckError(f"result {index} is off by {difference:.1e}")
        largest = max(largest, float(difference))
    return largest


def check_program(stem: str, name: str) -> str:
    output = run(name, [BUILD / f"bin/program-{stem}"], 60)
    return f"within {compare_results(output, KIT / 'programs' / stem):.0e} of the CPU"


def check_python(check: str, name: str) -> str:
    return run(name, [*WITH_TORCH, check], 90).strip()


def check_package(name: str) -> str:
    checks = run(name, WITH_TORCH, 60).split()
    if not attempt_all(
        {
            f"Python, {one.replace('_', ' ')}": partial(check_python, one)
            for one in checks
        }
    ):
        raise CheckError("see the rows above")
    return f"{len(checks)} checks"


def time_products(name: str) -> Iterator[Timing]:
    script, tool = ROOT / "bench/cuda/products.py", BUILD / "bin/sgrad-cuda-bench"
    for one in map(json.loads, follow(name, [sys.executable, script, tool], 120)):
        ms, ratio = one["ms"], one["cusparse_ms"] / one["ms"]
        yield (
            f"{one['product']}, {one['matrix']}, width {one['width']}",
            one["product"],
            ratio,
            f"{ms:.3f} ms, {ratio:.2f}x cuSPARSE's {one['algorithm']}, "
            f"{one['torch_ms'] / ms:.2f}x PyTorch; {one['entries']:,} entries",
        )


def time_layers(name: str) -> Iterator[Timing]:
    for one in map(
        json.loads, follow(name, [BUILD / "bin/sgrad-cuda-layers", "1000"], 30)
    ):
        ratio, notes = one["f32_ms"] / one["ms"], f"{one['ms']:.3f} ms"
        notes += f", {ratio:.2f}x f32" if ratio else ""
        notes += f", {one['gflops']:.0f} useful GFLOP/s" if one["gflops"] else ""
        half = re.search(r"width (\d+), b?f16", one["name"])
        counts = half and int(half[1]) >= 64
        yield (
            one["name"],
            "half convolution from 64 channels" if counts else "",
            ratio,
            notes,
        )


def time_edges(name: str) -> Iterator[Timing]:
    for one in map(
        json.loads, follow(name, [sys.executable, ROOT / "bench/cuda/edges.py"], 60)
    ):
        ratio = one["pyg_ms"] / one["ms"]
        notes = f"{one['ms']:.3f} ms, {ratio:.2f}x PyTorch Geometric; {one['edges']:,} edges"
        yield one["name"], "message passing", ratio, notes


def tabulate(timings: Callable[[str], Iterator[Timing]], name: str) -> str:
    ratios = defaultdict(list)
    for case, target, ratio, notes in timings(name):
        show(case, "timed", notes)
        ratios[target].append(ratio)
    for target, (least, peer) in TARGETS.items():
        if target in ratios:
            mean = statistics.geometric_mean(ratios[target])
            result = "target met" if mean >= least else "TARGET MISSED"
            show(
                target,
                result,
                f"{mean:.2f}x {peer} in the geometric mean; target {least}x",
            )
    return ""


def check_everything(programs: list[str]) -> bool:
    """The most telling checks come first. Each timing has the GPU to itself."""
    checks: dict[str, Callable[[str], str]] = {
        "kernel tests": partial(check_kernels, [])
    }
    checks |= {f"program {stem}": partial(check_program, stem) for stem in programs}
    results = [
        attempt_all(checks),
        has_package := attempt(
            "build for Python", partial(build, "package-for-python")
        ),
        has_package and attempt("Python package", check_package),
        attempt("timing of layers", partial(tabulate, time_layers)),
        has_package
        and attempt("timing of message passing", partial(tabulate, time_edges)),
        attempt("timing of products", partial(tabulate, time_products)),
    ]
    if not (tool := shutil.which("compute-sanitizer")):
        show("sanitizers", "NOT RUN", "compute-sanitizer is not on the PATH")
        return all(results)
    # Some tests ask for more memory than there is.
    command = [tool, "--error-exitcode=1", "--report-api-errors=no"]
    checks = {
        f"kernel tests, {name}": partial(
            check_kernels, [*command, f"--tool={name}", *flags]
        )
        for name, flags in SANITIZERS.items()
    }
    return attempt_all(checks) and all(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architecture", help="such as 90, to go on without a GPU")
    architecture, start = parser.parse_args().architecture, time.monotonic()
    programs = sorted(path.stem for path in KIT.glob("programs/*.o"))
    try:
        if torch.cuda.is_available():
            print(torch.cuda.get_device_name(), flush=True)
            architecture = "{}{}".format(*torch.cuda.get_device_capability())
        if not architecture:
            raise CheckError("gpu-check needs an NVIDIA GPU, and PyTorch finds none")
        if not programs:
            raise CheckError(f"{KIT} is missing: `make gpu-kit` where LLVM is at hand")
        configure(architecture)
        show("build", "passed", build("all", "build"))
    except CheckError as error:
        sys.exit(f"error: {error}")
    passed = check_everything(programs)
    print(f"Done in {time.monotonic() - start:.0f} s")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
