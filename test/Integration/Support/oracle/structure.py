"""Making, reading, rearranging and indexing tensors."""

import math

import numpy as np

from .registry import (
    at,
    coordinates,
    declared_shape,
    densify,
    is_sparse,
    reference,
    stored,
    values,
    with_values,
)

reference("values")(values)
reference("indices")(coordinates)
reference("with_values")(with_values)
reference("to_dense")(densify)


def assemble(indices, entries, shape):
    data, mask = np.zeros(shape), np.zeros(shape[: len(indices)], bool)
    np.add.at(data, tuple(indices), entries)
    mask[tuple(indices)] = True
    return at(mask, data)


def blocks_with(elements, out):
    """The blocks of the result's layout in which any of `elements` is set."""
    return elements.any(tuple(range(out.sparse_rank, elements.ndim)))


@reference("create_coo")
def _(indices, entries, *sizes, out):
    return assemble(indices, entries, declared_shape(out, sizes))


@reference("create_csr")
def _(offsets, columns, entries, *sizes, out):
    shape = declared_shape(out, sizes)
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    leading = np.unravel_index(rows, shape[: out.sparse_rank - 1])
    return assemble([*leading, columns], entries, shape)


@reference("filter")
def _(x, keep):
    return assemble(coordinates(x)[:, keep], values(x)[keep], x.data.shape)


@reference("to_sparse")
def _(x, out):
    return at(blocks_with(x != 0, out), x)


@reference("mask_as")
def _(x, mask):
    return at(mask.mask, densify(x))


def rearrange(move, parts, out):
    """Moves the elements, and in the same way the marks of which are stored."""
    data = move(*map(densify, parts))
    if not is_sparse(parts[0]):
        return data
    return at(blocks_with(move(*map(stored, parts)), out), data)


@reference("convert")
def _(x, out):
    return rearrange(lambda x: x, [x], out)


@reference("transpose")
def _(x, out, perm=None):
    return rearrange(lambda x: x.transpose(perm), [x], out)


@reference("reshape")
def _(x, *sizes, out):
    return rearrange(lambda x: x.reshape(declared_shape(out, sizes)), [x], out)


@reference("concat")
def _(*parts, out, dim=0):
    return rearrange(lambda *parts: np.concatenate(parts, dim), parts, out)


@reference("slice")
def _(x, begin, end, out, dim=0, step=1):
    return rearrange(lambda x: x.take(np.arange(begin, end, step), dim), [x], out)


@reference("gather")
def _(x, indices, out, dim=0):
    return rearrange(lambda x: x.take(indices, dim), [x], out)


@reference("scatter_reduce")
def _(base, indices, updates, dim=0, kind="sum", include_self=True):
    y = base.copy()
    slices, updates = np.moveaxis(y, dim, 0), np.moveaxis(updates, dim, 0)
    for i in set(indices):
        terms = [slices[i]] * include_self + list(updates[indices == i])
        slices[i] = getattr(np, kind)(terms, axis=0)
    return y


@reference("scatter_add")
def _(base, indices, updates, dim=0):
    y = base.copy()
    np.add.at(np.moveaxis(y, dim, 0), indices, np.moveaxis(updates, dim, 0))
    return y


@reference("broadcast")
def _(x, *sizes, out):
    y = np.broadcast_to(densify(x), declared_shape(out, sizes))
    if not is_sparse(x):
        return y
    return at(np.broadcast_to(x.mask, y.shape[: out.sparse_rank]), y)


@reference("iota")
def _(*sizes, out, dim=None):
    shape = declared_shape(out, sizes)
    if dim is None:
        return np.arange(math.prod(shape)).reshape(shape)
    return np.indices(shape)[dim]
