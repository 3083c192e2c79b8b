"""PyTorch's GPUs, streams and memory, for the native module."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from .. import _native
from .._arrays import CPU, DTYPE_NAMES, get_gpu, share
from .._program import Devices, get_planning_devices
from . import private

# cudaStreamLegacy, since to the runtime 0 means a stream of its own.
_DEFAULT_STREAM = 1


class OutOfMemoryError(_native.Error, torch.OutOfMemoryError):
    """Reaches the handlers that try again with a smaller batch."""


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


def is_on_gpu(array: Any) -> bool:
    return isinstance(array, torch.Tensor) and array.is_cuda


def is_capturing() -> bool:
    """Whether the current stream is being captured as a CUDA graph."""
    return bool(
        torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    )


def describe_settings(arrays: Iterable[Any]) -> tuple[Any, ...]:
    """What of PyTorch's state a graph of a call on `arrays` depends on."""
    stream = torch.cuda.current_stream(find_gpu(arrays)).cuda_stream
    return stream, _allows_tf32(), torch.is_inference_mode_enabled()


@cache
def _get_capturing_stream(gpu: int) -> Any:
    return torch.cuda.Stream(gpu)


@contextmanager
def capturing(graph: Any, gpu: int, pool: Any) -> Iterator[None]:
    """Other threads, such as a loader's, may go on using the GPU."""
    stream = _get_capturing_stream(gpu)
    with torch.cuda.device(gpu), torch.cuda.graph(graph, pool, stream, "thread_local"):
        yield


def make_word(gpu: int) -> torch.Tensor:
    return torch.empty(1, dtype=torch.int64, device=torch.device("cuda", gpu))


def make_placeholder(word: torch.Tensor) -> int:
    """During a capture: a seed that stands for what `word` holds at each replay."""
    device = open_current(get_planning_devices(True), find_gpu([word]))
    return device.make_seed_placeholder(share(word))


def draw_host_seed() -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())


def draw_seed() -> int:
    """From PyTorch's generators, so that `torch.manual_seed` governs it. Only that of
    the GPU draws again at each replay of a graph."""
    if is_capturing():
        return make_placeholder(make_word(torch.cuda.current_device()).random_())
    return draw_host_seed()
