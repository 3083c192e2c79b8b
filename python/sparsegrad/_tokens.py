"""Python objects in a form that passes through a graph of tensors.

A token is a tensor of one integer, or an array if PyTorch has not been imported. Its
object lives as long as its memory does.
"""

import itertools
import secrets
import sys
from typing import Any
from weakref import WeakValueDictionary

import numpy as np


class _Owner(np.ndarray[Any, Any]):
    held: object


_owners: WeakValueDictionary[int, _Owner] = WeakValueDictionary()
# A token that was saved by another process must not find an object here.
_numbers = itertools.count(secrets.randbits(62))


def issue(held: object) -> Any:
    owner = _Owner(1, np.int64)
    owner.held = held
    owner[0] = number = next(_numbers)
    _owners[number] = owner
    torch = sys.modules.get("torch")
    if torch is None:
        return owner.view(np.ndarray)
    # Unlike `from_numpy`, this gives a plain tensor under any transform.
    with torch.inference_mode(False):
        return torch.from_dlpack(owner.__dlpack__())


def redeem(token: Any) -> Any:
    """The object, or None if only copies of its token are left."""
    owner = _owners.get(token.item())
    return None if owner is None else owner.held
