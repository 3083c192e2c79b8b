"""PyTorch's GPUs, streams and memory, for the native module."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import torch

from .. import _native
from .._arrays import CPU, DTYPE_NAMES, get_gpu
from .._program import Devices, get_planning_devices
from . import private

# cudaStreamLegacy, since to the runtime 0 means a stream of its own.
_DEFAULT_STREAM = 1


@cache
def _get_allocator() -> _native.TorchAllocator:
    return _native.TorchAllocator(private.library_path, "cuda")


def find_gpu(arrays: Iterable[Any], plans: Iterable[Any] = ()) -> int:
    """That of the first array or plan that is on one, or else the current one."""
    places = [
        *map(get_gpu, arrays),
        *(plan.gpu for plan in plans if isinstance(plan, _native.Plan)),
    ]
    gpus = [gpu for gpu in places if gpu != CPU]
    return gpus[0] if gpus else int(torch.cuda.current_device())


def open_current(devices: Devices, gpu: int) -> _native.Device:
    """The device that works in PyTorch's current stream on `gpu`."""
    stream = torch.cuda.current_stream(gpu).cuda_stream or _DEFAULT_STREAM
    return devices.open(gpu, stream, _allows_tf32(), _get_allocator())


def _allows_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def in_current_stream(plan: _native.Plan) -> _native.Plan:
    if plan.gpu == CPU:
        return plan
    return plan.on(open_current(get_planning_devices(True), plan.gpu))


def to_tensor(array: Any) -> torch.Tensor:
    """Of an array that the native module has given."""
    if type(array) is not _native.Lent:
        return torch.from_dlpack(array)
    whole = private.take_over_tensor(array.tensor)
    # Not a view, which autograd would not let the caller change in place.
    result = whole.new_empty(0, dtype=getattr(torch, DTYPE_NAMES[array.element]))
    return result.set_(whole.untyped_storage(), 0, array.shape)


def check_seed_can_change(what: str) -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            f"{what} draws its seed on the host, so a CUDA graph would repeat the "
            "same random numbers at every replay"
        )
