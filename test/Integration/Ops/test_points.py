"""Searches among random points equal brute force, and bad input is refused."""

import os

import numpy as np
import pytest
from harness import Scalar, Tensor, refusal, run
from op_table import EDGE_LIST, Result, Row, dense, index
from oracle import REFERENCES
from programs import devices

FIRST = int(os.environ.get("SGRAD_FIRST", 0))
COUNT = int(os.environ.get("SGRAD_PROGRAMS", 24))
RESULTS = {
    "neighbor_list": [EDGE_LIST, Result((None, 3))],
    "farthest_points": [dense(1, "i64")],
}
seeds = pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))


def write(op, operands, **attrs):
    """A program and its inputs. An int is an index, and a float an f64."""
    kinds = {int: index, float: lambda x: Scalar("f64", x), np.ndarray: Tensor}
    inputs = [kinds[type(operand)](operand) for operand in operands]
    row = Row(op, inputs, RESULTS.get(op, [EDGE_LIST]), attrs)
    return row.function(dynamic=True), inputs


def check(op, operands, cuda, **attrs):
    found = run(*write(op, operands, **attrs), cuda=cuda)
    expected = REFERENCES[op](*operands, **attrs)
    for k, result in enumerate(expected if type(expected) is tuple else [expected]):
        np.testing.assert_array_equal(found[f"result{k}"], result)


class Clouds:
    """On a grid of eighths, so that distances are exact and ties are common. Some lie
    far from the origin, and some have many points in one place."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dims = self.pick(0, 1, 2, 3, 3, 3, 3, 9, 20)
        self.dtype, self.origin = self.pick(("f4", 0), ("f4", 2**20), ("f8", -(2**45)))
        self.side, self.examples = self.pick(2, 8, 60), self.pick(0, 0, 1, 4, 30)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def draw(self, *counts):
        """Points, and a list of their batch vector if they have one."""
        count = self.pick(*counts)
        x = self.random.integers(self.side, size=(count, self.dims)) / 8
        x[self.random.random(count) < self.pick(0, 0, 0.7)] = 0
        batch = np.sort(self.random.integers(max(self.examples, 1), size=count)) * 3
        return (x + self.origin).astype(self.dtype), [batch] * (self.examples > 0)

    def draw_both(self, cuda):
        """The harness is slow, so it gets few queries."""
        x, batch_x = self.draw(0, 1, 17, 40, 300, 1100, 1100)
        if self.pick(True, False) and len(x) <= (40 if cuda else 300):
            return x, x, batch_x * 2
        y, batch_y = self.draw(0, 1, 9, 9, 20 if cuda else 150)
        return x, y, batch_x + batch_y


@devices
@seeds
def test_knn(seed, cuda):
    clouds = Clouds(seed)
    x, y, batches = clouds.draw_both(cuda)
    k = clouds.pick(0, 1, 3, 16, 16, 45, 70 if cuda else 10**12)
    check("knn", [x, y, k, *batches], cuda)


@devices
@seeds
def test_radius(seed, cuda):
    clouds = Clouds(seed)
    x, y, batches = clouds.draw_both(cuda)
    r = clouds.pick(0.0, 0.125, 0.3, 0.625, 1.0, 4.0, 1e200)
    limit = clouds.pick(0, 2, 33, 10**12, 10**12)
    check("radius", [x, y, r, limit, *batches], cuda, loop=clouds.pick(True, False))


@devices
@seeds
def test_farthest_points(seed, cuda):
    clouds = Clouds(seed)
    x, batch = clouds.draw(0, 1, 30, 30, 300, 300 if cuda else 1100)
    priorities = clouds.random.integers(4, size=len(x)).astype(x.dtype)
    ratio = clouds.pick(0.0, 0.1, 0.1, 0.25, 0.3 if cuda and len(x) > 30 else 1.0)
    check("farthest_points", [x, priorities, ratio, *batch], cuda)


@devices
@seeds
def test_neighbor_list(seed, cuda):
    """Skewed cells, some smaller than the cutoff, with atoms far outside them."""
    clouds = Clouds(seed)
    random, examples = clouds.random, clouds.pick(1, 1, 3)
    count = clouds.pick(0, 1, 2, 7, 7 if cuda else 40)
    positions = random.integers(-40, 40, (count, 3)) / 8 + clouds.pick(0, 2**16)
    cells = np.tril(random.integers(-12, 12, (clouds.pick(1, examples), 3, 3)), -1) / 8
    cells += np.eye(3) * random.choice([-1.5, 1, 2, 6], (len(cells), 1, 3))
    periodic = random.random((len(cells), 3)) < clouds.pick(0, 0.6, 1, 1)
    cells[~periodic] *= clouds.pick(0, 1)
    batch = [np.sort(random.integers(examples, size=count))] * (examples > 1)
    floats = positions.astype(clouds.dtype), cells.astype(clouds.dtype)
    cutoff = clouds.pick(0.0, 1.0, 2.0, 2.6)
    check("neighbor_list", [floats[0], cutoff, floats[1], periodic, *batch], cuda)


X, BAD = np.arange(12.0).reshape(4, 3), np.array([[0, np.nan, 0], [np.inf, 0, 0]] * 2)
SORTED, UNSORTED = np.array([0, 0, 1, 1]), np.array([1, 0, 1, 0])
CELL, FLAT, ALL = np.eye(3)[None], X[None, :3], np.ones((1, 3), bool)
MISTAKES = [
    ("knn", [BAD, X, 2], "'x' holds nan, but must be finite"),
    ("knn", [X, BAD[1:2], 2], "'y' holds inf, but must be finite"),
    ("knn", [X, X, -1], "'k' is -1"),
    ("knn", [X, X[:, :2], 1], "dimension D of 'y' is 2"),
    ("knn", [X, X, 1, SORTED], "for both 'x' and 'y'"),
    ("knn", [X, X, 1, UNSORTED, SORTED], "must be sorted"),
    ("knn", [X, X, 1, SORTED, SORTED - 1], "names the example -1"),
    ("radius", [X, X, -1.0, 5], "'r' is negative"),
    ("radius", [BAD, BAD, 1.0, 5, UNSORTED, UNSORTED], "must be finite"),
    ("neighbor_list", [BAD, 1.0, CELL, ALL], "'positions' holds nan"),
    ("neighbor_list", [X, 1.0, FLAT, ALL], "cell of example 0 is singular"),
    ("neighbor_list", [X, 1.0, 0 * CELL, ALL], "cell of example 0 is singular"),
    ("neighbor_list", [X, 1.0, CELL, ALL, UNSORTED], "must be sorted"),
    ("neighbor_list", [X, 1e4, CELL, ALL], "too many periodic images"),
    ("neighbor_list", [X, 1.0, CELL[[0, 0]], ALL[[0, 0]], 2 * SORTED], "example 2 is"),
    ("farthest_points", [BAD, X[:, 0], 1.0], "must be finite"),
    ("farthest_points", [X, X[:, 0], 1.5], "not between 0 and 1"),
    ("farthest_points", [X, X[:, 0], 0.5, UNSORTED], "must be sorted"),
]


@devices
@pytest.mark.parametrize(("op", "operands", "message"), MISTAKES)
def test_a_mistake_is_named(op, operands, message, cuda):
    assert message in refusal(*write(op, operands), cuda=cuda)


def test_a_static_size_is_refused():
    program, inputs = write("knn", [X, X, 2])
    assert "depends on the data" in refusal(program.replace("2x?xi", "2x8xi"), inputs)


@pytest.mark.parametrize("numbers", [[10**6], [1.0, 10**12]])
def test_a_vast_result_is_refused_early(numbers):
    x = np.zeros((200_000, 1), "f4")
    program = write("knn" if len(numbers) == 1 else "radius", [x, x, *numbers])
    assert "out of memory" in refusal(*program, "--memory-limit=200000000")
