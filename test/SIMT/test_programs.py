"""Whole programs give the CPU's results under the harness, and their PTX assembles."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ["SGRAD_BIN"])
PROGRAMS = sorted((ROOT / "test/CUDA/Programs").glob("*.mlir"))
PTXAS = os.environ.get("SGRAD_PTXAS")
TOLERANCE = {"float32": 2e-5, "float64": 1e-11}

needs_toolkit = pytest.mark.skipif(not PTXAS, reason="no CUDA Toolkit")
each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)


def run(tool, program, *flags, status=0, **variables):
    done = subprocess.run(
        [TOOLS / tool, program, *flags],
        capture_output=True,
        text=True,
        env={**os.environ, **variables},
    )
    assert done.returncode == status, done.stderr
    return done


def simulate(program, *flags, **options):
    return run("sgrad-run-simt", program, "--device", "cuda", *flags, **options)


def load_results(folder):
    results = [np.load(path) for path in sorted(folder.iterdir())]
    assert results
    return results


def assemble(folder):
    """Returns the PTX in `folder`, which must fit the registers of both GPUs."""
    (path,) = folder.glob("*.ptx")
    for chip in ("sm_80", "sm_90"):
        flags = [f"--gpu-name={chip}", "--warn-on-spills", "--warning-as-error"]
        subprocess.run([PTXAS, *flags, path, "-o", folder / "out.cubin"], check=True)
    return path.read_text()


@each_program
def test_results_are_the_cpus_in_any_order_of_threads(program, tmp_path):
    run("sgrad-run", program, "--output-dir", tmp_path / "cpu")
    for seed in "12":
        simulate(program, "--output-dir", tmp_path / seed, SGRAD_SIMT_SEED=seed)
    folders = (load_results(tmp_path / name) for name in ("cpu", "1", "2"))
    for expected, first, second in zip(*folders, strict=True):
        scale = np.abs(expected).max()
        assert np.abs(first - expected).max() < TOLERANCE[expected.dtype.name] * scale
        assert first.tobytes() == second.tobytes()


@needs_toolkit
@each_program
def test_ptx_assembles_without_spills(program, tmp_path):
    simulate(program, SGRAD_SIMT_PTX=str(tmp_path))
    ptx = assemble(tmp_path)
    assert ".entry" in ptx
    assert not re.search(r"\.extern|\b(atom|red|bar|shfl)\.", ptx)


@pytest.fixture
def square_root(tmp_path):
    path = tmp_path / "root.mlir"
    path.write_text("""
        func.func @main() -> tensor<9xf32> {
          %x = sgrad.iota : () -> tensor<9xf32>
          %y = math.sqrt %x : tensor<9xf32>
          return %y : tensor<9xf32>
        }""")
    return path


@needs_toolkit
def test_square_roots_are_rounded_correctly(square_root, tmp_path):
    simulate(square_root, SGRAD_SIMT_PTX=str(tmp_path))
    assert set(re.findall(r"\bsqrt\.\S+", assemble(tmp_path))) == {"sqrt.rn.f32"}


def test_a_missing_libdevice_is_an_error(square_root, tmp_path):
    folder = str(tmp_path)
    done = simulate(square_root, status=1, SGRAD_SIMT_PTX=folder, CUDA_HOME=folder)
    assert "libdevice" in done.stderr and "CUDA_HOME" in done.stderr


def test_without_a_gpu_there_is_one_error_and_no_result(square_root):
    flags = ["--device", "cuda"]
    done = run("sgrad-run", square_root, *flags, status=1, CUDA_VISIBLE_DEVICES="")
    assert re.fullmatch(r".*error: .*CUDA.*\n", done.stderr)
    assert not done.stdout
