import os
import subprocess
from pathlib import Path

import pytest

ENCODINGS = """
#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
#CSC = #sparse_tensor.encoding<{map = (i, j) -> (j: dense, i: compressed)}>
#COO = #sparse_tensor.encoding<{map = (i, j) -> (i: compressed(nonunique), j: singleton)}>
#Batched = #sparse_tensor.encoding<{map = (b, i, j) -> (b: dense, i: dense, j: compressed)}>
"""


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tool():
    """Runs a tool on a program's text, and checks the exit status."""

    def run(name, program, *flags, status=0, **options):
        Path("f.mlir").write_text(ENCODINGS + program)
        done = subprocess.run(
            [Path(os.environ["SGRAD_BIN"], name), "f.mlir", *map(str, flags)],
            capture_output=True,
            text=True,
            **options,
        )
        assert done.returncode == status, done.stderr
        assert status == 0 or "error" in done.stderr
        return done.stderr if status else done.stdout

    return run


@pytest.fixture
def run(tool):
    return lambda *args, **options: tool("sgrad-run", *args, **options)
