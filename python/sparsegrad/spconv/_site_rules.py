"""What `_sites.Sites` knows of a list of sites, as values of the function being built."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from .._values import Size, Value, format_sparse
from ._window import Window, lift


def format_voxels(channels: int | None, element: str) -> str:
    return format_sparse("coo", 4, [None] * 4 + [channels], element)


def format_coo(rank: int, element: str) -> str:
    return format_sparse("coo", rank, [None] * rank, element)


def _create(
    levels: Sequence[Value], sizes: Sequence[Size], voxels: bool = False
) -> Value:
    """A pattern with these coordinates: of voxels without channels, or else of zeros."""
    b, count = levels[0].b, levels[0].size(0)
    coordinates = b.concat([level.unsqueeze(0) for level in levels], 0)
    values = b.full([count, 0] if voxels else [count], 0, "f32")
    kind = format_voxels(0, "f32") if voxels else format_coo(len(sizes), "f32")
    return coordinates.op("sgrad.create_coo", values, *map(b.index, sizes), type=kind)


def _unbind(matrix: Value) -> list[Value]:
    count = matrix.size(0)
    assert isinstance(count, int)
    return [matrix.slice(0, k, k + 1).squeeze(0) for k in range(count)]


def _get_levels(pattern: Value) -> list[Value]:
    return _unbind(pattern.op("sgrad.indices"))


@dataclass
class Sites:
    """Sorted and distinct, as a layer makes them."""

    # A sparse tensor of no channels.
    pattern: Value
    # For each window, the output's pattern and the rulebook.
    _searches: dict[Window, list[Value]] = field(default_factory=dict)

    is_listed = may_repeat = False

    def get_rulebook(self, window: Window) -> Value:
        return self.search(window)[1]

    def search(self, window: Window) -> list[Value]:
        if window not in self._searches:
            name, kind, attributes = window.get_search()
            b = self.pattern.b
            kernel = b.op("tensor.empty", type=kind)
            self._searches[window] = b.ops(name, self.pattern, kernel, **attributes)
        return self._searches[window]


class ListedSites(Sites):
    """In any order, and perhaps repeated."""

    is_listed = may_repeat = True

    def __init__(self, indices: Value, grid: Sequence[Size]) -> None:
        b = self._b = indices.b
        self.count = indices.size(0)
        self._grid = [grid[0], *lift(grid[1:], 1)]
        self._unfoldings: dict[Window, tuple[Sites, Value, Value]] = {}
        samples, *axes = _unbind(indices.to("i64").permute([1, 0]))
        places = b.iota(self.count)
        levels = [samples, *lift(axes, places * 0), places]
        *levels, self._order = _get_levels(_create(levels, [*self._grid, self.count]))
        super().__init__(_create(levels, self._grid, voxels=True))

        # These follow the sorted rows.
        places = b.iota(self._order.size(0))
        before = b.binary("max", places - 1, 0)
        self._is_first = places.equals(0)
        for level in levels:
            self._is_first |= level.differs(level.gather(0, before))
        self._sites = self._is_first.to("i64").op("sgrad.cumsum") - 1
        self._num_sites = self.pattern.op("sgrad.values").size(0)

    @cached_property
    def merge(self) -> Value:
        """[sites, rows]: the rows of each site."""
        return _create([self._sites, self._order], [self._num_sites, self.count])

    @cached_property
    def pick(self) -> Value:
        """[sites, rows]: the first row of each site."""
        return self.merge.op("sgrad.filter", self._is_first)

    @cached_property
    def repeat(self) -> Value:
        """[rows, sites]: the site of each row."""
        return self.merge.permute([1, 0])

    def unfold(self, window: Window) -> tuple[Sites, Value, Value]:
        """Distinct sites for a submanifold window, and the matrices that take rows there
        and back.

        A site's rows after the first are its *twins*. As in spconv, each row reads
        itself, and is paired both ways with the first row of every later site in its
        window. A rulebook has no such pairs. So the new list has the first rows, and
        then two samples for each twin, which hold its site and the later ones. In the
        first sample the twin reads its neighbours. In the second they are zero, and
        read the twin.
        """
        if window not in self._unfoldings:
            self._unfoldings[window] = self._unfold(window)
        return self._unfoldings[window]

    def _unfold(self, window: Window) -> tuple[Sites, Value, Value]:
        b = self._b
        twin_sites, twins = _get_levels(self.merge.op("sgrad.filter", ~self._is_first))
        num_twins = twins.size(0)
        neighbours = self._find_later_sites(window, b.index(num_twins) > 0)
        twin, site = _get_levels(neighbours.gather(0, twin_sites))
        is_twin = site.equals(twin_sites.gather(0, twin))
        firsts = _get_levels(self.pick)[1]
        rows = b.where(is_twin, twins.gather(0, twin), firsts.gather(0, site))

        rows = b.concat([firsts, rows, rows], 0)
        samples, *axes = _get_levels(self.pattern)
        batch_size = self._grid[0]
        added = [twin + batch_size, twin + batch_size + num_twins]
        sites = b.concat([b.iota(self._num_sites), site, site], 0)
        levels = [b.concat([samples, *added], 0), *(x.gather(0, sites) for x in axes)]
        grid = [batch_size + 2 * num_twins, *self._grid[1:]]

        always = b.full([self._num_sites], True, "i1")
        is_read = b.concat([always, b.full(site.sizes, True, "i1"), is_twin], 0)
        is_kept = b.concat([always, is_twin, ~is_twin], 0)
        copies = _create([b.iota(rows.size(0)), rows], [rows.size(0), self.count])
        return (
            Sites(_create(levels, grid, voxels=True)),
            copies.op("sgrad.filter", is_read),
            copies.op("sgrad.filter", is_kept).permute([1, 0]),
        )

    def _find_later_sites(self, window: Window, is_needed: Value) -> Value:
        """[sites, sites]: each site and the later ones in its window. It costs no search,
        and is empty, unless it `is_needed`."""
        searched = self.pattern.op("sgrad.filter", is_needed.expand([self._num_sites]))
        pairs = Sites(searched).get_rulebook(window).op("sgrad.rulebook_pairs")
        # The taps before the centre mirror those after it.
        centre = (pairs.size(1) - searched.op("sgrad.values").size(0)) // 2
        _, later, sites = _unbind(pairs.slice(1, centre, pairs.size(1)))
        return _create([sites, later], [self._num_sites] * 2)
