"""Equivalents of the PyG functions that branch or loop on data, which Dynamo traces in
their place. Each calls its original for the cases that it does not cover."""

import inspect
import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, nn, utils
from torch_geometric.data import HeteroData
from torch_geometric.index import index2ptr
from torch_geometric.nn import aggr
from torch_geometric.utils.num_nodes import maybe_num_nodes

from .._bridge.private import assert_async, check, is_known
from ._sparse import find_distinct

_Function = TypeVar("_Function", bound=Callable[..., Any])

# By the original's code. Those with None draw from Python's generator until they have
# enough, so they run between graphs.
EQUIVALENTS: dict[Any, Callable[..., Any] | None] = {
    utils.negative_sampling.__code__: None,
    utils.batched_negative_sampling.__code__: None,
    utils.structured_negative_sampling.__code__: None,
}
# PyG's default where None has a meaning of its own.
_MISSING = "???"
# With more, an edge's number would overflow.
_MOST_NODES = math.isqrt(2**63)
# These give zeros for a node without edges, so such a node can be left out.
_SKIPPING = (
    aggr.SumAggregation,
    aggr.MeanAggregation,
    aggr.MaxAggregation,
    aggr.MinAggregation,
)


def _replaces(original: Any) -> Callable[[_Function], _Function]:
    def add(function: _Function) -> _Function:
        EQUIVALENTS[original.__code__] = function
        return function

    return add


def _is_plain(x: Any) -> bool:
    return (
        isinstance(x, Tensor)
        and not isinstance(x, EdgeIndex)
        and x.layout == torch.strided
    )


def _multiply_by_type(x: Tensor, weights: Tensor, types: Tensor) -> Tensor:
    """The importer takes this for one product by segments."""
    return torch.bmm(x.unsqueeze(1), weights.index_select(0, types)).squeeze(1)


@_replaces(nn.HeteroLinear.forward)
def _hetero_linear(self: Any, x: Tensor, type_vec: Tensor) -> Any:
    if x.ndim != 2:
        return nn.HeteroLinear.forward(self, x, type_vec)
    y = _multiply_by_type(x, self.weight, type_vec).to(x.dtype)
    return y if self.bias is None else (y + self.bias[type_vec]).to(x.dtype)


@_replaces(nn.RGCNConv.forward)
def _rgcn(self: Any, x: Any, edge_index: Any, edge_type: Any = None) -> Any:
    """Aggregates and multiplies only the pairs of a node and a relation that exist."""
    sources, targets = x if isinstance(x, tuple) else (x, x)
    if not (
        isinstance(edge_index, Tensor)
        and edge_index.layout == torch.strided
        and edge_type is not None
        and type(self.aggr_module) in _SKIPPING
        and type(self).message is nn.RGCNConv.message
        and type(self).update is nn.RGCNConv.update
        and self.flow == "source_to_target"
    ):
        return nn.RGCNConv.forward(self, x, edge_index, edge_type)
    has_features = targets is not None and targets.is_floating_point()
    if not has_features and self.num_blocks is not None:
        return nn.RGCNConv.forward(self, x, edge_index, edge_type)
    if sources is None:
        sources = torch.arange(self.in_channels_l, device=self.weight.device)
        targets = targets if isinstance(x, tuple) else sources

    weight, count, relations = self.weight, targets.size(0), self.num_relations
    if self.num_bases is not None:
        weight = (self.comp @ weight.flatten(1)).view(relations, *weight.shape[1:])
    if self.num_blocks is not None:
        # Only here does the original pass over an edge of another type.
        known = ((edge_type >= 0) & (edge_type < relations)).nonzero()[:, 0]
        edge_index, edge_type = edge_index[:, known], edge_type[known]
    types = edge_type.long()
    # Unlike a sum, a lookup checks the index.
    target = torch.arange(count, device=types.device).index_select(0, edge_index[1])
    pairs, slots = find_distinct(types * count + target)
    messages = sources.index_select(0, edge_index[0])
    if not has_features:
        messages = weight[types, messages]
    rows = self.aggr_module(messages, slots, dim_size=pairs.size(0), dim=0)
    if has_features and self.num_blocks is None:
        rows = _multiply_by_type(rows, weight, pairs // count)
    elif has_features:
        blocks = torch.arange(self.num_blocks, device=pairs.device)
        blocks = (pairs // count * self.num_blocks)[:, None] + blocks
        rows = _multiply_by_type(
            rows.reshape(-1, weight.size(2)), weight.flatten(0, 1), blocks.flatten()
        ).reshape(pairs.size(0), self.out_channels)

    dtype = torch.promote_types(torch.get_default_dtype(), rows.dtype)
    y = rows.new_zeros(count, self.out_channels, dtype=dtype)
    y = y.index_add(0, pairs % count, rows.to(dtype))
    if self.root is not None:
        y = y + (targets @ self.root if has_features else self.root[targets])
    return y if self.bias is None else y + self.bias


@_replaces(utils.coalesce)
def _coalesce(
    edge_index: Any,
    edge_attr: Any = _MISSING,
    num_nodes: Any = None,
    reduce: str = "sum",
    is_sorted: bool = False,
    sort_by_row: bool = True,
) -> Any:
    is_list = isinstance(edge_attr, (list, tuple))
    listed = edge_attr if is_list else [edge_attr] if _is_plain(edge_attr) else []
    # The mean of integers is a float only if there are duplicates.
    keeps_types = reduce != "mean" or all(x.is_floating_point() for x in listed)
    if not (_is_plain(edge_index) and keeps_types):
        return utils.coalesce(
            edge_index, edge_attr, num_nodes, reduce, is_sorted, sort_by_row
        )
    major, minor = (edge_index if sort_by_row else edge_index.flip(0)).long().unbind()
    is_valid = (edge_index >= 0) & (edge_index.long() < _MOST_NODES)
    assert_async(is_valid.all(), "'coalesce' got a node that is negative or too large")
    count = torch.cat([minor, minor.new_zeros(1)]).max() + 1
    keys, slots = find_distinct(major * count + minor)
    ends = [keys // count, keys % count]
    edge_index = torch.stack(ends if sort_by_row else ends[::-1]).to(edge_index.dtype)
    if isinstance(edge_attr, str):
        return edge_index
    merged = [utils.scatter(x, slots, 0, keys.size(0), reduce) for x in listed]
    return edge_index, merged if is_list else merged[0] if merged else None


def _count_nodes(index: Tensor) -> int:
    """With no branch on whether `index` is empty, which may depend on data."""
    return int(torch.cat([index.flatten(), index.new_full([1], -1)]).max()) + 1


def _may_be_empty(index: Any) -> bool:
    return _is_plain(index) and not is_known(index.numel() > 0)


@_replaces(maybe_num_nodes)
def _maybe_num_nodes(edge_index: Any, num_nodes: Any = None) -> Any:
    if num_nodes is None and _may_be_empty(edge_index):
        num_nodes = _count_nodes(edge_index)
    return maybe_num_nodes(edge_index, num_nodes)


@_replaces(utils.scatter)
def _scatter(
    src: Tensor, index: Tensor, dim: int = 0, dim_size: Any = None, reduce: str = "sum"
) -> Any:
    if dim_size is None and _may_be_empty(index):
        dim_size = _count_nodes(index)
    return utils.scatter(src, index, dim, dim_size, reduce)


_call_aggregation = inspect.unwrap(aggr.Aggregation.__call__)


@_replaces(_call_aggregation)
def _aggregate(
    self: Any,
    x: Tensor,
    index: Any = None,
    ptr: Any = None,
    dim_size: Any = None,
    dim: int = -2,
    **named: Any,
) -> Any:
    if dim_size is None and ptr is None and _may_be_empty(index):
        dim_size = _count_nodes(index)
    return _call_aggregation(self, x, index, ptr, dim_size, dim, **named)


_to_dense_batch = inspect.unwrap(utils.to_dense_batch)


@_replaces(_to_dense_batch)
def _pad_graphs(
    x: Tensor,
    batch: Any = None,
    fill_value: Any = 0.0,
    max_num_nodes: Any = None,
    batch_size: Any = None,
) -> Any:
    """A gather, where the original assigns. `batch` is sorted."""
    if batch is None or _may_be_empty(batch) or isinstance(fill_value, Tensor):
        return _to_dense_batch(x, batch, fill_value, max_num_nodes, batch_size)
    if batch_size is None:
        batch_size = int(batch.max()) + 1
    counts = batch.new_zeros(batch_size).index_add(0, batch, torch.ones_like(batch))
    if max_num_nodes is None:
        max_num_nodes = int(counts.max())
        # This halves the time that the tracer spends on these sizes.
        check(batch_size > 0)
        check(max_num_nodes > 0)
    places = torch.arange(max_num_nodes, device=x.device)
    mask = places < counts[:, None]
    rows = ((counts.cumsum(0) - counts)[:, None] + places).where(mask, 0)
    is_node = mask.reshape(-1, *[1] * (x.ndim - 1))
    dense = x.index_select(0, rows.flatten()).masked_fill(~is_node, fill_value)
    return dense.view(batch_size, max_num_nodes, *x.shape[1:]), mask


@_replaces(HeteroData.__getattr__)
def _get_attribute(self: Any, key: str) -> Any:
    """PyTorch 2.10 cannot trace the original's regular expression."""
    if key.endswith("_dict") and not hasattr(self._global_store, key):
        return self.collect(key.removesuffix("_dict"))
    return HeteroData.__getattr__(self, key)


@_replaces(index2ptr)
def _index2ptr(index: Tensor, size: Any = None) -> Any:
    """The original makes a constant of the size."""
    if not _is_plain(index):
        return index2ptr(index, size)
    size = _count_nodes(index) if size is None else size
    counts = index.new_zeros(size + 1).index_add(0, index + 1, torch.ones_like(index))
    return counts.cumsum(0, dtype=index.dtype)


@_replaces(utils.softmax)
def _softmax(
    src: Tensor, index: Any = None, ptr: Any = None, num_nodes: Any = None, dim: int = 0
) -> Any:
    """By `index` it fuses, which it does not by the offsets of a sorted list."""
    if index is not None and ptr is not None and ptr.ndim == 1:
        return utils.softmax(src, index, None, ptr.size(0) - 1, dim)
    return utils.softmax(src, index, ptr, num_nodes, dim)


@_replaces(utils.spmm)
def _spmm(src: Any, other: Tensor, reduce: str = "sum") -> Any:
    """The original warns of the layouts that are slow in PyTorch, and converts them."""
    if utils.is_torch_sparse_tensor(src):
        if reduce in ("sum", "add"):
            return torch.sparse.mm(src, other)
        if reduce in ("mean", "min", "max"):
            return torch.sparse.mm(src.to_sparse_csr(), other, reduce)
    return utils.spmm(src, other, reduce)
