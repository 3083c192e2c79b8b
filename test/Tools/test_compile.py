"""sgrad-compile's names and refusals. test/Package runs what it writes."""

import ctypes
import os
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
