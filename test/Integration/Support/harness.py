"""Describes tensors and programs, and runs them with sgrad-run."""

import importlib
import json
import math
import os
import select
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest
import scipy.sparse

ROOT = Path(__file__).resolve().parents[3]
BIN = Path(os.environ.get("SGRAD_BIN", ROOT / "build/bin"))
TIMEOUT = 300
ELEMENTS = {
    "float32": "f32",
    "float64": "f64",
    "int32": "i32",
    "int64": "i64",
    "bool": "i1",
}

needs_harness = pytest.mark.skipif(
    not (BIN / "sgrad-run-simt").exists(), reason="the CUDA harness is not built"
)


def import_package():
    if "ASAN_OPTIONS" in os.environ:
        pytest.skip("Python cannot load AddressSanitizer", allow_module_level=True)
    return importlib.import_module("sparsegrad")


def encoding(layout, sparse_rank, rank):
    dims = [f"d{i}" for i in range(rank)]
    if layout == "coo":
        kinds = ["compressed"] + ["singleton"] * (sparse_rank - 1)
        kinds = [f"{kind}(nonunique)" for kind in kinds[:-1]] + kinds[-1:]
    else:
        kinds = ["dense"] * (sparse_rank - 1) + ["compressed"]
    kinds += ["dense"] * (rank - sparse_rank)
    order = [dims[1], dims[0], *dims[2:]] if layout == "csc" else dims
    levels = ", ".join(f"{dim}: {kind}" for dim, kind in zip(order, kinds, strict=True))
    return f"#sparse_tensor.encoding<{{map = ({', '.join(dims)}) -> ({levels})}}>"


def tensor_type(shape, element, layout=None, sparse_rank=0):
    text = "".join(f"{'?' if size is None else size}x" for size in shape) + element
    suffix = f", {encoding(layout, sparse_rank, len(shape))}" if layout else ""
    return f"tensor<{text}{suffix}>"


PREAMBLE = "".join(
    f"#{name.upper()} = {encoding(name, 2, 2)}\n" for name in ("coo", "csr", "csc")
)


@dataclass(frozen=True)
class Tensor:
    """Dense data; a sparse tensor stores the blocks that `mask` selects."""

    data: np.ndarray
    layout: str | None = None
    mask: np.ndarray | None = None

    @property
    def is_float(self):
        return self.data.dtype.kind == "f"

    def to(self, dtype):
        return replace(self, data=self.data.astype(dtype)) if self.is_float else self

    def type(self, dynamic=False):
        # Only a static 1 broadcasts.
        shape = [None if dynamic and size != 1 else size for size in self.data.shape]
        rank = self.mask.ndim if self.layout else 0
        return tensor_type(shape, ELEMENTS[self.data.dtype.name], self.layout, rank)

    def save(self, stem):
        if not self.layout:
            np.save(f"{stem}.npy", self.data)
            return f"{stem}.npy"
        coords = np.argwhere(self.mask).T
        np.savez(
            stem,
            format=b"coo",
            shape=self.data.shape,
            coords=coords,
            data=self.data[self.mask],
        )
        return f"{stem}.npz"


@dataclass(frozen=True)
class Scalar:
    element: str
    value: int | float
    is_float = False

    def to(self, dtype):
        return self

    def type(self, dynamic=False):
        return self.element

    def save(self, stem):
        return str(self.value)


@dataclass(frozen=True)
class Vast:
    """The file of a sparse tensor that is too large to hold as dense data."""

    content: bytes
    is_float = True

    def save(self, stem):
        Path(f"{stem}.npz").write_bytes(self.content)
        return f"{stem}.npz"


def load(path):
    if path.suffix == ".npy":
        return Tensor(np.load(path))
    file = np.load(path)
    if math.prod(max(size, 1) for size in file["shape"].tolist()) >= 2**30:
        return Vast(path.read_bytes())
    layout = file["format"].item().decode()
    if layout == "bsr":
        entries = scipy.sparse.load_npz(path).tocoo()
        file = {"shape": entries.shape, "data": entries.data}
        coords = (entries.row, entries.col)
    elif "indptr" in file:
        major = np.repeat(np.arange(len(file["indptr"]) - 1), np.diff(file["indptr"]))
        coords = (major, file["indices"])[:: 1 if layout == "csr" else -1]
    else:
        coords = (
            tuple(file["coords"]) if "coords" in file else (file["row"], file["col"])
        )
    data = np.zeros(file["shape"], file["data"].dtype)
    mask = np.zeros(data.shape[: len(coords)], bool)
    data[coords], mask[coords] = file["data"], True
    return Tensor(data, layout, mask)


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    outputs: dict = field(default_factory=dict)

    def __getitem__(self, name):
        return self.outputs[name].data


class Batch:
    """A process that runs one command line of sgrad-run after another."""

    def __init__(self, *arguments):
        self.command, self.process = [BIN / "sgrad-run-batch", *arguments], None

    def run(self, command, folder):
        if not self.process or self.process.poll() is not None:
            self.process = subprocess.Popen(
                self.command, stdin=PIPE, stdout=PIPE, text=True
            )
        files = folder / "stdout", folder / "stderr"
        request = json.dumps([*map(str, [*files, *command])])
        print(request, file=self.process.stdin, flush=True)
        if not select.select([self.process.stdout], [], [], TIMEOUT)[0]:
            self.process.kill()
        status = int(self.process.stdout.readline() or self.process.wait())
        return status, *(file.read_text(errors="replace") for file in files)

    def close(self):
        if self.process and self.process.poll() is None:
            self.process.communicate()
            assert self.process.returncode == 0


BATCHES = {False: Batch(), True: Batch(BIN.parent / "lib/libSparseGradSIMT.so")}


def execute(command, folder, cuda):
    # MLIR's own flags outlast a run.
    if not any(str(word).startswith("--mlir") for word in command):
        return BATCHES[cuda].run(command, folder)
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=TIMEOUT
    )
    return done.returncode, done.stdout, done.stderr


def attempt(program, inputs=(), *flags, wrt=(), cotangents=(), tangents=(), cuda=False):
    """Runs @main of a text or a file. An input is a `Tensor`, a `Scalar`, an array
    or a literal."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "model.mlir").write_bytes(
            program.read_bytes()
            if isinstance(program, Path)
            else (PREAMBLE + program).encode()
        )
        command = (
            [BIN / "sgrad-run-simt", "--device=cuda"] if cuda else [BIN / "sgrad-run"]
        )
        command += [folder / "model.mlir", f"--output-dir={folder / 'out'}", *flags]
        if wrt:
            command.append(f"--wrt={','.join(map(str, wrt))}")
        lists = {"input": inputs, "cotangent": cotangents, "tangent": tangents}
        for flag, values in lists.items():
            for i, value in enumerate(values):
                if isinstance(value, np.ndarray):
                    value = Tensor(value)
                if isinstance(value, Tensor | Scalar | Vast):
                    value = value.save(folder / f"{flag}{i}")
                command.append(f"--{flag}={value}")
        done = execute(command, folder, bool(cuda))
        outputs = {path.stem: load(path) for path in folder.glob("out/*")}
    return Run(*done, outputs)


def run(program, *args, **options):
    result = attempt(program, *args, **options)
    assert result.status == 0, f"{result.stderr}\n{program}"
    return result


def refusal(program, *args, **options):
    """The located message of a run that must fail."""
    result = attempt(program, *args, **options)
    assert result.status == 1 and not result.outputs, result.stderr
    assert "model.mlir:" in result.stderr and "error" in result.stderr, result.stderr
    return result.stderr


def assert_close(actual, expected, tolerance, what=""):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, what
    finite = expected[np.isfinite(expected)].astype(np.float64)
    scale = max(np.sqrt(np.mean(finite**2)) if finite.size else 0, 0.01)
    np.testing.assert_allclose(
        actual, expected, rtol=tolerance, atol=tolerance * scale, err_msg=what
    )


def assert_same(actual, expected, tolerance):
    """Of two runs: the same outputs, patterns and, within `tolerance`, values."""
    assert actual.outputs.keys() == expected.outputs.keys()
    for name, tensor in expected.outputs.items():
        np.testing.assert_array_equal(actual.outputs[name].mask, tensor.mask, name)
        assert_close(actual[name], tensor.data, tolerance, name)


def assert_tangents_match(forward, tangents, reverse, cotangents):
    """Of a run in each mode: g · (J t) must equal (g J) · t."""

    def dot(done, prefix, seeds):
        names = sorted(name for name in done.outputs if name.startswith(prefix))
        pairs = zip(names, seeds, strict=True)
        return sum(np.sum(done[name] * seed.data) for name, seed in pairs)

    assert_close(forward["result0"], reverse["result0"], 1e-11)
    assert_close(
        dot(forward, "tangent", cotangents), dot(reverse, "grad", tangents), 1e-10
    )


class Draw:
    """Seeded operands, in f64 with values that f32 holds exactly."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def dense(self, *shape, low=-2.0, high=2.0):
        values = self.random.uniform(low, high, shape)
        return Tensor(np.array(values, np.float32).astype(np.float64))

    def sparse(self, layout, *shape, block=(), density=0.45, **bounds):
        mask = self.random.random(shape) < density
        data = self.dense(*shape, *block, **bounds).data
        data[~mask] = 0
        return Tensor(data, layout, mask)

    def indices(self, size, *shape, dtype=np.int64):
        return Tensor(np.array(self.random.integers(size, size=shape), dtype))
