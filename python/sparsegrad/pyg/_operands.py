"""What the native samplers take and give."""

from typing import Any

import numpy as np
import torch

from .._arrays import is_torch, share

# A tensor or a NumPy array, which may be a read-only map of a file.
Array = Any


def share_array(name: str, array: Array, may_copy: bool = False) -> Any:
    """An array of the graph's size is never copied, since every batch would pay."""
    if array is None:
        return None
    if not is_torch(array):
        array = np.asarray(array)
        is_contiguous = array.flags.c_contiguous
    elif array.is_cpu:
        array = array.detach()
        is_contiguous = array.is_contiguous()
    else:
        raise ValueError(f"sampling runs on the CPU, but {name} is on {array.device}")
    if not (is_contiguous or may_copy):
        raise ValueError(
            f"{name} must be contiguous; call .contiguous() on it, or on the "
            "edge_index or attribute that it comes from"
        )
    return share(array)


def get_index_type(*arrays: Array) -> torch.dtype:
    """That of the results, which hold numbers from each of `arrays`."""
    is_narrow = all(str(getattr(x, "dtype", "")).endswith("int32") for x in arrays)
    return torch.int32 if is_narrow else torch.int64
