"""Dense arrays of either framework, in the form that the native module takes."""

import sys
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

DTYPE_NAMES = {
    "i1": "bool",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f32": "float32",
    "f64": "float64",
    "f16": "float16",
    "bf16": "bfloat16",
}


_Function = TypeVar("_Function", bound=Callable[..., Any])


class Type(NamedTuple):
    """The type of a parameter or a result."""

    layout: str
    element: str
    text: str
    name: str | None

    @property
    def is_sparse(self) -> bool:
        return self.layout in ("coo", "csr", "csc")

    @property
    def is_float(self) -> bool:
        return is_float(self.element)


# NumPy has no bf16, so the native module converts it from and to f32.
_DTYPES = {
    element: np.dtype(name)
    for element, name in {**DTYPE_NAMES, "bf16": "float32"}.items()
}
# Where a tensor or a plan is, if not on the GPU of that number.
CPU = -1


def is_float(element: str) -> bool:
    return element[0] != "i"


def get_float_element(dtype: Any) -> str:
    """For a dtype of either framework; f32 unless it is another float."""
    name = str(dtype).removeprefix("torch.")
    return {"float64": "f64", "float16": "f16", "bfloat16": "bf16"}.get(name, "f32")


def get_gpu(array: Any) -> int:
    return int(array.get_device()) if is_torch(array) else CPU


def get_autocast_dtype(tensor: Any) -> Any:
    """The type in which autocast would multiply `tensor`, or None."""
    torch, kind = sys.modules["torch"], "cuda" if tensor.is_cuda else "cpu"
    if tensor.dtype == torch.float64:
        return None
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def is_torch(value: object) -> bool:
    """Never imports PyTorch: whoever holds a tensor has done so."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def import_torch_modes() -> ModuleType:
    from ._bridge import modes

    return modes


def is_dynamo_tracing() -> bool:
    return "torch._dynamo" in sys.modules and bool(
        sys.modules["torch"].compiler.is_dynamo_compiling()
    )


def constant_in_graphs(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, which would import PyTorch."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def between_graphs(function: _Function) -> _Function:
    """Makes torch.compile run `function`, which it would otherwise try to trace."""

    @wraps(function)
    def run(*args: Any, **named: Any) -> Any:
        # Importing that machinery takes seconds, so only its user does.
        if "torch._dynamo" in sys.modules:
            return import_torch_modes().run_between_graphs(function, *args, **named)
        return function(*args, **named)

    return cast(_Function, run)


def convert(value: Any, element: str) -> Any:
    """Gives `value` that element type, in its own framework.

    Numbers may be rounded to a floating-point type, but never to an integer.
    """
    if is_torch(value):
        dtype = getattr(sys.modules["torch"], DTYPE_NAMES[element])
        if value.dtype is dtype:
            return value
        if value.is_complex():
            raise TypeError("complex numbers are not supported")
        converted = value.to(dtype)
    else:
        value = np.asarray(value)
        if value.dtype == _DTYPES[element]:
            return value
        if value.dtype.kind not in "biuf":
            raise TypeError(f"expected real numbers, but got the dtype {value.dtype}")
        with np.errstate(invalid="ignore", over="ignore"):
            converted = value.astype(_DTYPES[element])
    if element[0] == "i" and (changed := converted != value).any():
        raise ValueError(
            f"the value {value[changed][0].item()} does not fit in {element}"
        )
    return converted


def share(array: Any) -> Any:
    """Copies `array` only if it is strided or misaligned."""
    if isinstance(array, np.ndarray):
        flags = array.flags
        return array if flags.c_contiguous and flags.aligned else array.copy("C")
    if array.is_neg() or not array.is_contiguous():
        array = array.detach().resolve_neg().contiguous()
    return sys.modules["torch"].to_dlpack(array)
