"""Matrix products, message passing and attention."""

import functools

import numpy as np

from .draws import drop
from .registry import (
    at,
    densify,
    is_sparse,
    reference,
    values,
    widen,
    with_values,
)


def multiply(a, b):
    return a @ b if a.ndim == b.ndim else (a @ b[..., None])[..., 0]


@reference("matmul")
def _(a, b, out):
    if len(out.shape) == max(densify(a).ndim, densify(b).ndim) > 2:
        y = densify(a) @ densify(b)
    else:
        y = multiply(densify(a), densify(b))
    return at(multiply(a.mask, b.mask), y) if is_sparse(a) and is_sparse(b) else y


@reference("masked_matmul")
def _(x, y, mask):
    return at(mask.mask, x @ y)


@reference("addmm")
def _(addend, x, y, alpha=1, beta=1):
    product = alpha * densify(x) @ densify(y)
    total = product + beta * densify(addend) if beta else product
    if not all(map(is_sparse, (addend, x, y))):
        return total
    return at(x.mask @ y.mask | addend.mask & bool(beta), total)


@reference("segment_matmul")
def _(x, weights, indices):
    return np.einsum("nk,nkm->nm", x, weights[indices])


@reference("polynomial")
def _(*matrices, widths, runs, terms, coefficients, degree):
    zeros = [np.zeros((len(matrices[0]), n), matrices[0].dtype) for n in widths]
    results = zeros[len(matrices) :]
    runs, everything = np.reshape(runs, (-1, 4)), [*matrices, *results]
    for k, coefficient in enumerate(coefficients):
        own = [runs[n] for n in terms[k * (degree + 1) :][: degree + 1] if n >= 0]
        for channel in range(own[0][3]):
            total, *factors = (everything[m][:, i + channel * s] for m, i, s, _ in own)
            total += coefficient * np.prod(factors, axis=0)
    return tuple(results)


@reference("aggregate")
def _(a, x, kind="sum"):
    if x.ndim < a.data.ndim:
        x = x[:, None]  # The heads share their features.
    messages = widen(a.data, x.ndim + 1) * x
    y = np.zeros_like(messages[:, 0])
    for i, neighbours in enumerate(a.mask):
        if neighbours.any():
            y[i] = getattr(np, kind)(messages[i, neighbours], 0)
    return y


@reference("attention")
def _(
    mask,
    q,
    k,
    v,
    seed,
    training,
    *masks,
    additive=False,
    scale=1,
    negative_slope=1,
    p=0,
):
    attended = functools.reduce(np.logical_and, masks, mask.mask)
    columns = attended.ndim - 1
    q, k, v = (
        np.expand_dims(q, columns),
        *(np.expand_dims(x, columns - 1) for x in (k, v)),
    )
    scores = scale * (q + k if additive else (q * k).sum(-1))
    scores = np.where(scores > 0, scores, negative_slope * scores)
    powers = at(attended, np.exp(scores)).data
    total = powers.sum(columns)
    weights = at(attended, powers / np.expand_dims(total, columns))
    weights = with_values(weights, drop(values(weights), seed, p if training else 0))
    return (weights.data[..., None] * v).sum(columns), np.log(total)
