"""Makes the harness the GPU of this process, and PyTorch's tensors pass for its own.

PyTorch finds no GPU here. So the harness takes host memory for the GPU's, PyTorch's
CPU allocator stands in for its CUDA one, and DLPack capsules are relabelled.
"""

import ctypes
import os
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from sparsegrad import _native
from sparsegrad._bridge import gpu, run
from sparsegrad.torch import _parts

LIBRARY = Path(os.environ["SGRAD_BIN"]).parent / "lib/libSparseGradSIMT.so"
cuda = ctypes.CDLL(str(LIBRARY), ctypes.RTLD_GLOBAL)
POOL = LIBRARY.with_name("libSparseGradSIMTTorchPool.so")
pool = ctypes.CDLL(str(POOL))
pool.simtLendFrom(os.fsencode(torch._C.__file__))
NON_BLOCKING, DEVICE_TO_DEVICE = 1, 2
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


class Stream:
    current = None

    def __init__(self, gpu=0):
        self.handle = make_stream()
        self.cuda_stream = self.handle.value


def is_capturing():
    status = ctypes.c_int()
    assert not cuda.cudaStreamIsCapturing(Stream.current.handle, ctypes.byref(status))
    return bool(status.value)


class Graph:
    """Of PyTorch's own ops it captures only `clone` and `random_`."""

    def __init__(self):
        self.handle, self.drawn, self.kept = ctypes.c_void_p(), [], []

    def __del__(self, destroy=cuda.cudaGraphDestroy):
        destroy(self.handle)

    def pool(self):
        return None

    def replay(self):
        for tensor in self.drawn:
            tensor.random_()
        assert not cuda.cudaGraphLaunch(self.handle, Stream.current.handle)


@contextmanager
def capture(graph, shared_pool=None, stream=None, mode=None):
    def clone(tensor):
        assert tensor.is_contiguous()
        graph.kept += [tensor, copy := torch.empty_like(tensor)]
        addresses = (ctypes.c_void_p(x.data_ptr()) for x in (copy, tensor))
        size = ctypes.c_size_t(tensor.nbytes)
        cuda.cudaMemcpyAsync(*addresses, size, DEVICE_TO_DEVICE, stream.handle)
        return copy

    stream = stream or Stream()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stream, "current", stream)
        patch.setattr(torch.Tensor, "clone", clone)
        patch.setattr(torch.Tensor, "random_", lambda x: graph.drawn.append(x) or x)
        pool.simtKeepTensors(True)
        cuda.cudaStreamBeginCapture(stream.handle, 0)
        try:
            yield
        finally:
            cuda.cudaStreamEndCapture(stream.handle, ctypes.byref(graph.handle))
            pool.simtKeepTensors(False)


def is_on_gpu(array):
    """An integer scalar that is not in PyTorch's own memory is the host's."""
    return torch.is_tensor(array) and (
        array.ndim > 0
        or array.is_floating_point()
        or array.untyped_storage().resizable()
    )


@contextmanager
def torch_on_harness():
    allocator = _native.TorchAllocator(str(POOL), "cpu")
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
        patch.setattr(torch.cuda, "current_stream", lambda gpu=0: Stream.current)
        patch.setattr(torch.cuda, "device", nullcontext)
        patch.setattr(torch.cuda, "Stream", Stream)
        patch.setattr(torch.cuda, "CUDAGraph", Graph)
        patch.setattr(torch.cuda, "graph", capture)
        patch.setattr(Stream, "current", Stream())
        patch.setattr(gpu, "is_capturing", is_capturing)
        patch.setattr(gpu, "is_on_gpu", is_on_gpu)
        patch.setattr(gpu, "make_word", lambda _: torch.empty(1, dtype=torch.int64))
        patch.setattr(gpu, "share", lambda x: relabel(torch.to_dlpack(x), DL_CUDA))
        patch.setattr(torch.Tensor, "cuda", lambda tensor, gpu=0: tensor)
        patch.setattr(gpu, "_get_allocator", lambda: allocator)
        patch.setattr(run, "_invoke", invoke_on_gpu)
        patch.setattr(_parts, "Program", make_program)
        cuda.simtShareHostMemory(True)
        try:
            yield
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
