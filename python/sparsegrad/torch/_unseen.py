"""Finds the ops that run in PyTorch because Dynamo did not hand them over."""

import re
import sys
from traceback import walk_stack
from typing import Any

import torch

from .._bridge import private
from ._autograd import list_tensors
from ._captured import Fallback, choose_place
from ._division import run_graph

_REASON = "Dynamo did not hand it over"
_MOVES_ROWS = re.compile("index|gather|scatter|segment")
# The guards of a graph call these to look at a sparse argument.
_ON_ENTRY = re.compile("^(clone|coalesce|_coalesce|is_coalesced|sparse_dim|dense_dim)$")


def _is_sparse(x: torch.Tensor) -> bool:
    base = private.get_base(x)
    return bool((x if base is None else base).layout != torch.strided)


class Witness(private.DispatchMode):
    """Sees the ATen ops of a call, apart from views and those of captured graphs."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        # Each with whether it is work on a graph.
        self.seen: dict[Fallback, bool] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @private.disable_dynamo  # type: ignore[untyped-decorator]
    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), named: Any = None
    ) -> Any:
        # Dynamo's own calls on fake tensors can get here too.
        is_traced = private.find_tracing_context() is not None
        if isinstance(op, private.OpOverload) and not op.is_view and not is_traced:
            self._note(op, list_tensors(args))
        return op(*args, **(named or {}))

    def _note(self, op: Any, tensors: list[torch.Tensor]) -> None:
        name, is_sparse = op.overloadpacket.__name__, any(map(_is_sparse, tensors))
        stack = list(walk_stack(sys._getframe(1)))
        if (is_sparse and _ON_ENTRY.match(name)) or any(
            frame.f_code is run_graph.__code__ for frame, _ in stack
        ):
            return
        place = choose_place([(f.f_code.co_filename, line) for f, line in stack[::-1]])
        has_rows = any(x.ndim > 1 and x.requires_grad for x in tensors)
        is_on_graph = is_sparse or (has_rows and bool(_MOVES_ROWS.search(name)))
        self.seen.setdefault(Fallback(str(op), place, _REASON), is_on_graph)
