"""The compiler inside a host's process, which it must never end."""

import contextlib
import itertools
import re
import subprocess
import sys

import pytest
from harness import ROOT, import_package

sparsegrad = import_package()

OPS = re.findall(
    r"^### `(sgrad\.\w+)`", (ROOT / "docs/reference/ops.md").read_text(), re.M
)
TYPES = [
    "tensor<2x2xf32>",
    "tensor<2x2xi64>",
    "tensor<2xi64>",
    "tensor<*xf32>",
    "index",
]


def test_the_builder_refuses_a_product_of_integers():
    builder = sparsegrad._native.Builder("f")
    x = builder.parameter("tensor<2x2xi64>", "x", False)
    with pytest.raises(
        sparsegrad.Error, match=r"'sgrad\.matmul' op operand #0 must be"
    ):
        builder.op("sgrad.matmul", [x, x], {}, None)


def test_the_builder_survives_any_operands():
    builder = sparsegrad._native.Builder("f")
    values = [builder.parameter(type_, "x", False) for type_ in TYPES]
    built = set()
    for op, count in itertools.product(
        [*OPS, "tensor.extract", "arith.cmpi"], range(4)
    ):
        for operands in itertools.product(values, repeat=count):
            with contextlib.suppress(sparsegrad.Error):
                builder.op(op, list(operands), {}, None)
                built.add(op)
    assert built >= {"sgrad.matmul", "sgrad.gather", "sgrad.addmm", "sgrad.exp"}


# Fills every gap above 4 GiB of reserved addresses, but for one that grows until it
# holds just one of a program's two objects.
CROWDED = """
import ctypes, mmap, numpy, sparsegrad

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_long

def reserve(size):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    return libc.mmap(None, ctypes.c_size_t(size), 0, flags, -1, ctypes.c_long(0))

chain = [f"%x{i + 1} = sgrad.matmul %x{i}, %x0 : (!m, !m) -> !m" for i in range(64)]
text = "!m = tensor<?x?xf32> func.func @f(%x0: !m) -> !m {"
text += " ".join(chain) + " return %x64 : !m }"
modules = [sparsegrad.compile(text)]
bottom = reserve(2**32)
for pages in range(1, 25):
    while reserve(mmap.PAGESIZE) > bottom:
        pass
    gap = ctypes.c_void_p(bottom + 2**32 - pages * 2**20)
    libc.munmap(gap, ctypes.c_size_t(pages * mmap.PAGESIZE))
    modules.append(sparsegrad.compile(text))
    assert modules[-1].f(-numpy.eye(1)) == -1
"""


def test_the_objects_of_a_program_may_lie_far_apart():
    subprocess.run([sys.executable, "-c", CROWDED], check=True, timeout=120)
