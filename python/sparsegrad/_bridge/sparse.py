"""Results as PyTorch's sparse tensors."""

from typing import Any

import torch

from .. import _native
from .._arrays import between_graphs, share
from .._pattern import split
from .gpu import in_current_stream, to_tensor
from .modes import check_untraced, is_transformed
from .run import relist


def _check_plain(tensor: torch.Tensor, what: str) -> None:
    check_untraced([tensor], what)
    if is_transformed([tensor]):
        raise NotImplementedError(
            "SparseGrad gives no torch.sparse tensor under torch.func or in forward "
            "mode; pass Pattern.with_values(...) to get a Sparse"
        )


def assemble(values: torch.Tensor, plan: _native.Plan, layout: str) -> torch.Tensor:
    _check_plain(values, "a sparse result")
    return _Assemble.apply(values, plan, layout)


class _Assemble(torch.autograd.Function):
    """Puts values on a pattern. PyTorch's own CSR constructor would make the
    cotangent dense."""

    @staticmethod
    def forward(
        ctx: Any, values: torch.Tensor, plan: _native.Plan, layout: str
    ) -> torch.Tensor:
        ctx.plan, ctx.by_column = plan, layout == "csc"
        plan = in_current_stream(plan)
        indices = to_tensor(plan.indices(False))
        shape = (
            *(plan.shape[::-1] if ctx.by_column else plan.shape),
            *values.shape[1:],
        )
        # PyTorch's batches all have one entry count, so ours become COO.
        if layout == "coo" or len(indices) != 2:
            return torch.sparse_coo_tensor(
                indices, values, shape, is_coalesced=True, check_invariants=False
            )
        make = torch.sparse_csc_tensor if ctx.by_column else torch.sparse_csr_tensor
        offsets = to_tensor(plan.offsets(False))
        return make(offsets, indices[1], values, shape, check_invariants=False)

    @staticmethod
    @between_graphs
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[Any, ...]:
        _check_plain(cotangent, "the cotangent of a sparse result")
        if cotangent.layout == torch.strided:
            indices = tuple(to_tensor(in_current_stream(ctx.plan).indices(False)))
            return cotangent[indices[::-1] if ctx.by_column else indices], None, None
        sparse = split(cotangent)
        source = sparse.pattern._plan(ctx.plan.gpu, ctx.by_column)
        return _Read.apply(sparse.values, source, ctx.plan), None, None


class _Read(torch.autograd.Function):
    """The values on one pattern, at the stored entries of another."""

    @staticmethod
    def forward(
        ctx: Any, values: torch.Tensor, source: _native.Plan, target: _native.Plan
    ) -> torch.Tensor:
        ctx.source, ctx.target = source, target
        return to_tensor(in_current_stream(target).read(source, share(values)))

    @staticmethod
    @between_graphs
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[Any, ...]:
        _check_plain(cotangent, "the cotangent of a sparse result")
        stored = _Read.apply(cotangent, ctx.target, ctx.source.merged())
        return relist(stored, ctx.source), None, None
