"""Finds a row's reference, and helps references to read sparse tensors."""

import inspect

import numpy as np
from harness import Scalar, Tensor
from op_table import with_rulebook

REFERENCES = {}


def reference(*names):
    """Registers the reference of the named ops.

    It takes the operands (an array if dense, a `Tensor` if sparse, or a number) and
    the attributes as keywords, and gives the results in the same forms. If it has a
    parameter `op` or `out`, that receives the op's name or its first `Result`.
    """
    return lambda function: REFERENCES.update(dict.fromkeys(names, function))


def call(op, operands, attrs, out=None):
    assert op in REFERENCES, f"sgrad.{op} needs a reference in the folder oracle"
    parameters = inspect.signature(REFERENCES[op]).parameters
    extra = {key: v for key, v in {"op": op, "out": out}.items() if key in parameters}
    with np.errstate(all="ignore"):
        results = REFERENCES[op](*operands, **attrs, **extra)
    return list(results) if isinstance(results, tuple) else [results]


def evaluate(row):
    """The `Tensor`s that the row's function must return."""
    operands = [
        x.value if isinstance(x, Scalar) else x if x.layout else x.data
        for x in row.operands
    ]
    if row.prelude:
        op, attrs = row.prelude
        x, rulebook = call(op, operands[:1], attrs)
        operands = with_rulebook(operands, x, rulebook)
    results = call(row.op, operands, row.attrs, row.results[0])
    return [
        y if is_sparse(y) else Tensor(np.asarray(y))
        for y, kind in zip(results, row.results, strict=True)
        if kind != "!sgrad.rulebook"
    ]


def is_sparse(x):
    return isinstance(x, Tensor)


def densify(x):
    return x.data if is_sparse(x) else x


def widen(mask, rank):
    """`mask` with trailing dimensions of size 1, up to `rank`."""
    return mask.reshape(mask.shape + (1,) * (rank - mask.ndim))


def stored(x):
    """Whether each element of x, and not just each block, is stored."""
    if not is_sparse(x):
        return np.ones(x.shape, bool)
    return np.broadcast_to(widen(x.mask, x.data.ndim), x.data.shape)


def at(mask, data):
    """The sparse tensor that stores `data` where `mask` is set."""
    return Tensor(np.where(widen(mask, data.ndim), data, 0), "coo", mask)


def like(x, data):
    return at(x.mask, data) if is_sparse(x) else data


def coordinates(x):
    """[sparse dimensions, entries] in storage order, which for CSC is by column."""
    if x.layout == "csc":
        return np.argwhere(x.mask.T).T[::-1]
    return np.argwhere(x.mask).T


def values(x):
    return x.data[tuple(coordinates(x))] if is_sparse(x) else x


def with_values(x, new):
    if not is_sparse(x):
        return new
    data = np.zeros(x.mask.shape + new.shape[1:], new.dtype)
    data[tuple(coordinates(x))] = new
    return at(x.mask, data)


def declared_shape(out, sizes):
    sizes = iter(sizes)
    return [next(sizes) if size is None else size for size in out.shape]


def per_dimension(value, rank):
    """A window's attribute, in which one element serves every dimension."""
    return np.broadcast_to(value, rank)
