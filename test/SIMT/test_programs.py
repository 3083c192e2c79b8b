"""Whole programs give the CPU's results under the harness, and their PTX assembles."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ["SGRAD_BIN"])
PROGRAMS = sorted((ROOT / "test/CUDA/Programs").glob("*.mlir"))
PTXAS = os.environ.get("SGRAD_PTXAS")
TOLERANCE = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-11}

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
    """Returns the PTX in `folder`, which must fit the registers of each GPU."""
    (path,) = folder.glob("*.ptx")
    for chip in ("sm_80", "sm_90", "sm_100"):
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
    assert not re.search(r"\.extern|\b(atom|red|bar\.sync)\b", ptx)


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


@needs_toolkit
def test_a_stale_cuda_home_gives_way_to_the_builds_toolkit(square_root, tmp_path):
    simulate(square_root, SGRAD_SIMT_PTX=str(tmp_path), CUDA_HOME=str(tmp_path))
    assert "sqrt" in assemble(tmp_path)


def test_an_unreadable_libdevice_is_an_error(square_root, tmp_path):
    folder = str(tmp_path)
    (tmp_path / "nvvm/libdevice").mkdir(parents=True)
    (tmp_path / "nvvm/libdevice/libdevice.10.bc").write_text("not bitcode")
    done = simulate(square_root, status=1, SGRAD_SIMT_PTX=folder, CUDA_HOME=folder)
    assert "libdevice" in done.stderr and "CUDA_HOME" in done.stderr


def test_without_a_gpu_there_is_one_error_and_no_result(square_root):
    flags = ["--device", "cuda"]
    done = run("sgrad-run", square_root, *flags, status=1, CUDA_VISIBLE_DEVICES="")
    assert re.fullmatch(r".*error: .*CUDA.*\n", done.stderr)
    assert not done.stdout


UNARY = """absf acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2
    expm1 floor log log10 log1p log2 round roundeven rsqrt sin sinh sqrt tan tanh
    trunc"""
FLOAT_OPS = [
    *(f"math.{op} %x : T" for op in UNARY.split()),
    *(f"math.{op} %x, %y : T" for op in ("atan2", "copysign", "powf")),
    *(f"arith.{op} %x, %y : T" for op in ("divf", "remf", "maximumf", "minimumf")),
    *(f"arith.{op} %x, %y : T" for op in ("maxnumf", "minnumf")),
    "math.fma %x, %y, %x : T",
    "math.clampf %x to [%y, %y] : T",
    "math.fpowi %x, %i32 : T, tensor<8xi32>",
    "math.fpowi %x, %i64 : T, tensor<8xi64>",
    *(f"math.{op} %x : T" for op in ("isnan", "isinf", "isfinite", "isnormal")),
]
INTEGER_OPS = [
    *(f"math.{op} %x : T" for op in ("absi", "ctlz", "cttz", "ctpop")),
    *(f"arith.{op} %x, %y : T" for op in ("divsi", "remsi", "divui", "remui")),
    *(f"arith.{op} %x, %y : T" for op in ("ceildivsi", "ceildivui", "floordivsi")),
]


@pytest.mark.parametrize("element", ["f32", "f64", "i8", "i32", "i64"])
def test_upstream_scalar_ops_agree_with_the_cpu(element, tmp_path):
    is_float = element[0] == "f"
    ops = FLOAT_OPS if is_float else INTEGER_OPS
    types = ", ".join("tensor<8xi1>" if ".is" in op else "T" for op in ops)
    program = tmp_path / "ops.mlir"
    text = "\n".join(
        [
            "func.func @main(%x: T, %y: T, %i32: tensor<8xi32>, %i64: tensor<8xi64>)",
            f"-> ({types}) {{",
            *(f"%r{k} = {op}" for k, op in enumerate(ops)),
            f"return {', '.join(f'%r{k}' for k in range(len(ops)))} : {types} }}",
        ]
    )
    program.write_text(text.replace("T", f"tensor<8x{element}>"))
    integers = np.array([-7, 3, 1, -1, 2, 9, -4, 5])
    x = np.array([-2.5, -0.5, 0, 0.25, 1, 3.5, np.inf, np.nan])
    x = x if is_float else integers
    flags = []
    for k, array in enumerate([x, np.roll(x, 3), integers, integers]):
        np.save(tmp_path / f"{k}.npy", array)
        flags += ["--input", tmp_path / f"{k}.npy"]

    run("sgrad-run", program, *flags, "--output-dir", tmp_path / "cpu")
    variables = {"SGRAD_SIMT_PTX": str(tmp_path)} if PTXAS else {}
    simulate(program, *flags, "--output-dir", tmp_path / "gpu", **variables)
    for k, op in enumerate(ops):
        cpu, gpu = (np.load(tmp_path / on / f"result{k}.npy") for on in ("cpu", "gpu"))
        tolerance = TOLERANCE.get(cpu.dtype.name, 0)
        np.testing.assert_allclose(gpu * 1, cpu * 1, rtol=tolerance, err_msg=op)
    if PTXAS:
        assemble(tmp_path)


def test_the_gcn_example_trains_with_the_cpus_losses(tmp_path):
    losses = {}
    for tool, device in (("sgrad-run", "cpu"), ("sgrad-run-simt", "cuda")):
        command = [sys.executable, ROOT / "examples/gcn/train.py", "--epochs=5"]
        command += [f"--tool={TOOLS / tool}", f"--device={device}"]
        subprocess.run([*command, f"--output={tmp_path / device}"], check=True)
        losses[device] = np.load(tmp_path / device / "losses.npy")
    assert len(losses["cpu"]) == 5 and losses["cpu"][-1] < losses["cpu"][0]
    np.testing.assert_allclose(losses["cuda"], losses["cpu"], rtol=1e-5)
