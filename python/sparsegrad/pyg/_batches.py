"""PyG 2.8 turns a batch vector into offsets before a search sees it, and an unsorted one
into offsets that look right. So those callers get a version that refuses it."""

from torch import Tensor
from torch_geometric.index import index2ptr
from torch_geometric.nn import pool
from torch_geometric.nn.conv import edge_conv, gravnet_conv, x_conv

from .._bridge import private


def _find_offsets(index: Tensor, size: int | None = None) -> Tensor:
    is_sorted = (index[1:] >= index[:-1]).all()
    private.assert_async(is_sorted, "a batch vector must be sorted")
    offsets: Tensor = index2ptr(index, size)
    return offsets


for _module in (edge_conv, gravnet_conv, pool, x_conv):
    _module.index2ptr = _find_offsets
