"""Arguments that a call may overwrite."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._arrays import is_torch


@dataclass(frozen=True)
class Donated:
    array: Any


def donate(array: Any) -> Donated:
    """`array`, as an argument that the call may overwrite and give back as a result.

    Its parameter must have the attribute `sgrad.donate`. After the call, its elements
    and those of its views are unspecified, so use the result in its place.
    """
    return Donated(array)


def prepare(array: Any) -> Any:
    """What to pass for a donated array: itself if it can be written in place."""
    if not is_torch(array):
        return np.require(array, requirements=["C", "A", "W", "E"])
    array = array.detach().resolve_neg().contiguous()
    if not array.is_inference():
        # So that autograd refuses a backward pass that has saved the old elements.
        sys.modules["torch"].autograd.graph.increment_version(array)
    return array


def resolve(item: Any, arrays: Sequence[Any]) -> Any:
    """A native result, or the donated array that it stands for."""
    if type(item) is not _native.Reused:
        return item
    array = arrays[item.argument]
    return array if list(array.shape) == item.shape else array.reshape(item.shape)
