"""Reductions and normalisation."""

import numpy as np

from .registry import at, densify, like, reference, stored


@reference("sum", "mean", "max", "min")
def _(x, op, out, dims=None, keep_dims=False):
    y = getattr(np, op)(densify(x), dims and tuple(dims), keepdims=keep_dims)
    if not out.layout:
        return y
    reached = stored(x).any(dims and tuple(dims), keepdims=keep_dims)
    return at(reached.any(tuple(range(out.sparse_rank, y.ndim))), y)


@reference("argmax")
def _(x, dim=-1, keep_dims=False):
    return np.argmax(x, dim, keepdims=keep_dims)


@reference("argsort")
def _(x, count=None, dim=-1, descending=False):
    order = np.argsort(-x if descending else x, dim, kind="stable")
    return order if count is None else order.take(range(count), dim)


@reference("cumsum")
def _(x, dim=-1, reverse=False):
    return np.flip(np.flip(x, dim).cumsum(dim), dim) if reverse else x.cumsum(dim)


@reference("softmax", "log_softmax")
def _(x, op, dim=-1):
    powers = np.exp(densify(x)) * stored(x)
    y = powers / powers.sum(dim, keepdims=True)
    return like(x, y if op == "softmax" else np.log(y))


@reference("segment_softmax")
def _(x, indices, count, dim=0):
    y = np.exp(x)
    slices = np.moveaxis(y, dim, 0)
    for i in range(count):
        slices[indices == i] /= slices[indices == i].sum(0)
    return y


def normalize(x, scale, bias, mean, variance, eps=1e-5, channel_dim=-1):
    last = np.moveaxis(densify(x), channel_dim, -1)
    y = (last - mean) / np.sqrt(variance + eps) * scale + bias
    return like(x, np.moveaxis(y, -1, channel_dim))


reference("batch_norm_inference")(normalize)


@reference("batch_norm")
def _(x, scale, bias, eps=1e-5, channel_dim=-1):
    data, present = (np.moveaxis(a, channel_dim, -1) for a in (densify(x), stored(x)))
    rows = data[present].reshape(-1, len(scale))
    mean, variance = rows.mean(0), rows.var(0)
    return normalize(x, scale, bias, mean, variance, eps, channel_dim), mean, variance
