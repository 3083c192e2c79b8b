"""Searches among points, by trying every pair."""

import itertools
import math

import numpy as np

from .registry import reference


def find_squares(point, points):
    return ((points - point) ** 2).sum(-1)


def rank(x, y, batch_x, batch_y):
    """For each row of y, the rows of x in its example by distance, with the squares."""
    for i, point in enumerate(y):
        rows = np.arange(len(x))
        rows = rows if batch_x is None else rows[batch_x == batch_y[i]]
        squares = find_squares(point, x[rows])
        order = np.argsort(squares, kind="stable")
        yield i, rows[order], squares[order]


def to_edges(pairs):
    return np.array(pairs, np.int64).reshape(-1, 2).T


@reference("knn")
def _(x, y, k, batch_x=None, batch_y=None):
    ranked = rank(x, y, batch_x, batch_y)
    return to_edges([(i, j) for i, rows, _ in ranked for j in rows[:k]])


@reference("radius")
def _(x, y, r, limit, batch_x=None, batch_y=None, loop=True):
    pairs = []
    for i, rows, squares in rank(x, y, batch_x, batch_y):
        near = rows[(squares.astype(float) < r * r) & (loop | (rows != i))]
        pairs += [(i, j) for j in sorted(near[:limit])]
    return to_edges(pairs)


@reference("neighbor_list")
def _(positions, cutoff, cells, periodic, batch=None):
    positions, found = positions.astype(float), []
    batch = np.zeros(len(positions), int) if batch is None else batch
    for i, example in enumerate(batch):
        own = example if len(cells) > 1 else 0
        cell = cells[own].astype(float) * periodic[own][:, None]
        inverse = np.linalg.pinv(cell)
        reach = np.ceil(cutoff * np.linalg.norm(inverse, axis=0) + 1) * periodic[own]
        around = np.array([*itertools.product(*(np.arange(-n, n + 1) for n in reach))])
        for j in np.flatnonzero(batch == example):
            gap = positions[j] - positions[i]
            shifts = around - np.round(gap @ inverse) * periodic[own]
            is_near = find_squares(-gap, shifts @ cell) < cutoff**2
            found += [(i, j, *s) for s in shifts[is_near] if i != j or s.any()]
    table = np.array(found).reshape(-1, 5)
    return to_edges(table[:, :2]), table[:, 2:]


@reference("farthest_points")
def _(x, priorities, ratio, batch=None):
    batch, samples = np.zeros(len(x)) if batch is None else batch, []
    for example in np.unique(batch):
        rows = np.flatnonzero(batch == example)
        nearest, pick = np.full(len(rows), np.inf), priorities[rows].argmax()
        for _ in range(math.ceil(round(ratio * len(rows), 9))):
            samples.append(rows[pick])
            nearest = np.minimum(nearest, find_squares(x[rows[pick]], x[rows]))
            nearest[pick] = -1
            pick = nearest.argmax()
    return np.array(samples, np.int64)
