"""Graphs from points in Python: both frameworks, compiled models, and their cost."""

import time

import numpy as np
import pytest
import sparsegrad
import sparsegrad.torch
import torch
from scipy.spatial import KDTree
from torch.testing import assert_close

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(3000, 3)), RANDOM.normal(size=(500, 3))
frameworks = pytest.mark.parametrize("make", [np.asarray, torch.as_tensor])


@frameworks
def test_searches_equal_scipys(make):
    tree = KDTree(X)
    edges = sparsegrad.knn(make(X), make(Y), 5)
    assert type(edges) is type(make(X))
    assert edges[1].tolist() == tree.query(Y, 5)[1].ravel().tolist()
    balls = tree.query_ball_point(Y, 0.4, return_sorted=True)
    expected = [[i, j] for i, ball in enumerate(balls) for j in ball]
    assert sparsegrad.radius(make(X), make(Y), 0.4).T.tolist() == expected


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int32"])
def test_points_on_a_line(dtype):
    x = torch.tensor([0, 10, 4, 6], dtype=getattr(torch, dtype))
    assert sparsegrad.knn(x, x[:2], 2).tolist() == [[0, 0, 1, 1], [0, 2, 1, 3]]
    assert sparsegrad.radius(x, x, 3, loop=False).tolist() == [[2, 3], [3, 2]]
    assert sparsegrad.farthest_points(x, 0.75).tolist() == [0, 1, 2]


@frameworks
def test_a_cell_in_each_form(make):
    """One atom in a cube of side 1 has six neighbours, or two along one axis."""
    atoms, batch, cube = make(np.zeros((2, 3), "f4")), make(np.arange(2)), np.eye(3)

    def count(*args):
        edges, shifts = sparsegrad.neighbor_list(atoms, 1.1, *args, batch=batch)
        assert shifts.dtype == atoms.dtype and shifts.shape == (edges.shape[1], 3)
        return np.bincount(edges[0], minlength=2).tolist()

    assert count() == count(make(cube), False) == [0, 0]
    assert count(make(cube)) == count(cube.tolist(), True) == [6, 6]
    assert count(make(np.stack([cube, 2 * cube])), [True, False, False]) == [2, 0]
    assert count(make(np.concatenate([2 * cube, cube]))) == [0, 6]
    assert count(cube, make(np.array([[0, 0, 1], [1, 1, 0]]))) == [2, 4]
    with pytest.raises(ValueError, match="needs a cell"):
        count(None, True)
    with pytest.raises(ValueError, match=r"cell must be \[3, 3\]"):
        count([1.0, 1.0, 1.0])


def test_a_cutoff_on_a_shell_keeps_both_directions():
    """Rounding decides each of these pairs, and must do so alike from both ends."""
    sites = np.indices((5, 5, 5)).reshape(3, -1).T * 0.1 + 7.3
    edges, shifts = sparsegrad.neighbor_list(sites, 0.1, np.eye(3) * 0.5)
    pairs = {(i, j, *s) for i, j, s in zip(*edges, shifts, strict=True)}
    assert 0 < len(pairs) < 6 * len(sites)
    assert pairs == {(j, i, -a, -b, -c) for i, j, a, b, c in pairs}


@pytest.mark.parametrize("cutoff", [1e-30, 1.0, 1e30])
@pytest.mark.parametrize("extent", [20, 200, 2e4, 2e6])
def test_pairs_at_the_cutoff_are_decided_in_f64(cutoff, extent):
    """A small system is searched in f32 first."""
    sites = np.indices((8, 8, 8)).reshape(3, -1).T * (extent / 4) - extent * 0.875
    steps = RANDOM.normal(size=sites.shape)
    lengths = RANDOM.choice([1 - 1e-8, 1 + 1e-8], len(sites))
    steps *= (lengths / np.linalg.norm(steps, axis=1))[:, None]
    atoms = np.concatenate([sites, sites + steps]) * cutoff
    (i, j), _ = sparsegrad.neighbor_list(atoms, cutoff)
    assert i[i < j].tolist() == np.flatnonzero(lengths < 1).tolist()


def test_a_random_start_follows_the_seed():
    def draw(seed):
        torch.manual_seed(seed)
        return sparsegrad.farthest_points(torch.tensor(Y), 0.01, random_start=True)

    assert draw(0).equal(draw(0)) and len({int(draw(s)[0]) for s in range(8)}) > 4


def pool_nearest(x, batch):
    centres = sparsegrad.farthest_points(x, 0.25, batch)
    rows, columns = sparsegrad.knn(x, x[centres], 4, batch, batch[centres])
    return x.index_add(0, centres[rows], (x[columns] - x[centres][rows]).tanh())


def pool_ball(x, batch):
    rows, columns = sparsegrad.radius(x, x, 0.8, batch, batch, 6)
    return x.index_add(0, rows, x[columns].sin())


def pair_energy(x, batch):
    cell = torch.eye(3, dtype=x.dtype) * 3
    (i, j), shifts = sparsegrad.neighbor_list(x, 1.2, cell, (True, True, False), batch)
    return (x[j] + shifts @ cell - x[i]).square().sum(1).neg().exp().sum()


@pytest.mark.parametrize("model", [pool_nearest, pool_ball, pair_energy])
def test_a_search_compiles_into_a_model(model):
    compiled = sparsegrad.torch.compile(model, fullgraph=True)
    for count in (60, 90):
        x = torch.tensor(X[:count], requires_grad=True)
        batch = torch.arange(count) // 25
        results = compiled(x, batch), model(x, batch)
        assert_close(*results)
        assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in results))
    report = sparsegrad.torch.explain(model, x, batch)
    assert report.num_functions == 1 and not report.fallbacks and not report.breaks


SEARCHES = {
    "knn": lambda x: sparsegrad.knn(x, x, 8),
    "knn in one place": lambda x: sparsegrad.knn(0 * x, 0 * x, 8),
    "radius": lambda x: sparsegrad.radius(x, x, 1.2),
    "capped radius": lambda x: sparsegrad.radius(x, x, 1e9, max_num_neighbors=8),
    "periodic": lambda x: sparsegrad.neighbor_list(x, 1.2, np.diag(x.max(0))),
    "farthest points": lambda x: sparsegrad.farthest_points(x, 0.2),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_ten_times_the_points_take_about_ten_times_as_long(name):
    """Trying all pairs would take a hundred times as long."""

    def measure(count):
        x, best = RANDOM.random((count, 3)) * count ** (1 / 3), np.inf
        for _ in range(4):
            start = time.process_time()
            SEARCHES[name](x)
            best = min(best, time.process_time() - start)
        return best

    assert measure(80_000) < 35 * measure(8_000)
