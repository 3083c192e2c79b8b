"""sgrad-compile's names and refusals. test/Package runs what it writes."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest

PROGRAM = """
func.func @my.exp(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = sgrad.exp %x : (tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}"""


@pytest.mark.parametrize("flags", [[], ["--mcpu=native"], ["-O0"]])
def test_a_library_loads_by_itself(tool, flags):
    Path("a b;$c").mkdir()
    tool("sgrad-compile", PROGRAM, "-o", "a b;$c/lib2-d.so", "--vjp=my.exp:0", *flags)
    assert sorted(os.listdir("a b;$c")) == ["lib2-d.h", "lib2-d.so"]
    assert "SgradFunction _2_d_my_exp_vjp;" in Path("a b;$c/lib2-d.h").read_text()
    if "ASAN_OPTIONS" in os.environ:
        pytest.skip("Python cannot load a library that is built with AddressSanitizer")
    library = ctypes.CDLL(str(Path("a b;$c/lib2-d.so").resolve()))
    assert library.sgradFunctionGetNumResults(library._2_d_my_exp_vjp) == 2


@pytest.mark.parametrize(
    ("program", "flags", "cause"),
    [
        ("func.func @f(", [], "f.mlir:6:"),
        (PROGRAM + PROGRAM.replace("my.exp", "my_exp"), [], "'f_my_exp'"),
        (PROGRAM, ["--vjp=other:0"], "'other'"),
        (PROGRAM, ["--split=my.exp"], "'f:0,1'"),
        (PROGRAM, ["--mcpu=abacus"], "'abacus'"),
        (PROGRAM, ["--header=f.mlir"], "different files"),
        (PROGRAM, ["--header=missing/f.h"], "missing/f.h"),
    ],
)
def test_refusals_write_nothing(tool, program, flags, cause):
    assert cause in tool("sgrad-compile", program, "-o", "f.o", *flags, status=1)
    assert os.listdir() == ["f.mlir"]


@pytest.mark.parametrize("header", ["f.o", "./f.o", "here/f.o", "link.h"])
def test_the_header_cannot_be_the_output(tool, header):
    Path("here").symlink_to(".")
    Path("link.h").symlink_to("f.o")
    flags = ["-o", "f.o", "--header", header]
    assert "different files" in tool("sgrad-compile", PROGRAM, *flags, status=1)
    assert sorted(os.listdir()) == ["f.mlir", "here", "link.h"]


@pytest.mark.parametrize(
    ("name", "header"), [("pipe", []), ("pipe.o", ["pipe.h"]), ("pipe.so", ["pipe.h"])]
)
def test_a_pipe_is_written_to(tool, name, header):
    os.mkfifo(name)
    with open(os.open(name, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        tool("sgrad-compile", PROGRAM, "-o", name)
        assert pipe.read(4) == b"\x7fELF"
    assert Path(name).is_fifo()
    assert set(os.listdir()) == {"f.mlir", name, *header}


def test_links_are_followed(tool):
    Path("f.o").symlink_to("real.o")
    Path("stdout").symlink_to("/proc/self/fd/1")
    printed = tool("sgrad-compile", PROGRAM, "-o", "f.o", "--header=stdout")
    assert "SgradFunction f_my_exp;" in printed
    assert Path("f.o").is_symlink() and Path("real.o").read_bytes()[:4] == b"\x7fELF"
    Path("loop.o").symlink_to("loop.o")
    assert "symbolic links" in tool("sgrad-compile", PROGRAM, "-o", "loop.o", status=1)


def functions(*names):
    return "".join(f'func.func @"{name}"() {{ return }}\n' for name in names)


@pytest.mark.parametrize(
    ("symbol", "cause"),
    [
        ("static_assert", "keyword"),
        ("co_await", "keyword"),
        ("_Static_assert", "compiler"),
        ("size_t", "type"),
        ("uint_least8_t", "type"),
        ("va_list", "type"),
        ("INT32_MAX", "macro"),
        ("M_PI", "macro"),
        ("clock_gettime", "library"),
        ("omp_get_max_threads", "library"),
        ("SGRAD_F32", "SparseGrad"),
        ("sgrad_rt_launch", "SparseGrad"),
    ],
)
def test_a_name_that_is_taken(tool, symbol, cause):
    prefix, name = symbol.rsplit("_", 1)
    message = tool("sgrad-compile", functions(name), "-o", f"{prefix}.o", status=1)
    assert f"'{symbol}'" in message and cause in message and "--prefix" in message
    assert os.listdir() == ["f.mlir"]


@pytest.mark.parametrize("prefix", ["model", "sgrad"])
def test_names_that_only_look_taken(tool, prefix):
    names = ["t", "int", "function_t", "main"]
    tool("sgrad-compile", functions(*names), "-o", f"{prefix}.o")
    listed = subprocess.check_output(
        ["nm", "-g", "--defined-only", f"{prefix}.o"], text=True
    ).split()
    assert sorted(listed[2::3]) == sorted(f"{prefix}_{name}" for name in names)


HOST = r"""
#include "f.h"
#include <stdio.h>

static SgradError *greet(void *text, SgradDevice *device, int numArguments,
                         SgradTensor *const *arguments, int numResults, SgradTensor **results) {
  printf("%s %d\n", (char *)text, (int)sgradTensorGetSize(arguments[0], 0));
  return NULL;
}

int main(void) {
  SgradDevice *device;
  return sgradDeviceOpenCpu(0, 0, &device) ||
         sgradDeviceRegisterExternal(device, "greet", greet, "hello") ||
         sgradCall(&f_run, device, 0, NULL, 0, NULL);
}"""


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the host lacks the sanitizer")
def test_an_object_calls_its_hosts_functions(tool):
    program = """
    func.func private @greet(tensor<3xf32>)
    func.func @run() {
      %x = arith.constant dense<1.0> : tensor<3xf32>
      call @greet(%x) : (tensor<3xf32>) -> ()
      return
    }"""
    tool("sgrad-compile", program, "-o", "f.o")
    Path("host.c").write_text(HOST)
    include = Path(__file__).parents[2] / "include"
    lib = Path(os.environ["SGRAD_BIN"]).parent / "lib"
    flags = [f"-I{include}", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lSparseGradRuntime"]
    subprocess.run(["cc", "host.c", "f.o", *flags, "-lm"], check=True)
    assert subprocess.check_output("./a.out", text=True) == "hello 3\n"
