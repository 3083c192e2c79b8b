"""The examples, in a temporary folder, against an installed and then moved tree."""

import json
import os
import shutil
import site
import socket
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["SGRAD_BIN"]).parent
ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}


def run(*command, env=None, **options):
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        env=ENVIRONMENT | (env or {}),
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_stands_alone(folder):
    """Nothing in it may lead back to the checkout or the build tree."""
    for path in folder.rglob("*"):
        if path.suffix == ".cmake":
            text = path.read_text().replace(str(ROOT / ".cache"), "")
            assert str(ROOT) not in text and str(BUILD) not in text, path
        elif path.suffix == ".so" or path.parent.name == "bin":
            assert str(BUILD) not in run("readelf", "--dynamic", path), path


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with blank") / "examples"
    return shutil.copytree(ROOT / "examples/embedding", folder)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return next(folder.glob("SparseGrad-*/bin")).parent.rename(folder / "moved")


@pytest.fixture(scope="module")
def built(examples, prefix):
    folder = examples / "build"
    run(
        "cmake",
        "-GNinja",
        "-S",
        examples,
        "-B",
        folder,
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    run("cmake", "--build", folder)
    return folder


def test_the_tree_stands_alone(prefix):
    assert_stands_alone(prefix)


def test_cpp(examples, built):
    output = run(built / "from-cpp", examples / "layer.mlir")
    assert output == "Y = 3 0\ndA = 5 -1 0\ndW = 1 2\n"


def test_host_dialect(built):
    assert run(built / "host-dialect") == "loss = 13\ngradient = 4 -6\n"


def test_c(examples, built):
    source = (examples / "layer.mlir").read_text()
    assert run(built / "from-c", input=source) == "Y = 3 0\n"


def test_ahead_of_time_needs_no_llvm(built):
    assert run(built / "ahead-of-time") == "Y = 3 0\n"
    libraries = run("ldd", built / "ahead-of-time")
    assert "SparseGradRuntime" in libraries and "LLVM" not in libraries


def test_shared_library_with_the_runtime_component(examples, prefix, tmp_path):
    tool = prefix / "bin/sgrad-compile"
    flags = ["-o", "libmodel.so", "--header=model.h", "--split=layer:0,2"]
    run(tool, examples / "layer.mlir", *flags, cwd=tmp_path)
    assert "model_layer_backward;" in (tmp_path / "model.h").read_text()
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(Deployed C)
        set(CMAKE_DISABLE_FIND_PACKAGE_MLIR ON)
        find_package(SparseGrad REQUIRED COMPONENTS Runtime)
        add_executable(app "{examples}/ahead_of_time.c")
        target_include_directories(app PRIVATE .)
        target_link_libraries(app {tmp_path}/libmodel.so SparseGrad::Runtime)""")
    run("cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build/app") == "Y = 3 0\n"


def test_plugin(prefix):
    program = """
    func.func private @f(%x: tensor<f32>) -> tensor<f32> {
      %y = sgrad.relu %x : (tensor<f32>) -> tensor<f32>
      return %y : tensor<f32>
    }
    func.func @main(%x: tensor<f32>) -> tensor<f32> {
      %y, %g = sgrad.value_and_grad @f(%x) {wrt = array<i64: 0>}
          : (tensor<f32>) -> (tensor<f32>, tensor<f32>)
      return %g : tensor<f32>
    }"""
    plugin = prefix / "lib/libSparseGradPlugin.so"
    flags = [f"--load-{kind}-plugin={plugin}" for kind in ("dialect", "pass")]
    pipeline = "--pass-pipeline=builtin.module(sgrad-autodiff)"
    assert "sgrad.relu_grad" in run(
        os.environ["MLIR_OPT"], *flags, pipeline, input=program
    )


def test_language_server(prefix):
    text = "func.func @f(%x: i32) { sgrad.relu %x : (i32) -> i32\nreturn }"
    document = {
        "uri": "test:///f.mlir",
        "languageId": "mlir",
        "version": 1,
        "text": text,
    }
    messages = [
        {"id": 0, "method": "initialize", "params": {"capabilities": {}}},
        {"method": "textDocument/didOpen", "params": {"textDocument": document}},
        {"id": 1, "method": "shutdown"},
        {"method": "exit"},
    ]
    script = "".join(
        json.dumps({"jsonrpc": "2.0"} | m) + "\n// -----\n" for m in messages
    )
    output = run(prefix / "bin/sgrad-lsp-server", "--lit-test", input=script)
    assert "'sgrad.relu' op" in output


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the working tree, uncommitted changes included."""
    if not (ROOT / ".git").exists():
        pytest.skip("the sources are not a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run("git", *identity, *words, cwd=folder)
    return folder


@pytest.fixture
def repository(checkout):
    return checkout.as_uri()


def test_fetch_content(examples, repository, tmp_path):
    """Builds only the clients' own code; the wheel below builds the rest."""
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(Host CXX C)
        include(FetchContent)
        FetchContent_Declare(SparseGrad GIT_REPOSITORY {repository} GIT_TAG main)
        FetchContent_MakeAvailable(SparseGrad)
        add_subdirectory("{examples}" examples)""")
    run("cmake", "-GNinja", "-Bbuild", "-DSGRAD_BUILD_CUDA=OFF", cwd=tmp_path)
    target = "examples/CMakeFiles/from-cpp.dir/from_cpp.cpp.o"
    run("ninja", target, cwd=tmp_path / "build")
    assert "libSparseGradJIT.so" in run(
        "ninja", "-t", "commands", "from-cpp", cwd=tmp_path / "build"
    )


def install(folder, source, **options):
    """The Python of a new environment, after `pip install source` in it."""
    venv.create(folder, symlinks=True, with_pip=True)
    python = folder / "bin/python"
    # It borrows this interpreter's NumPy, SciPy and PyTorch.
    packages = next(folder.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(folder / "bin/pip", "install", source, **options)
    return python


@pytest.fixture(scope="module")
def python(checkout, tmp_path_factory):
    return install(tmp_path_factory.mktemp("environment"), ".", cwd=checkout)


def check_package(python, examples):
    (package,) = python.parents[1].glob("lib/python*/site-packages/sparsegrad")
    assert_stands_alone(package)
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    cuda = "lib/libSparseGradCUDA.so"
    assert (package / cuda).exists() == (BUILD / cuda).exists()
    code = """
import scipy.sparse, sparsegrad
a = scipy.sparse.csr_array([[1, 2], [0, 3]])
print(sparsegrad.compile("layer.mlir").layer(a, [[1, 0], [0, 1]], [[5], [-1]]).tolist())
"""
    assert run(python, "-c", code, cwd=examples) == "[[3.0], [0.0]]\n"


def test_pip_installs_a_checkout(examples, python):
    check_package(python, examples)


def test_pip_installs_a_url(examples, repository, tmp_path):
    check_package(install(tmp_path, f"git+{repository}"), examples)


@pytest.fixture(scope="module")
def wheel_python(checkout, tmp_path_factory):
    run("make", "wheel", cwd=checkout, env={"PYTHON": sys.executable})
    (wheel,) = (checkout / "dist").glob("*manylinux*.whl")
    return install(tmp_path_factory.mktemp("wheel"), wheel)


def list_libraries(python, imports):
    """The files that are mapped after those imports and a dense product."""
    code = f"""
import {imports}
assert sparsegrad.matmul([[1.0] * 300] * 300, [[1.0] * 300] * 300)[0, 0] == 300
print(open("/proc/self/maps").read())"""
    lines = run(python, "-c", code).splitlines()
    return {Path(line[line.index("/") :]) for line in lines if "/" in line}


def test_the_wheel_brings_its_libraries(examples, wheel_python):
    check_package(wheel_python, examples)
    inside = {
        path.name.split("-")[0]
        for path in list_libraries(wheel_python, "sparsegrad")
        if path.is_relative_to(wheel_python.parents[1])
    }
    assert {"libLLVM", "libMLIR", "libhwy"} <= inside
    code = """from importlib.metadata import entry_points
print(entry_points(group="torch_dynamo_backends")["sparsegrad"].value)"""
    assert run(wheel_python, "-c", code) == "sparsegrad.torch:backend\n"


@pytest.mark.parametrize("imports", ["torch, sparsegrad", "sparsegrad, torch"])
def test_the_wheel_shares_pytorchs_openmp(wheel_python, imports):
    pytest.importorskip("torch")
    libraries = list_libraries(wheel_python, imports)
    names = ("libgomp", "libomp", "libiomp")
    assert len([path for path in libraries if path.name.startswith(names)]) == 1


def test_the_runner_alone_brings_the_cuda_device():
    """`make run` builds only that target."""
    commands = run("ninja", "-t", "commands", "sgrad-run", cwd=BUILD)
    cuda = "lib/libSparseGradCUDA.so"
    assert (cuda in commands) == (BUILD / cuda).exists()


def test_pytorch_example_learns(examples, python):
    pytest.importorskip("torch")
    output = run(python, "from_pytorch.py", cwd=examples)
    assert float(output.split()[-1]) > 0.95


def test_pytorch_example_repeats(examples, python):
    torch = pytest.importorskip("torch")
    for name in ("first.pt", "second.pt"):
        flags = ["--steps=10", f"--save-gradients={name}"]
        run(python, "from_pytorch.py", *flags, cwd=examples)
    first, second = (torch.load(examples / name) for name in ("first.pt", "second.pt"))
    torch.testing.assert_close(second, first, rtol=0, atol=0)


def test_two_processes_match_one(examples, python):
    torch = pytest.importorskip("torch")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    for launcher, name in (([], "one.pt"), (torchrun, "two.pt")):
        run(
            python,
            *launcher,
            *["from_pytorch.py", "--steps=1", f"--save-gradients={name}"],
            cwd=examples,
            env={"GLOO_SOCKET_IFNAME": "lo"},
            timeout=300,
        )
    one, two = (torch.load(examples / name) for name in ("one.pt", "two.pt"))
    assert all(gradient.abs().max() > 1e-3 for gradient in one)
    torch.testing.assert_close(two, one, rtol=1e-4, atol=1e-6)
