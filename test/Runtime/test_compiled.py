"""What the runtime does with whole compiled programs."""

import ctypes
import os
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

BIN = Path(os.environ["SGRAD_BIN"])
SQUARE = """
func.func @main() -> tensor<2x2xf32> {
  %x = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %y = sgrad.matmul %x, %x : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}"""


@pytest.fixture
def tool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, program, *flags, **variables):
        Path("f.mlir").write_text(program)
        command = [BIN / name, "f.mlir", *flags]
        environment = os.environ | variables
        return subprocess.run(
            command, env=environment, check=True, capture_output=True, text=True
        )

    return run


def call_main(path):
    """The error of calling the library's function, or None."""
    library = ctypes.CDLL(str(Path(path).resolve()))
    library.sgradDeviceOpenCpu.restype = library.sgradCall.restype = ctypes.c_void_p
    library.sgradErrorGetMessage.restype = ctypes.c_char_p
    device, result = ctypes.c_void_p(), ctypes.c_void_p()
    assert not library.sgradDeviceOpenCpu(1, ctypes.c_int64(0), ctypes.byref(device))
    error = library.sgradCall(library.f_main, device, 0, None, 1, ctypes.byref(result))
    return error and library.sgradErrorGetMessage(ctypes.c_void_p(error)).decode()


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="Python cannot load it")
def test_a_stale_library_is_refused(tool):
    tool("sgrad-compile", SQUARE, "-o", "libf.so")
    assert call_main("libf.so") is None

    # The version ends the 48 bytes of an SgradFunction, after its `cuda` flag.
    function = ctypes.CDLL(str(Path("libf.so").resolve())).f_main
    address = ctypes.cast(function, ctypes.c_void_p).value
    tail = ctypes.string_at(address + 40, 8)
    code = Path("libf.so").read_bytes()
    assert code.count(tail) == 1
    # The first release has zeros there.
    for version in (0, 0x01ABCDEF):
        stale = code.replace(tail, struct.pack("=iI", 0, version))
        Path(f"lib{version}.so").write_bytes(stale)
        assert re.match(
            r"'main' was compiled .* recompile", call_main(f"lib{version}.so")
        )


def test_output_padding_never_meets_an_infinite_weight(tool):
    tool(
        "sgrad-run",
        """
!x = tensor<1x1x1x1xf32>
!w = tensor<1x1x1x2xf32>
!y = tensor<1x1x1x4xf32>
func.func @main() -> (!y {sgrad.name = "y"}) {
  %x = arith.constant dense<3.0> : !x
  %w = arith.constant dense<[[[[0x7F800000, 2.0]]]]> : !w
  %y = sgrad.conv_transpose2d %x, %w
      {dilation = array<i64: 1, 2>, output_padding = array<i64: 0, 1>} : (!x, !w) -> !y
  return %y : !y
}""",
        "--output-dir=out",
    )
    assert np.load("out/y.npy").ravel().tolist() == [np.inf, 0, 6, 0]
