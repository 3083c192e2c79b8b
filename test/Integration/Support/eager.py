"""An independent reference: dense f64 NumPy with an eager tape, as PyTorch has.

A sparse tensor is dense data and a mask. Sums skip what is not stored, so an
infinity meets no implicit zero. A node that no gradient reaches is never visited.

Data may be complex. A tiny imaginary part then carries a tangent through the
backward pass too, which gives second derivatives, so only real parts are compared.
"""

import itertools

import numpy as np
import scipy.special

_clock = itertools.count()


class Node:
    # When set, this function disturbs each result and gradient, as rounding would.
    noise = None

    def __init__(self, data, mask=None, pulls=()):
        data = np.asarray(data, np.result_type(data, np.float64))
        if Node.noise and pulls:
            data = Node.noise(data)
        self.mask, self.pulls, self.time = mask, pulls, next(_clock)
        self.data = self.restrict(data)

    def restrict(self, data):
        return data if self.mask is None else np.where(self.mask, data, 0)

    @property
    def stored(self):
        return np.ones(self.data.shape, bool) if self.mask is None else self.mask


def backward(results, cotangents, parameters):
    pending, done = {}, {}

    def add(node, gradient):
        gradient = node.restrict(gradient)
        if Node.noise:
            gradient = Node.noise(gradient)
        pending[node] = pending.get(node, 0) + gradient

    for node, cotangent in zip(results, cotangents, strict=True):
        add(node, cotangent)
    while pending:
        node = max(pending, key=lambda node: node.time)
        done[node] = pending.pop(node)
        for operand, pull in node.pulls:
            add(operand, np.asarray(pull(done[node])))
    return [done.get(node, np.zeros_like(node.data)) for node in parameters]


def unbroadcast(gradient, like):
    gradient = gradient.sum(tuple(range(gradient.ndim - like.ndim)))
    return gradient.sum(
        tuple(i for i, n in enumerate(like.shape) if n == 1), keepdims=True
    )


# The function, and its gradient from x, y and the cotangent.
UNARY = {
    "neg": (np.negative, lambda x, y, g: -g),
    "tanh": (np.tanh, lambda x, y, g: g * (1 - y * y)),
    "atan": (np.arctan, lambda x, y, g: g / (1 + x * x)),
    "square": (np.square, lambda x, y, g: g * 2 * x),
    "sqrt": (np.sqrt, lambda x, y, g: g / (2 * y)),
    "relu": (
        lambda x: np.where(x.real <= 0, 0, x),
        lambda x, y, g: np.where(y.real <= 0, 0, g),
    ),
    "leaky_relu": (
        lambda x: np.where(x.real > 0, x, 0.01 * x),
        lambda x, y, g: np.where(x.real > 0, g, 0.01 * g),
    ),
    "log": (np.log, lambda x, y, g: g / x),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), lambda x, y, g: g * y * (1 - y)),
    "erf": (scipy.special.erf, lambda x, y, g: g * np.exp(-x * x) * 2 / np.pi**0.5),
}
# Functions without a gradient.
STEPS = {
    "sign": lambda x: np.nan_to_num(np.sign(x)),
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "full_like": np.ones_like,
}
# Functions of the stored values. An argument outside the domain gives NaN.
ARCS = {
    "acos": (np.arccos, lambda x, y, g: -g / np.sqrt((1 - x) * (1 + x))),
    "acosh": (np.arccosh, lambda x, y, g: g / np.sqrt((x - 1) * (x + 1))),
}
FILLING = {"log", "sigmoid"}


def unary(name, x):
    if name in STEPS:
        return Node(STEPS[name](x.data.real), x.mask)
    function, pull = (UNARY | ARCS)[name]
    y = function(x.data)
    return Node(y, x.mask, [(x, lambda g: pull(x.data, y, g))])


def binary(name, a, b):
    x, y = a.data, b.data
    masks = [node.mask for node in (a, b) if node.mask is not None]
    if name in ("add", "sub"):
        mask = masks[0] | masks[1] if len(masks) == 2 else None
    elif name == "div":
        mask = a.mask
    else:
        mask = masks[0] & masks[-1] if masks else None
    data, left, right = {
        "add": (x + y, lambda g: g, lambda g: g),
        "sub": (x - y, lambda g: g, lambda g: -g),
        "mul": (x * y, lambda g: g * y, lambda g: g * x),
        "div": (x / y, lambda g: g / y, lambda g: -(g / y) * (x / y)),
    }[name]
    keep = True if mask is None else mask
    return Node(
        data,
        mask,
        [
            (a, lambda g: unbroadcast(np.where(keep, left(g), 0), x)),
            (b, lambda g: unbroadcast(np.where(keep, right(g), 0), y)),
        ],
    )


def matmul(a, b, mask=None):
    """Of the terms a[i, k] * b[k, j] whose factors, and whose place, are stored."""
    if a.mask is None and b.mask is None and mask is None:
        x, y = a.data.swapaxes(-1, -2), b.data.swapaxes(-1, -2)
        return Node(a.data @ b.data, None, [(a, lambda g: g @ y), (b, lambda g: x @ g)])
    x, y = a.data[..., :, :, None], b.data[..., None, :, :]
    terms = a.stored[..., :, :, None] & b.stored[..., None, :, :]
    if mask is not None:
        terms = terms & mask[..., :, None, :]
    elif a.mask is not None and b.mask is not None:
        mask = terms.any(-2)

    def total(product, axis):
        return np.where(terms, product, 0).sum(axis)

    return Node(
        total(x * y, -2),
        mask,
        [
            (a, lambda g: total(g[..., :, None, :] * y, -1)),
            (b, lambda g: total(g[..., :, None, :] * x, -3)),
        ],
    )


def addmm(bias, a, b):
    return binary("add", matmul(a, b), bias)


def with_mask(x, mask):
    return Node(x.data, mask, [(x, lambda g: g)])


def stop_gradient(x):
    return Node(x.data.real, x.mask)


def transpose(x):
    mask = None if x.mask is None else x.mask.swapaxes(-1, -2)
    return Node(x.data.swapaxes(-1, -2), mask, [(x, lambda g: g.swapaxes(-1, -2))])


def broadcast(x, count):
    mask = None if x.mask is None else np.broadcast_to(x.mask, (count, *x.mask.shape))
    data = np.broadcast_to(x.data, (count, *x.data.shape))
    return Node(data, mask, [(x, lambda g: g.sum(0))])


def total(x, dim, sparse=False):
    return Node(
        x.data.sum(dim, keepdims=True),
        x.mask.any(dim, keepdims=True) if sparse else None,
        [(x, lambda g: np.broadcast_to(g, x.data.shape))],
    )


def mean_row(x):
    return binary("div", total(x, 0), Node(len(x.data)))


def softmax(x, dim):
    scores = np.where(x.stored, x.data, -np.inf)
    top = scores.real.max(dim, keepdims=True, initial=-np.inf)
    powers = x.restrict(np.exp(scores - np.where(top == -np.inf, 0, top)))
    sums = powers.sum(dim, keepdims=True)
    y = x.restrict(powers / np.where(sums == 0, 1, sums))
    return Node(y, x.mask, [(x, lambda g: y * (g - (g * y).sum(dim, keepdims=True)))])


def _scatter(rows, indices, count):
    sums = np.zeros((count, *rows.shape[1:]), rows.dtype)
    np.add.at(sums, indices, rows)
    return sums


def gather(x, indices):
    mask = None if x.mask is None else x.mask[indices]
    return Node(
        x.data[indices], mask, [(x, lambda g: _scatter(g, indices, len(x.data)))]
    )


def scatter_add(base, indices, updates):
    return Node(
        base.data + _scatter(updates.data, indices, len(base.data)),
        None,
        [(base, lambda g: g), (updates, lambda g: g[indices])],
    )


def concat(a, b, axis=0):
    def part(g, which):
        return np.split(g, [a.data.shape[axis]], axis)[which]

    return Node(
        np.concatenate([a.data, b.data], axis),
        None if a.mask is None else np.concatenate([a.mask, b.mask], axis),
        [(a, lambda g: part(g, 0)), (b, lambda g: part(g, 1))],
    )


def reshape(x, shape):
    return Node(x.data.reshape(shape), None, [(x, lambda g: g.reshape(x.data.shape))])


def columns(x, begin, end):
    def pull(g):
        gradient = np.zeros(x.data.shape, g.dtype)
        gradient[:, begin:end] = g
        return gradient

    return Node(x.data[:, begin:end], None, [(x, pull)])


def scatter_reduce(base, indices, updates, kind, include_self):
    y = base.data.astype(np.result_type(base.data, updates.data))
    of_base, of_updates = np.ones(y.shape), np.zeros(updates.data.shape)
    for node in set(indices):
        terms = np.concatenate(
            [y[[node] * include_self], updates.data[indices == node]]
        )
        y[node] = getattr(np, kind)(terms, axis=0)
        if kind in ("max", "min"):
            ties = terms.real == y[node].real
            slopes = ties / ties.sum(0)
        else:
            slopes = np.ones(terms.shape) / (len(terms) if kind == "mean" else 1)
        of_base[node] = slopes[0] if include_self else 0
        of_updates[indices == node] = slopes[int(include_self) :]
    return Node(
        y,
        None,
        [(base, lambda g: g * of_base), (updates, lambda g: g[indices] * of_updates)],
    )


def segment_softmax(x, indices, count):
    top = np.full((count, *x.data.shape[1:]), -np.inf)
    np.maximum.at(top, indices, x.data.real)
    powers = np.exp(x.data - np.where(top == -np.inf, 0, top)[indices])
    sums = _scatter(powers, indices, count)
    y = powers / np.where(sums == 0, 1, sums)[indices]
    return Node(
        y, None, [(x, lambda g: y * (g - _scatter(g * y, indices, count)[indices]))]
    )
