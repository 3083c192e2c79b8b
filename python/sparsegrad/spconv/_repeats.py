"""Submanifold convolution of a list in which sites repeat.

A site's rows after the first are its *twins*. As in spconv, each row reads itself, and
is paired both ways with the first row of every later site in its window. A rulebook has
no such pairs, so the list is unfolded into one of distinct sites, and the result is
folded back. That list has the first rows, and then two samples for each twin, which hold
its site and the later ones. In the first sample the twin reads its neighbours. In the
second they are zero, and read the twin.
"""

from typing import NamedTuple

import torch

from .._arrays import get_float_element
from .._pattern import Pattern, Sparse
from ._programs import compile_aggregate


class Unfolding(NamedTuple):
    indices: torch.Tensor
    batch_size: int
    # The terms of each new row, and those of each listed one.
    unfold: Pattern
    fold: Pattern


def select(
    targets: torch.Tensor, sources: torch.Tensor, shape: tuple[int, int]
) -> Pattern:
    """A matrix for `combine`, which takes the rows `sources` to `targets`."""
    indices = torch.stack([targets, sources])
    return Pattern.from_indices(indices, shape, duplicates="merge")


def combine(matrix: Pattern, rows: torch.Tensor, kind: str = "sum") -> torch.Tensor:
    ones = torch.ones(matrix.num_entries, dtype=rows.dtype, device=rows.device)
    aggregate = compile_aggregate(kind, get_float_element(rows.dtype), rows.is_cuda)
    return aggregate(Sparse(matrix, ones), rows)  # type: ignore[no-any-return, unused-ignore]


def unfold(
    indices: torch.Tensor,
    batch_size: int,
    firsts: torch.Tensor,
    positions: torch.Tensor,
    pairs: torch.Tensor,
) -> Unfolding:
    """`firsts` has each site's first row, `positions` each row's site, and `pairs` the
    rulebook's."""
    count = len(positions)
    listed = torch.arange(count, device=indices.device)
    twins = listed[firsts[positions] != listed]
    # The taps before the centre mirror those after it.
    _, later, sites = pairs[:, (pairs.shape[1] - len(firsts)) // 2 :]
    is_needed = torch.isin(sites, positions[twins])
    later, sites = later[is_needed], sites[is_needed]
    neighbours = torch.sparse_coo_tensor(
        torch.stack([sites, later]), later, [len(firsts)] * 2, check_invariants=False
    )
    twin, site = neighbours.index_select(0, positions[twins]).coalesce().indices()
    is_twin = site == positions[twins][twin]
    rows = twins[twin].where(is_twin, firsts[site])

    rows = torch.cat([firsts, rows, rows])
    unfolded = indices[rows].long()
    unfolded[len(firsts) :, 0] = batch_size + torch.cat([twin, twin + len(twins)])
    always = torch.ones_like(firsts, dtype=torch.bool)
    (read,) = torch.cat([always, torch.ones_like(is_twin), is_twin]).nonzero().T
    (kept,) = torch.cat([always, is_twin, ~is_twin]).nonzero().T
    return Unfolding(
        unfolded,
        batch_size + 2 * len(twins),
        select(read, rows[read], (len(rows), count)),
        select(rows[kept], kept, (count, len(rows))),
    )
