"""The examples, in a temporary folder, against an installed and then moved tree."""

import json
import os
import re
import shutil
import socket
import tarfile

import pytest
import torch
from support import (
    BUILD,
    ROOT,
    VERSION,
    assert_stands_alone,
    check_package,
    install,
    run,
)

RELEASE = ROOT / "build-release"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("make", "install", f"PREFIX={folder}/first", cwd=ROOT)
    return (folder / "first").rename(folder / "moved")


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


def test_the_installed_build_is_the_optimised_one(prefix):
    commands = (RELEASE / "compile_commands.json").read_text()
    assert "SGRAD_ASSERTIONS" not in commands and "-O0" not in commands
    library = "lib/libSparseGradDialect.so"
    notes = [run("readelf", "--notes", tree / library) for tree in (prefix, RELEASE)]
    assert "Build ID" in notes[0] and notes[0] == notes[1]


def test_the_archive_holds_the_same_tree(prefix, tmp_path):
    run("cpack", "--config", RELEASE / "CPackConfig.cmake", "-B", tmp_path)
    with tarfile.open(next(tmp_path.glob(f"SparseGrad-{VERSION}-*.tar.gz"))) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names == {str(path.relative_to(prefix)) for path in prefix.rglob("*")}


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


def test_the_recipe_for_ahead_of_time_works_as_written(examples, prefix, tmp_path):
    page = (ROOT / "docs/guide/embedding.md").read_text()
    recipe = re.search(r"## Ahead of time.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    folder = shutil.copytree(examples, tmp_path / "copy")
    bare = {"PREFIX": str(prefix), "LD_LIBRARY_PATH": ""}
    assert run("sh", "-ec", recipe, cwd=folder, env=bare) == "Y = 3 0\n"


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
def repository(tmp_path_factory):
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
    return folder.as_uri()


def test_fetch_content(examples, repository, tmp_path):
    """Builds only the clients' own code; pip below builds the rest."""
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


@pytest.fixture(scope="module")
def python(repository, prefix, tmp_path_factory):
    """After `prefix`, whose build ccache then serves again."""
    folder = tmp_path_factory.mktemp("environment")
    return install(folder, f"git+{repository}", cwd=folder)


def test_pip_installs_a_url(examples, python):
    check_package(python, examples)


def test_the_runner_alone_brings_the_cuda_device():
    """`make run` builds only that target."""
    commands = run("ninja", "-t", "commands", "sgrad-run", cwd=BUILD)
    cuda = "lib/libSparseGradCUDA.so"
    assert (cuda in commands) == (BUILD / cuda).exists()


def test_pytorch_example_learns(examples, python):
    output = run(python, "from_pytorch.py", cwd=examples)
    assert float(output.split()[-1]) > 0.95


def test_pytorch_example_repeats(examples, python):
    for name in ("first.pt", "second.pt"):
        flags = ["--steps=10", f"--save-gradients={name}"]
        run(python, "from_pytorch.py", *flags, cwd=examples)
    first, second = (torch.load(examples / name) for name in ("first.pt", "second.pt"))
    torch.testing.assert_close(second, first, rtol=0, atol=0)


def test_two_processes_match_one(examples, python):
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
