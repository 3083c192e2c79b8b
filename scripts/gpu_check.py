"""Builds the CUDA device alone, tests and times it on a GPU, and prints a table.

Needs nvcc, CMake, PyTorch with NumPy, and the folder that `make gpu-kit` fills.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

try:
    import numpy as np
    import torch
except ImportError as error:
    sys.exit(f"error: {sys.executable} lacks {error.name}; name another in PYTHON")

ROOT = Path(__file__).resolve().parent.parent
KIT = ROOT / "build-gpu-kit"
BUILD = ROOT / "build-gpu-check"
TESTS = BUILD / "bin/sgrad-cuda-tests"

# In seconds. The checks run side by side, and the benchmark then runs alone.
CHECK_LIMIT, BENCHMARK_LIMIT, LAYERS_LIMIT = 150, 180, 20
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
# Relative to an array's largest magnitude.
TOLERANCE = {"float32": 2e-4, "float64": 1e-10}
# Times as fast as cuSPARSE, in the geometric mean on an H100.
TARGETS = {"spmm": 1.2, "training": 1.5, "masked_matmul": 1.2}
HEADER = ("check", "result", "ms", "x cuSPARSE", "x PyTorch", "notes")


class CheckError(Exception):
    pass


@dataclass
class Row:
    check: str
    result: str
    notes: str = ""
    figures: Sequence[float | None] = (None, None, None)

    def get_cells(self) -> list[str]:
        figures = ["" if one is None else f"{one:.3f}" for one in self.figures]
        return [self.check, self.result, *figures, self.notes]


def run(name: str, command: Sequence[str | Path], limit: float | None = None) -> str:
    """Returns the standard output, and keeps all output in a log."""
    log = BUILD / "logs" / f"{name.replace(' ', '-')}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=limit, check=False
        )
    except subprocess.TimeoutExpired:
        raise CheckError(f"no answer in {limit} s") from None
    except OSError as error:
        raise CheckError(str(error)) from None
    output = done.stdout + done.stderr
    log.write_text(output)
    if done.returncode != 0:
        cause = re.search(r"^.*(error|FAILED).*$", output, re.MULTILINE | re.IGNORECASE)
        text = cause[0].strip().removeprefix("error: ") if cause else "failed"
        raise CheckError(f"{text}; see {log}")
    return done.stdout


def find_gpu() -> tuple[str, str]:
    """The name and the architecture of the GPU."""
    if not torch.cuda.is_available():
        raise CheckError("gpu-check needs an NVIDIA GPU, and PyTorch finds none")
    major, minor = torch.cuda.get_device_capability()
    return torch.cuda.get_device_name(), f"{major}{minor}"


def build(architecture: str) -> None:
    settings = [f"-DSGRAD_GPU_KIT={KIT}", f"-DCMAKE_CUDA_ARCHITECTURES={architecture}"]
    run("configure", ["cmake", "-S", ROOT, "-B", BUILD, *settings])
    jobs = str(len(os.sched_getaffinity(0)))
    run("build", ["cmake", "--build", BUILD, "--parallel", jobs])


def check_kernels(sanitizer: str) -> Row:
    name = f"kernel tests, {sanitizer}" if sanitizer else "kernel tests"
    command: list[str | Path] = [TESTS, "--gtest_brief=1"]
    if sanitizer:
        tool = shutil.which("compute-sanitizer")
        if not tool:
            return Row(name, "NOT RUN", "compute-sanitizer is not on the PATH")
        # Some tests ask for more memory than there is.
        flags = ["--error-exitcode=1", "--report-api-errors=no"]
        command = [tool, f"--tool={sanitizer}", *flags, *command]
    try:
        output = run(name.replace(",", ""), command, CHECK_LIMIT)
    except CheckError as error:
        return Row(name, "FAILED", str(error))
    return Row(name, "passed", " ".join(re.findall(r"PASSED +] (\d+ tests)", output)))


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


def check_program(stem: str) -> Row:
    name = f"program {stem}"
    try:
        output = run(name, [BUILD / f"bin/program-{stem}"], CHECK_LIMIT)
        difference = compare_results(output, KIT / "programs" / stem)
    except CheckError as error:
        return Row(name, "FAILED", str(error))
    return Row(name, "passed", f"within {difference:.0e} of the CPU")


def tabulate_timings(output: str) -> Iterator[Row]:
    timings = [json.loads(line) for line in output.splitlines()]
    for product, target in TARGETS.items():
        ratios = []
        for timing in (one for one in timings if one["product"] == product):
            ms = timing["ms"]
            ratios.append((timing["cusparse_ms"] / ms, timing["torch_ms"] / ms))
            yield Row(
                f"{product}, {timing['matrix']}, width {timing['width']}",
                "agrees",
                f"{timing['entries']:,} entries; cuSPARSE: {timing['algorithm']}",
                (ms, *ratios[-1]),
            )
        means = [statistics.geometric_mean(peer) for peer in zip(*ratios, strict=True)]
        result = "target met" if means[0] >= target else "TARGET MISSED"
        yield Row(
            f"{product}, geometric mean", result, f"target {target}", (None, *means)
        )


def time_products() -> list[Row]:
    script, tool = ROOT / "bench/cuda/products.py", BUILD / "bin/sgrad-cuda-bench"
    try:
        output = run("benchmark", [sys.executable, script, tool], BENCHMARK_LIMIT)
    except CheckError as error:
        return [Row("benchmark", "FAILED", str(error))]
    return list(tabulate_timings(output))


def time_layers() -> list[Row]:
    try:
        output = run("layers", [BUILD / "bin/sgrad-cuda-layers", "1000"], LAYERS_LIMIT)
    except CheckError as error:
        return [Row("layers", "FAILED", str(error))]
    return [
        Row(
            timing["name"],
            "timed",
            f"{timing['gflops']:.0f} useful GFLOP/s" if timing["gflops"] else "",
            (timing["ms"], None, None),
        )
        for timing in map(json.loads, output.splitlines())
    ]


def format_table(rows: Sequence[Row]) -> str:
    lines = [HEADER, *(row.get_cells() for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def main() -> None:
    start = time.monotonic()
    programs = sorted(path.stem for path in KIT.glob("programs/*.o"))
    try:
        gpu, architecture = find_gpu()
        if not programs:
            raise CheckError(f"{KIT} is missing: `make gpu-kit` where LLVM is at hand")
        print(f"Building for {gpu}", file=sys.stderr)
        build(architecture)
    except CheckError as error:
        sys.exit(f"error: {error}")

    print("Testing", file=sys.stderr)
    with ThreadPoolExecutor() as pool:
        kernels = pool.map(check_kernels, ("", *SANITIZERS))
        whole = pool.map(check_program, programs)
        rows = [*kernels, *whole]
    print("Timing", file=sys.stderr)
    rows += time_products() + time_layers()
    print(f"\n{gpu}, in {time.monotonic() - start:.0f} s\n{format_table(rows)}")
    sys.exit(any(row.result == "FAILED" for row in rows))


if __name__ == "__main__":
    main()
