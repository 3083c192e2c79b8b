"""A process group, and the check that its processes are doing the same thing."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import torch
import torch.distributed as dist

from .._native import Error

# An op cannot take a group, so it takes a name. The default group's is empty.
_GROUPS: WeakValueDictionary[str, Any] = WeakValueDictionary()


def name_group(group: Any) -> str:
    if group is None:
        return ""
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"expected a group that has this process, but got {group!r}")
    _GROUPS[group.group_name] = group
    return str(group.group_name)


def digest(*buffers: Any) -> int:
    """Any process gets the same number, which fits an int64 with either sign."""
    state = hashlib.sha256()
    for buffer in buffers:
        state.update(buffer)
    return int.from_bytes(state.digest()[:7], "little")


class Group:
    """Before `init_process_group`, the default group is this process alone."""

    def __init__(self, name: str) -> None:
        if name and name not in _GROUPS:
            raise Error("the process group has been destroyed")
        self.name, self.handle = name, _GROUPS.get(name)
        self.rank, self.size = 0, 1
        if dist.is_initialized():
            self.rank = dist.get_rank(self.handle)
            self.size = dist.get_world_size(self.handle)

    def agree(self, claim: str, is_fault: bool = False) -> None:
        """Raises in every process, unless all claim the same and none has a fault.

        A transport that is given unequal sizes aborts, waits or delivers garbage. This
        message has one size whatever the caller is about to send.
        """
        claims = [claim]
        if self.size > 1:
            has_cpu = "cpu" in dist.get_backend_config(self.handle)
            code = digest(claim.encode())
            codes = torch.tensor(
                [code, -code, is_fault], device="cpu" if has_cpu else "cuda"
            )
            dist.all_reduce(codes, dist.ReduceOp.MAX, self.handle)
            if codes.tolist() == [code, -code, 0]:
                return
            claims *= self.size
            dist.all_gather_object(claims, claim, self.handle)
        elif not is_fault:
            return
        # The first process to make each claim stands for the others.
        lines = [f"process {claims.index(c)} {c}" for c in dict.fromkeys(claims)]
        head = "the processes disagree: " if lines[1:] else ""
        raise Error(head + "; ".join(lines))

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """An exception in any process becomes one in all, so that none is left waiting."""
        try:
            yield
        except Exception as error:
            if self.size > 1:
                self.agree(f"failed with {type(error).__name__}: {error}", True)
            raise
        self.agree("is ready")
