"""What the suites share: running sgrad-run, timing in rounds, and checking."""

import hashlib
import json
import os
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from tables import AS_IT_COMES, OURS, Row, Table, divide, median

T = TypeVar("T")
Array = NDArray[Any]
# One side of a comparison. It runs a round of warm calls, and gives their time in ms.
Side = Callable[[], float]
Peers = Mapping[str, Side]
# The arguments of sgrad-run that name a program and its inputs.
Call = list[str]

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "bench" / "programs"
OTHER = "other build"
MIN_CALLS, MAX_CALLS = 3, 5000
# A slower call is timed only once in a round.
SLOW_MS = 100
# A sparse product tunes itself in its first calls, which should not be the median.
SETTLED_CALLS, SETTLED_MS = 100, 400
# How long the peers' OpenMP threads spin after their last work.
SPIN_SECONDS = 0.2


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

    median_ms: float
    first_ms: float
    compile_ms: float
    peak_bytes: int
    outputs: dict[str, Array]


@dataclass
class Bench:
    """The command line's options, and one suite's files and tables."""

    data: Path | None
    only: str
    threads: int
    rounds: int
    seconds: float
    build: Path
    against: Path | None
    as_it_comes: bool
    paddle: Path
    dgl: Path
    pyg_lib: Path
    scratch: Path
    tables: list[Table] = field(default_factory=list)
    # Whether SparseGrad gets enough calls in a round to finish tuning.
    settles: bool = False
    _peers_idle_at: float = 0

    @property
    def builds(self) -> dict[str, Path]:
        return {OURS: self.build} | ({OTHER: self.against} if self.against else {})

    def add_table(self, key: str, title: str, plain_peer: str = "") -> Table:
        self.tables.append(Table(key, title, plain_peer))
        return self.tables[-1]

    def wants(self, table: Table, case: str) -> bool:
        if self.as_it_comes and not table.plain_peer:
            return False
        return re.search(self.only, f"{table.key} {case}") is not None

    def files(self, pattern: str) -> list[Path]:
        """The data folder's files that match, if there is one."""
        return sorted(self.data.glob(pattern)) if self.data else []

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

    def call(
        self,
        program: Path | str,
        inputs: Sequence[Any],
        *,
        entry: str = "main",
        wrt: Sequence[int] = (),
        cotangents: Sequence[Any] = (),
    ) -> Call:
        """Describes a call of a file, or of a program's text.

        An input is a file, a number, or what `save` takes. Its file is kept until
        the next call is described.
        """
        if isinstance(program, str):
            path = self.scratch / f"{hashlib.sha1(program.encode()).hexdigest()}.mlir"
            path.write_text(program)
            program = path
        call = [str(program), f"--entry={entry}", f"--threads={self.threads}"]
        if wrt:
            call.append(f"--wrt={','.join(map(str, wrt))}")
        for flag, values in (("input", inputs), ("cotangent", cotangents)):
            for i, value in enumerate(values):
                if not isinstance(value, Path | int | float):
                    value = self.save(f"{flag}{i}", value)
                call.append(f"--{flag}={value}")
        return call

    def run(self, call: Call, build: Path | None = None, count: int = 0) -> Run:
        """Times `count` calls after a first one. Without a count, it times one and
        loads the outputs, of which a sparse one gives its stored values."""
        folder = self.scratch / "outputs"
        shutil.rmtree(folder, ignore_errors=True)
        command = [str((build or self.build) / "bin/sgrad-run"), *call]
        command.append(f"--benchmark={1 + max(count, 1)}")
        if count:
            time.sleep(max(self._peers_idle_at - time.monotonic(), 0))
        else:
            command.append(f"--output-dir={folder}")
        report = json.loads(run_command(command).splitlines()[-1])
        keys = ("median_ms", "first_ms", "compile_ms", "peak_bytes")
        outputs = {path.stem: _load(path) for path in folder.glob("*")}
        return Run(**{key: report[key] for key in keys}, outputs=outputs)

    def count_calls(self, ms: float) -> int:
        """How often a round repeats a call that takes about `ms`."""
        if ms > SLOW_MS:
            return 1
        return min(max(round(1000 * self.seconds / ms), MIN_CALLS), MAX_CALLS)

    def program_side(self, call: Call, first: Run, build: Path | None = None) -> Side:
        count = self.count_calls(first.median_ms)
        if self.settles:
            count = max(count, min(SETTLED_CALLS, round(SETTLED_MS / first.median_ms)))
        return lambda: self.run(call, build, count).median_ms

    def peer(self, call: Callable[[], Any], verify: Callable[[Any], None]) -> Side:
        """A side in this process. Its first call is not timed, but verified."""
        warm_up = cache(lambda: verify(call()))

        def time_round() -> float:
            warm_up()
            times: list[float] = []
            while not times or len(times) < self.count_calls(min(times)):
                start = time.perf_counter()
                result = call()
                times.append(1000 * (time.perf_counter() - start))
                del result
            self._peers_idle_at = time.monotonic() + SPIN_SECONDS
            return statistics.median(times)

        return time_round

    def alternate(self, sides: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
        """Runs every side once a round, in an order that reverses each time, so that
        a drift in the machine's speed favours none."""
        results: dict[str, list[T]] = {name: [] for name in sides}
        for i in range(self.rounds):
            for name in list(sides)[:: -1 if i % 2 else 1]:
                results[name].append(sides[name]())
        return results

    def make_row(self, times: Mapping[str, Sequence[float]]) -> Row:
        """Each side's time, and the ratio of the fastest other side to SparseGrad."""
        row = {name: median(rounds) for name, rounds in times.items()}
        if others := [name for name in row if name != OURS]:
            best = min(others, key=lambda name: row[name].value)
            label = f"vs {best if len(others) == 1 else 'best'}"
            row[AS_IT_COMES if self.as_it_comes else label] = divide(
                row[best], row[OURS]
            )
        return row

    def compare(
        self,
        table: Table,
        case: str,
        call: Call,
        make_peers: Callable[[Run], Peers] = lambda _: {},
    ) -> tuple[Run, Row]:
        """Adds the row that times `call` beside its peers, which are given its
        outputs to check. With --against, the other build is the only peer."""
        ours = self.run(call)
        sides = {OURS: self.program_side(call, ours)}
        if self.against:
            for name, theirs in self.run(call, self.against).outputs.items():
                check(f"{case}: the builds' {name}", ours.outputs[name], theirs, 1e-2)
            sides[OTHER] = self.program_side(call, ours, self.against)
        elif self.as_it_comes:
            sides[table.plain_peer] = make_peers(ours)[table.plain_peer]
        else:
            sides.update(make_peers(ours))
        table.rows[case] = self.make_row(self.alternate(sides))
        return ours, table.rows[case]


def _load(path: Path) -> Array:
    loaded = np.load(path)
    return np.asarray(loaded["data"] if path.suffix == ".npz" else loaded)


def run_command(
    command: Sequence[str | Path], text: str = "", *, is_peer: bool = False
) -> str:
    """Runs a command on `text`, and returns what it printed. Only a peer inherits
    the allocator setting: SparseGrad is timed as it comes."""
    env = {k: v for k, v in os.environ.items() if is_peer or k != "GLIBC_TUNABLES"}
    try:
        done = subprocess.run(
            command, input=text, text=True, capture_output=True, env=env
        )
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


def check_outputs(
    ours: Run, names: str, theirs: Sequence[Any], tolerance: float = 1e-4
) -> None:
    """Checks the outputs that `names` lists against a peer's."""
    for name, expected in zip(names.split(), theirs, strict=True):
        check(name, ours.outputs[name], expected, tolerance)


def random_array(*shape: int, seed: int = 0) -> Array:
    """Uniform in [-1, 1)."""
    values = np.random.default_rng([seed, *shape]).random(shape, np.float32)
    values *= 2
    values -= 1
    return values
