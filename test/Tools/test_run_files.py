"""sgrad-run reads what NumPy and SciPy write, and they read what it writes."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

MATRIX = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 1, 0]])


def identity(types):
    arguments = ", ".join(f"%x{i}: {t}" for i, t in enumerate(types))
    values = ", ".join(f"%x{i}" for i in range(len(types)))
    listed = ", ".join(types)
    return (
        f"func.func @main({arguments}) -> ({listed}) {{ return {values} : {listed} }}"
    )


def inputs(names):
    return [f"--input={name}" for name in names]


def test_every_dtype_and_order(run):
    cube = np.arange(24).reshape(2, 3, 4) % 5
    arrays = [
        cube.astype(order + kind, order=layout)
        for kind in [
            "?",
            "i1",
            "i2",
            "i4",
            "i8",
            "u1",
            "u2",
            "u4",
            "u8",
            "f2",
            "f4",
            "f8",
        ]
        for order, layout in [("<", "C"), (">", "F")]
    ]
    for i, array in enumerate(arrays):
        with open(f"{i}.npy", "wb") as file:
            np.lib.format.write_array(file, array, version=(1 + i % 3, 0))
    program = identity(["tensor<2x?x4xf32>"] * len(arrays))
    run(program, *inputs(f"{i}.npy" for i in range(len(arrays))), "--output-dir=out")
    for i, array in enumerate(arrays):
        result = np.load(f"out/result{i}.npy")
        np.testing.assert_array_equal(result, array.astype("f4"), strict=True)


@pytest.mark.parametrize("layout", ["CSR", "CSC", "COO", ""])
def test_any_file_feeds_any_layout(run, layout):
    np.save("dense.npy", MATRIX)
    scipy.io.mmwrite("array.mtx", MATRIX)
    scipy.io.mmwrite("coordinate.mtx", sp.coo_array(MATRIX))
    for kind in ("coo", "csr", "csc"):
        sp.save_npz(f"{kind}.npz", sp.coo_array(MATRIX).asformat(kind))
    names = sorted(os.listdir())
    tensor = f"tensor<?x4xf64{', #' if layout else ''}{layout}>"
    run(identity([tensor] * len(names)), *inputs(names), "--output-dir=out")
    for i in range(len(names)):
        if layout:
            result = sp.load_npz(f"out/result{i}.npz")
            assert (result.format, result.nnz) == (layout.lower(), 4)
            np.testing.assert_array_equal(result.toarray(), MATRIX)
        else:
            np.testing.assert_array_equal(np.load(f"out/result{i}.npy"), MATRIX)


def test_batches_round_trip(run):
    batches = np.stack([MATRIX, np.eye(3, 4)])
    np.save("x.npy", batches)
    program = identity(["tensor<2x3x4xf32, #Batched>"])
    run(program, "--input=x.npy", "--output-dir=first")
    run(program, "--input=first/result0.npz", "--output-dir=second")
    first, second = (Path(name, "result0.npz") for name in ("first", "second"))
    assert first.read_bytes() == second.read_bytes()
    np.testing.assert_array_equal(np.load(second)["coords"], np.nonzero(batches))


def test_scalars(run):
    np.save("x.npy", 2.5)
    program = identity(["i64", "f32", "i1", "index", "tensor<f64>"])
    run(
        program,
        "--input",
        "-7",
        *inputs(["x.npy", "true", 3, "1e-3"]),
        "--output-dir=o",
    )
    results = [np.load(f"o/result{i}.npy") for i in range(5)]
    assert [r.item() for r in results] == [-7, 2.5, True, 3, 1e-3]
    assert [r.dtype for r in results] == ["i8", "f4", "?", "i8", "f8"]
    assert "1.5" in run(identity(["i64"]), "--input=1.5", status=1)
    assert "neither a number" in run(identity(["f32"]), "--input=1,5", status=1)


NAMED = """
func.func @step(%w: tensor<2xf32> {sgrad.name = "w"}, %d: tensor<f32> {sgrad.name = "d"})
    -> (tensor<2xf32> {sgrad.name = "w"}) {
  %0 = sgrad.add %w, %d : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}"""


def test_saved_results_load_again_by_name(run):
    folder = "a b;$(c) %d"
    np.save("start.npy", [1, 2])
    run(NAMED, "--input=start.npy", "--input=1", "--output-dir", folder)
    run(NAMED, "--input-dir", folder, "--input=10", "--output-dir", folder)
    assert os.listdir(folder) == ["w.npy"]
    assert np.load(f"{folder}/w.npy").tolist() == [12, 13]
    assert "parameter 1 'd'" in run(NAMED, "--input-dir", folder, status=1)
    Path(folder, "w.mtx").touch()
    assert "remove one" in run(NAMED, "--input-dir", folder, "--input=1", status=1)


def test_a_name_cannot_leave_the_folder(run):
    program = (
        'func.func @main(%x: f32) -> (f32 {sgrad.name = "../x"}) { return %x : f32 }'
    )
    assert "../x" in run(program, "--input=1", "--output-dir=out", status=1)
    assert os.listdir() == ["f.mlir"]


@pytest.mark.parametrize("large", ["tensor<?x?xf64>", "tensor<?x?xf64, #CSR>"])
def test_a_full_disk_changes_no_file(run, large):
    np.save("large.npy", np.ones((100, 100)))
    Path("out").mkdir()
    Path("out/result0.npy").write_text("earlier")
    message = run(
        identity(["f32", large]),
        *inputs([1, "large.npy"]),
        "--output-dir=out",
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert "out/result1.np" in message
    assert os.listdir("out") == ["result0.npy"]
    assert Path("out/result0.npy").read_text() == "earlier"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_changes_no_file(stop):
    Path("f.mlir").write_text("""
    func.func @main(%x: f32) -> (f32, tensor<100000000xf32>) {
      %large = tensor.splat %x : tensor<100000000xf32>
      return %x, %large : f32, tensor<100000000xf32>
    }""")
    Path("out").mkdir()
    Path("out/result0.npy").write_text("earlier")
    tool = Path(os.environ["SGRAD_BIN"], "sgrad-run")
    with subprocess.Popen(
        [tool, "f.mlir", "--input=1", "--output-dir=out"],
        # A shell starts its background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # The first result is written, and the second is under way.
        while len(os.listdir("out")) < 3 and process.poll() is None:
            pass
        process.send_signal(stop)
    assert process.returncode == -stop
    left = os.listdir("out")
    if stop == signal.SIGKILL:
        left = [name for name in left if not name.startswith(".sgrad-")]
    assert left == ["result0.npy"]
    assert Path("out/result0.npy").read_text() == "earlier"


def test_names_stay_text(run):
    name = "$(touch a) `touch b`; 'c' %%.npy"
    np.save(name, np.ones(2))
    run(identity(["tensor<2xf64>"]), f"--input={name}", f"--output-dir={name}.d")
    assert sorted(os.listdir()) == [name, f"{name}.d", "f.mlir"]
    assert np.load(f"{name}.d/result0.npy").tolist() == [1, 1]


@pytest.mark.parametrize("name", ["sgrad-run", "sgrad-opt", "sgrad-compile"])
def test_a_program_as_windows_saves_it(name):
    program = "// A comment.\nfunc.func @main() { return }\n"
    flags = ["-o", "f.o"] if name == "sgrad-compile" else []
    command = [Path(os.environ["SGRAD_BIN"], name), "f.mlir", *flags]
    outputs = []
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n")):
        Path("f.mlir").write_text(program, encoding, newline=newline)
        printed = subprocess.run(command, check=True, capture_output=True).stdout
        outputs.append(Path("f.o").read_bytes() if flags else printed)
    assert outputs[0] == outputs[1]


def test_the_memory_limit_covers_files(run):
    sp.save_npz("x.npz", sp.coo_array((20000, 20000)))
    program = identity(["tensor<?x?xf32>"])
    message = run(program, "--input=x.npz", "--memory-limit=64M", status=1)
    assert "x.npz" in message and "limit" in message
