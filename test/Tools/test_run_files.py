"""sgrad-run reads what NumPy and SciPy write, and they read what it writes."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import resource
import signal
import subprocess
import tarfile
import textwrap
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


@pytest.mark.parametrize("shape", [(4, 6), (6, 4), (2, 2)])
def test_every_format_of_save_npz(run, shape):
    dense = np.arange(24.0)[: shape[0] * shape[1]].reshape(shape) % 5
    # The padding of a diagonal holds anything, and may be short or long.
    arrays = [
        sp.dia_array(dense),
        sp.dia_array((np.arange(9.0).reshape(3, 3), [-1, 0, 2]), shape),
        sp.dia_array((np.ones((3, 9)), [-50, 1, 50]), shape),
        sp.dia_array(shape),
        sp.bsr_array(dense, blocksize=(2, 1)),
        sp.bsr_array(dense, blocksize=(2, 2)),
        sp.bsr_array(shape),
    ]
    for i, array in enumerate(arrays):
        sp.save_npz(f"{i}.npz", array)
    program = identity(["tensor<?x?xf32, #CSR>"] * len(arrays))
    run(program, *inputs(f"{i}.npz" for i in range(len(arrays))), "--output-dir=out")
    for i, array in enumerate(arrays):
        result = sp.load_npz(f"out/result{i}.npz")
        np.testing.assert_array_equal(result.toarray(), array.toarray())
        assert result.nnz == array.tocoo().nnz


def read(run, source, type="tensor<?x?xf64>"):
    run(identity([type]), f"--input={source}", "--output-dir=out")
    return np.load("out/result0.npy").tolist()


def csr_members(prefix, matrix):
    parts = "data", "indices", "indptr", "shape"
    return {prefix + part: getattr(sp.csr_array(matrix), part) for part in parts}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_gives_the_tensor_that_fits(run, save):
    extras = {"labels": [4, 5, 6], "names": ["a", "b"], "metadata": {"year": 2000}}
    coo = sp.coo_array(MATRIX)
    for members in (
        {"points": np.asfortranarray(MATRIX)},
        csr_members("adj_", MATRIX),
        csr_members("adj_matrix.", MATRIX),
        {part: getattr(coo, part) for part in ("row", "col", "data", "shape")},
    ):
        save("a.npz", **members, **extras)
        assert read(run, "a.npz") == MATRIX.tolist()
        assert read(run, "a.npz:labels", "tensor<?xi32>") == [4, 5, 6]
    save("a.npz", MATRIX, 2.5)
    assert read(run, "a.npz") == MATRIX.tolist()
    assert read(run, "a.npz", "f32") == read(run, "a.npz:arr_1", "f32") == 2.5


def test_a_choice_of_members_is_listed(run):
    graph = np.eye(3, k=1)
    members = csr_members("adj_", graph) | csr_members("attr_", MATRIX)
    np.savez("a:b.npz", **members, labels=[4, 5, 6], idx_to_node={0: "a"})
    program = identity(["tensor<?x?xf64>"])
    held = "holds 'adj' (sparse 3x3), 'attr' (sparse 3x4), 'labels' (3)"
    message = run(program, "--input=a:b.npz", status=1)
    assert held in message
    assert read(run, message.split()[-1]) == graph.tolist()
    assert read(run, "a:b.npz:attr") == MATRIX.tolist()
    assert read(run, "a:b.npz", "tensor<?x4xf32>") == MATRIX.tolist()
    assert read(run, "a:b.npz", "tensor<?xi64>") == [4, 5, 6]
    assert read(run, "a:b.npz:adj_indices", "tensor<?xi64>") == [1, 2]
    assert held in run(program, "--input=a:b.npz:features", status=1)
    assert held in run(identity(["tensor<7xf32>"]), "--input=a:b.npz", status=1)


@pytest.mark.parametrize(
    ("source", "members", "cause"),
    [
        ("a.npz", {}, "holds no NumPy array of numbers"),
        ("a.npz", csr_members("", MATRIX), "tells CSR from CSC"),
        ("a.npz", {"adj": sp.csr_array(MATRIX)}, "scipy.sparse.save_npz"),
        ("a.npz", {"adj": sp.csr_array(MATRIX), "x": MATRIX}, "'adj' (unreadable)"),
        ("a.npz", {"z": MATRIX * 1j, "x": MATRIX}, "'z' (unreadable)"),
        ("a.npz:notes", {"notes": {}, "x": MATRIX}, "'notes': the array holds pickled"),
        ("a.npz", csr_members("a_", MATRIX) | {"a_shape": [3, 2]}, "'a_indices' holds"),
        ("a.npy:x", {}, "no .npz archive"),
        ("b.npz:x", {}, "b.npz:x: cannot read"),
    ],
)
def test_no_member_is_guessed(run, source, members, cause):
    np.savez("a.npz", **members)
    np.save("a.npy", MATRIX)
    assert cause in run(identity(["tensor<?x?xf64>"]), f"--input={source}", status=1)


def test_scipy_loads_a_result_that_is_no_matrix(run):
    batches = np.stack([MATRIX, np.eye(3, 4)])
    np.save("x.npy", batches)
    run(identity(["tensor<2x3x4xf32, #Batched>"]), "--input=x.npy", "--output-dir=o")
    assert np.load("o/result0.npz")["_is_array"]
    if np.lib.NumpyVersion(scipy.__version__) < "1.15.0":
        pytest.skip("this SciPy has no sparse arrays of three dimensions")
    np.testing.assert_array_equal(sp.load_npz("o/result0.npz").toarray(), batches)


@pytest.mark.parametrize("streams", [1, 3])
def test_gzip(run, streams):
    dense = np.tile(MATRIX, (500, 1))
    scipy.io.mmwrite("plain.mtx", sp.coo_array(dense))
    parts = np.array_split(np.fromfile("plain.mtx", np.uint8), streams)
    Path("a.mtx.gz").write_bytes(b"".join(gzip.compress(part) for part in parts))
    program = """func.func @main(%a: tensor<?x?xf32> {sgrad.name = "a"})
        -> tensor<?x?xf32> { return %a : tensor<?x?xf32> }"""
    for flag in ("--input=a.mtx.gz", "--input-dir=."):
        run(program, flag, "--output-dir=out")
        np.testing.assert_array_equal(np.load("out/result0.npy"), dense)


TEXT = b"%%MatrixMarket matrix array real general\n1 1\n5\n"
GZIP = gzip.compress(TEXT, mtime=0)


@pytest.mark.parametrize(
    ("cause", "content"),
    [
        ("cut short", GZIP[:2]),
        ("cut short", GZIP[:-3]),
        ("damaged", GZIP[:-8] + bytes(8)),
        ("damaged", GZIP + b"more"),
        ("empty", gzip.compress(b"")),
        ("limit", gzip.compress(bytes(1 << 22))),
        ("tar archive", gzip.compress(tarfile.TarInfo("a.mtx").tobuf())),
        ("binary", bz2.compress(TEXT)),
        ("binary", lzma.compress(TEXT)),
        ("binary", pickle.dumps(MATRIX)),
        ("UTF-16", TEXT.decode().encode("utf-16")),
        ("edge list", b"0 1\n1 2\n"),
        ("edge list", gzip.compress(b"# Nodes: 3\n0\t1\n")),
        ("edge list", b"\xef\xbb\xbfsource,target,weight\r\n0,1,0.5\r\n"),
        ("starts with 'some words'", b"some words\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_not_quoted(run, cause, content):
    Path("a").write_bytes(content)
    program = identity(["tensor<?x?xf32>"])
    message = run(program, "--input=a", "--memory-limit=1M", status=1)
    assert cause in message and message.isascii() and "\\x" not in message


def test_the_advice_converts_an_edge_list(run):
    Path("edges.txt").write_text("# A path.\n0 1\n1 2\n")
    program = identity(["tensor<?x?xf32>"])
    advice = run(program, "--input=edges.txt", status=1).split("\n", 1)[1]
    exec(textwrap.dedent(advice), {"numpy": np, "scipy": scipy, "FILE": "edges.txt"})
    run(program, "--input=graph.npz", "--output-dir=out")
    np.testing.assert_array_equal(np.load("out/result0.npy"), np.eye(3, k=1))


def test_results_go_through_links_and_into_pipes(run):
    Path("out").mkdir()
    Path("kept.npy").touch(0o600)
    Path("out/result0.npy").symlink_to("../kept.npy")
    os.mkfifo("out/result1.npy")
    reader = os.open("out/result1.npy", os.O_RDONLY | os.O_NONBLOCK)
    with open(reader, "rb") as pipe:
        run(identity(["f32", "f32"]), *inputs([1, 2]), "--output-dir=out")
        assert np.load(io.BytesIO(pipe.read())) == 2
    assert Path("out/result0.npy").is_symlink() and Path("out/result1.npy").is_fifo()
    assert np.load("kept.npy") == 1 and os.stat("kept.npy").st_mode & 0o777 == 0o600


def test_two_results_cannot_be_one_file(run):
    Path("out").mkdir()
    Path("out/result1.npy").symlink_to("result0.npy")
    flags = [*inputs([1, 2]), "--output-dir=out"]
    assert "different files" in run(identity(["f32", "f32"]), *flags, status=1)
    assert os.listdir("out") == ["result1.npy"]
