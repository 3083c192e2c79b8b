"""Makes the harness the GPU of this process, and PyTorch's tensors pass for its own.

PyTorch finds no GPU here. So the harness takes host memory for the GPU's, PyTorch's
CPU allocator stands in for its CUDA one, and DLPack capsules are relabelled.
"""

import ctypes
import os
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from sparsegrad import _native
from sparsegrad._bridge import gpu, run
from sparsegrad.torch import _parts

LIBRARY = Path(os.environ["SGRAD_BIN"]).parent / "lib/libSparseGradSIMT.so"
cuda = ctypes.CDLL(str(LIBRARY), ctypes.RTLD_GLOBAL)
NON_BLOCKING = 1
DL_CPU, DL_CUDA = 1, 2


def make_stream():
    stream = ctypes.c_void_p()
    assert cuda.cudaStreamCreateWithFlags(ctypes.byref(stream), NON_BLOCKING) == 0
    return stream


def get_label(capsule):
    """A DLTensor's device type and number, which follow its address."""
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(
        capsule, b"dltensor"
    )
    return (ctypes.c_int * 2).from_address(address + 8)


def relabel(item, kind):
    array = item[1] if type(item) is tuple else item
    if type(array) is run._CAPSULE:
        get_label(array)[0] = kind
    return item


@contextmanager
def torch_on_harness():
    """Gives PyTorch's current stream."""
    stream = make_stream()
    current = SimpleNamespace(cuda_stream=stream.value)
    allocator = _native.TorchAllocator(torch._C.__file__, "cpu")
    invoke, program = run._invoke, _parts.Program

    def invoke_on_gpu(callee, entry, device, items, *rest):
        for item, kind in zip(items, entry.parameters, strict=True):
            if callee.program.cuda and kind.layout != "scalar":
                relabel(item, DL_CUDA)
        results = invoke(callee, entry, device, items, *rest)
        return [relabel(item, DL_CPU) for item in results]

    def make_program(source, name, _, *rest):
        return program(source, name, True, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "current_device", lambda: 0)
        patch.setattr(torch.cuda, "current_stream", lambda gpu=0: current)
        patch.setattr(torch.Tensor, "cuda", lambda tensor, gpu=0: tensor)
        patch.setattr(gpu, "_get_allocator", lambda: allocator)
        patch.setattr(run, "_invoke", invoke_on_gpu)
        patch.setattr(_parts, "Program", make_program)
        cuda.simtShareHostMemory(True)
        try:
            yield stream
        finally:
            cuda.simtShareHostMemory(False)
            torch.compiler.reset()


@contextmanager
def counting():
    """Gives SparseGrad's launches and waits, once it has ended."""
    counts = SimpleNamespace()
    launches, waits = cuda.simtCountLaunches(), cuda.simtCountWaits()
    yield counts
    counts.launches = cuda.simtCountLaunches() - launches
    counts.waits = cuda.simtCountWaits() - waits
