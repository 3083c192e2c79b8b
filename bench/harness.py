"""What the suites share: running sgrad-run, timing, checking and tables."""

import json
import platform
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

Array = NDArray[Any]

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "bench" / "programs"
MIN_CALLS, MAX_CALLS = 3, 2000
# A slower call is timed only once, after the first.
SLOW_MS = 600


class BenchError(Exception):
    """A program failed, or two results disagree."""


@dataclass
class Voxels:
    """A hybrid COO tensor: `coords` is [sparse dimensions, entries]."""

    coords: Array
    data: Array
    shape: tuple[int, ...]


@dataclass
class Run:
    """What sgrad-run measured, and its files' values: result0, grad1, ..."""

    ms: float
    first_ms: float
    compile_ms: float
    peak_bytes: int
    outputs: dict[str, Array]


@dataclass
class Bench:
    """The command line's options, and a folder for one suite's files."""

    data: Path | None
    only: str
    threads: int
    seconds: float
    tool: Path
    paddle: Path
    scratch: Path

    def wants(self, case: str) -> bool:
        return re.search(self.only, case) is not None

    def files(self, pattern: str) -> list[Path]:
        """The data folder's files that match, if there is one."""
        return sorted(self.data.glob(pattern)) if self.data else []

    def count_calls(self, ms: float) -> int:
        """How often to repeat a call that takes about `ms`."""
        if ms > SLOW_MS:
            return 1
        return min(max(round(1000 * self.seconds / ms), MIN_CALLS), MAX_CALLS)

    def time(
        self, call: Callable[[], Any], verify: Callable[[Any], None] | None = None
    ) -> float:
        """The median in ms, after a first call, whose result goes to `verify`."""
        times: list[float] = []
        while len(times) <= (self.count_calls(min(times)) if times else 0):
            start = time.perf_counter()
            result = call()
            times.append(1000 * (time.perf_counter() - start))
            if verify and len(times) == 1:
                verify(result)
            del result
        return statistics.median(times[1:])

    def save(self, name: str, value: Any) -> Path:
        """Writes an array, a SciPy matrix or `Voxels` for sgrad-run."""
        path = self.scratch / f"{name}.npz"
        if isinstance(value, Voxels):
            np.savez(path, format="coo", **vars(value))
        elif hasattr(value, "nnz"):
            scipy.sparse.save_npz(path, value, compressed=False)
        else:
            path = path.with_suffix(".npy")
            np.save(path, value)
        return path

    def run(
        self,
        program: Path | str,
        inputs: Sequence[Any],
        *,
        entry: str = "main",
        wrt: Sequence[int] = (),
        cotangents: Sequence[Any] = (),
        expected_ms: float = 10,
    ) -> Run:
        """Times a file, or a program's text, with `sgrad-run --benchmark`.

        An input is a file, a number, or what `save` takes. `expected_ms` only
        sets the number of calls. A sparse output gives its stored values.
        """
        if isinstance(program, str):
            (self.scratch / "program.mlir").write_text(program)
            program = self.scratch / "program.mlir"
        folder = self.scratch / "outputs"
        shutil.rmtree(folder, ignore_errors=True)
        command = [
            str(self.tool),
            str(program),
            f"--entry={entry}",
            f"--threads={self.threads}",
            f"--benchmark={self.count_calls(expected_ms)}",
            f"--output-dir={folder}",
        ]
        if wrt:
            command.append(f"--wrt={','.join(map(str, wrt))}")
        for flag, values in (("input", inputs), ("cotangent", cotangents)):
            for i, value in enumerate(values):
                if not isinstance(value, Path | int | float):
                    value = self.save(f"{flag}{i}", value)
                command.append(f"--{flag}={value}")
        # The peers' threads spin for 0.2 s after their last work.
        time.sleep(0.2)
        report = json.loads(run_command(command).splitlines()[-1])
        return Run(
            ms=report["median_ms"],
            first_ms=report["first_ms"],
            compile_ms=report["compile_ms"],
            peak_bytes=report["peak_bytes"],
            outputs={path.stem: _load(path) for path in folder.iterdir()},
        )


def _load(path: Path) -> Array:
    loaded = np.load(path)
    return np.asarray(loaded["data"] if path.suffix == ".npz" else loaded)


def run_command(command: Sequence[str | Path], text: str = "") -> str:
    """Runs a command on `text`, and returns what it printed."""
    try:
        done = subprocess.run(command, input=text, text=True, capture_output=True)
    except OSError as error:
        raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        reason = done.stderr.strip() or f"exit status {done.returncode}"
        raise BenchError(f"{command[0]} failed: {reason}")
    return done.stdout


def check(what: str, ours: Any, theirs: Any, tolerance: float = 1e-4) -> None:
    """Fails unless they agree, relative to the largest magnitude."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if ours.shape != theirs.shape:
        raise BenchError(f"{what}: shapes {ours.shape} and {theirs.shape} differ")
    difference = ours - theirs
    error = max(difference.max(), -difference.min())
    scale = max(theirs.max(), -theirs.min())
    if not error <= tolerance * scale:
        raise BenchError(f"{what}: values up to {scale:.3g} differ by {error:.3g}")


def random_array(*shape: int, seed: int = 0) -> Array:
    """Uniform in [-1, 1)."""
    values = np.random.default_rng([seed, *shape]).random(shape, np.float32)
    values *= 2
    values -= 1
    return values


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return found[1] if found else platform.machine()


class Table:
    """Figures by case, printed as Markdown. A column whose name starts with
    "vs" holds ratios, and gets a geometric mean and a minimum."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.rows: dict[str, Mapping[str, float]] = {}

    def add(self, case: str, figures: Mapping[str, float]) -> None:
        self.rows[case] = figures

    def print(self) -> None:
        if not self.rows:
            return
        columns = list(dict.fromkeys(key for row in self.rows.values() for key in row))
        ratios = {
            column: [row[column] for row in self.rows.values() if column in row]
            for column in columns
            if column.startswith("vs")
        }
        rows = dict(self.rows)
        if ratios and len(rows) > 1:
            for name, reduce in (
                ("geometric mean", statistics.geometric_mean),
                ("minimum", min),
            ):
                rows[name] = {key: reduce(values) for key, values in ratios.items()}
        lines = [["", *columns]]
        for case, row in rows.items():
            lines.append([case, *(_format(key, row.get(key)) for key in columns)])
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        lines.insert(1, ["-" * widths[0], *(":".rjust(w, "-") for w in widths[1:])])
        print(f"\n{self.title}\n")
        for case, *cells in lines:
            padded = [case.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]
            print("|", " | ".join(padded), "|", flush=True)


def _format(column: str, value: float | None) -> str:
    if value is None:
        return ""
    if column.startswith("vs"):
        return f"{value:.2f}x"
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")
