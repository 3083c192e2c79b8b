"""The samplers of sparsegrad.pyg, without PyG."""

import itertools
import math
import tempfile
from collections import Counter

import numpy as np
import pytest
import scipy.stats
import sparsegrad
import torch
from sparsegrad._program import Devices, Program
from sparsegrad.pyg import (
    _samplers,
    hetero_neighbor_sample,
    neighbor_sample,
    random_walk,
)

pytestmark = pytest.mark.cpu_only
T = torch.tensor


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def make_graph(rows, columns=None, degree=6):
    degrees = torch.randint(2 * degree + 1, (rows,)) * (torch.rand(rows) < 0.9)
    rowptr = torch.cat([T([0]), degrees.cumsum(0)])
    return rowptr, torch.randint(columns or rows, (int(rowptr[-1]),))


def use_device(monkeypatch, limit=0):
    devices = Devices(Program(b"", "", False, 0, limit, True, False))
    monkeypatch.setattr(_samplers, "get_planning_devices", lambda _: devices)
    return devices.open()


def assert_follows(counts, shares):
    """A chi-squared test of the outcomes' counts against their relative chances."""
    assert counts.keys() <= {key for key, share in shares.items() if share}
    keys, total = [key for key in shares if shares[key]], sum(shares.values())
    expected = [shares[key] / total * counts.total() for key in keys]
    assert scipy.stats.chisquare([counts[key] for key in keys], expected).pvalue > 1e-3


def replay(graph, seeds, fan_outs, options, sample):
    """Walks through a heterogeneous sample as one thread with a map would have made it,
    and checks that each row's edges are a choice that the options allow."""
    rows, cols, nodes, edges, node_counts, edge_counts = sample
    times, weights = options.get("edge_time_dict"), options.get("edge_weight_dict")
    limits = [t for kind in seeds for t in options.get("seed_time_dict", seeds)[kind]]
    found, trees = {kind: [] for kind in nodes}, itertools.count()
    for kind, ids in seeds.items():
        found[kind] = [(next(trees) * options["disjoint"], v) for v in ids.tolist()]
    starts, used = dict.fromkeys(nodes, 0), dict.fromkeys(graph, 0)
    for hop in range(len(next(iter(fan_outs.values())))):
        ends = {kind: len(found[kind]) for kind in found}
        assert ends == {kind: sum(node_counts[kind][: hop + 1]) for kind in found}
        for key, (rowptr, col) in graph.items():
            fan_out, targets = fan_outs[key][hop], found[key[2]]
            for i in range(starts[key[0]], ends[key[0]]):
                tree, v = found[key[0]][i]
                allowed = list(range(rowptr[v], rowptr[v + 1]))
                if times:
                    allowed = [e for e in allowed if times[key][e] <= limits[tree]]
                if options["temporal_strategy"] == "last" and times and fan_out >= 0:
                    allowed = allowed[max(len(allowed) - fan_out, 0) :]
                if weights and fan_out >= 0:
                    allowed = [e for e in allowed if weights[key][e] > 0]
                count = len(allowed) if fan_out < 0 else min(fan_out, len(allowed))
                repeats = options["replace"] and fan_out >= 0
                own = slice(
                    used[key], used[key] + (fan_out if repeats and count else count)
                )
                used[key], chosen = own.stop, edges[key][own].tolist()
                assert set(chosen) <= set(allowed)
                assert repeats or len(set(chosen)) == count
                assert rows[key][own].tolist() == [i] * (own.stop - own.start)
                for edge, number in zip(chosen, cols[key][own], strict=True):
                    if (node := (tree, int(col[edge]))) not in targets:
                        targets.append(node)
                    assert number == targets.index(node)
            assert used[key] == sum(edge_counts[key][: hop + 1])
        starts = ends
    assert used == {key: len(ids) for key, ids in edges.items()}
    for kind, pairs in found.items():
        expected = [list(pair) if options["disjoint"] else pair[1] for pair in pairs]
        assert nodes[kind].tolist() == expected


@pytest.mark.parametrize("number", range(60))
def test_a_random_request_gives_a_valid_sample(number):
    torch.manual_seed(number)
    random = np.random.default_rng(number)
    # The largest type is too large for a table with a slot for each node.
    sizes = {"a": 9, "b": 70, "c": 20_000}
    dtype = torch.int32 if number % 4 == 0 else torch.int64
    graph = {}
    for name in "rstu":
        start, end = map(str, random.choice(list(sizes), 2))
        rowptr, col = make_graph(sizes[start], sizes[end], 3)
        graph[start, name, end] = rowptr.to(dtype), col.to(dtype)
    kinds = dict.fromkeys(key[0] for key in reversed(graph))
    seeds = {
        kind: torch.randint(sizes[kind], (random.integers(6),), dtype=dtype)
        for kind in kinds
    }
    fan_outs = {key: random.integers(-1, 5, number % 4).tolist() for key in graph}
    options = {
        "replace": random.random() < 0.3,
        "disjoint": random.random() < 0.6,
        "temporal_strategy": random.choice(["uniform", "last"]),
    }
    if options["disjoint"] and random.random() < 0.7:
        options["seed_time_dict"] = {
            k: torch.randint(9, v.shape) for k, v in seeds.items()
        }
        options["edge_time_dict"] = {
            key: (torch.arange(len(col)) - rowptr[:-1].repeat_interleave(rowptr.diff()))
            // 2
            for key, (rowptr, col) in graph.items()
        }
    if random.random() < 0.4:
        options["edge_weight_dict"] = {
            key: torch.randn(len(col)).relu() for key, (_, col) in graph.items()
        }
    rowptrs, cols = ({key: each[k] for key, each in graph.items()} for k in range(2))
    sample = hetero_neighbor_sample(rowptrs, cols, seeds, fan_outs, **options)
    assert {ids.dtype for part in sample[:4] for ids in part.values()} == {dtype}
    replay(graph, seeds, fan_outs, options, sample)


def draw_from_one_row(degree, fan_out, times, **options):
    """[times, fan_out]: the edges that each of many copies of a seed draws."""
    rowptr, col = T([0, 3, 3 + degree]), torch.zeros(3 + degree, dtype=torch.long)
    seeds = torch.ones(times, dtype=torch.long)
    return (
        neighbor_sample(rowptr, col, seeds, [fan_out], **options)[3].view(times, -1) - 3
    )


def test_every_set_of_neighbours_is_equally_likely():
    sets = draw_from_one_row(7, 3, 20_000).sort().values
    shares = dict.fromkeys(itertools.combinations(range(7), 3), 1)
    assert_follows(Counter(map(tuple, sets.tolist())), shares)
    lists = draw_from_one_row(3, 4, 20_000, replace=True)
    shares = dict.fromkeys(itertools.product(range(3), repeat=4), 1)
    assert_follows(Counter(map(tuple, lists.tolist())), shares)


@pytest.mark.parametrize(("degree", "fan_out"), [(500, 64), (500, 100), (1500, 70)])
def test_large_fan_outs_are_uniform(degree, fan_out):
    sets = draw_from_one_row(degree, fan_out, 2000)
    assert (sets.sort().values.diff() > 0).all()
    assert_follows(Counter(sets.flatten().tolist()), dict.fromkeys(range(degree), 1))


def test_rows_hops_and_calls_draw_independently():
    # Four nodes that all have an edge to each. A disjoint sample follows each seed.
    graph = torch.arange(5) * 4, torch.arange(4).repeat(4)
    seeds = torch.zeros(6400, dtype=torch.long)
    calls = [neighbor_sample(*graph, seeds, [1], disjoint=True)[3] for _ in range(2)]
    rows, _, nodes, edges, *_ = neighbor_sample(*graph, seeds, [1, 1], disjoint=True)
    hops = edges[nodes[rows[6400:], 0]], edges[6400:] % 4
    # An edge back to the seed finds no new node, and so has no second hop.
    for pair, least in (calls, 0), (calls[0].view(-1, 2, 64).unbind(1), 0), (hops, 1):
        counts = Counter(zip(*(x.flatten().tolist() for x in pair), strict=True))
        shares = dict.fromkeys(itertools.product(range(least, 4), range(4)), 1)
        assert_follows(counts, shares)


@pytest.mark.parametrize("scale", [1, 1e-320, 4e307])
def test_weights_give_their_chances(scale):
    shares = [1, 0, 2, 4, 3]
    weights = T([1, 1, 1, *shares], dtype=torch.float64) * scale
    lists = draw_from_one_row(5, 2, 5000, edge_weight=weights, replace=True)
    assert_follows(Counter(lists.flatten().tolist()), dict(enumerate(shares)))
    sets = draw_from_one_row(5, 2, 10_000, edge_weight=weights).sort().values
    chances = {
        (i, j): sum(
            shares[a] * shares[b] / (10 - shares[a]) for a, b in [(i, j), (j, i)]
        )
        for i, j in itertools.combinations(range(5), 2)
    }
    assert_follows(Counter(map(tuple, sets.tolist())), chances)


def test_node_times_bound_every_hop():
    # 0 <- 1, 2, 3 and 1 <- 2, 3, with the rows sorted by time.
    graph, times = (T([0, 3, 5, 5, 5]), T([1, 2, 3, 2, 3])), T([5, 1, 5, 6])
    sample = neighbor_sample(*graph, T([0, 1]), [-1, -1], times, disjoint=True)
    assert sample[2].tolist() == [[0, 0], [1, 1], [0, 1], [0, 2]]
    assert sample[3].tolist() == [0, 1, 3]
    options = {"seed_time": T([9]), "disjoint": True, "temporal_strategy": "last"}
    assert neighbor_sample(*graph, T([0]), [2], times, **options)[3].tolist() == [1, 2]


@pytest.mark.parametrize("disjoint", [False, True])
def test_a_seed_gives_one_sample_at_any_number_of_threads(disjoint):
    graph, seeds = make_graph(30_000), torch.randint(30_000, (2000,))
    threads, samples = torch.get_num_threads(), []
    for count in 1, 2, 5:
        torch.set_num_threads(count)
        torch.manual_seed(7)
        sample = neighbor_sample(*graph, seeds, [8, 6, 4], disjoint=disjoint)
        samples.append((sample, random_walk(*graph, seeds, 30, 0.5, 2)))
    torch.set_num_threads(threads)
    for other in samples[1:]:
        torch.testing.assert_close(other, samples[0], rtol=0, atol=0)
    assert not random_walk(*graph, seeds, 30, 0.5, 2).equal(samples[0][1])


@pytest.mark.parametrize("disjoint", [False, True])
def test_a_large_sample_numbers_its_nodes_as_they_appear(disjoint):
    (rowptr, col), seeds = make_graph(30_000), torch.randperm(30_000)[:2000]
    rows, cols, nodes, edges, *_ = neighbor_sample(
        rowptr, col, seeds, [8, 6, 4], disjoint=disjoint
    )
    trees, ids = nodes.T if disjoint else (nodes * 0, nodes)
    assert len(edges) > 50_000 and len(nodes.unique(dim=0)) == len(nodes)
    assert ids[cols].equal(col[edges]) and trees[cols].equal(trees[rows])
    assert ids[rows].equal(torch.searchsorted(rowptr, edges, right=True) - 1)
    highest = torch.cat([torch.arange(2000), cols]).cummax(0).values
    assert highest.diff().max() == 1 and highest[-1] == len(nodes) - 1


def test_the_cost_follows_the_batch(monkeypatch):
    """A graph of 2^34 nodes, of which only the pages that are written exist."""
    device = use_device(monkeypatch)
    with tempfile.TemporaryFile() as file:
        rowptr = np.memmap(file, np.int32, "w+", shape=2**34 + 1)
    seed, far = 2**33, 2**34 - 1
    rowptr[seed + 1] = 2
    sample = neighbor_sample(rowptr, np.array([far, 5]), np.array([seed]), [5, 5])
    assert sample[2].tolist() == [seed, far, 5] and device.peak_bytes < 2000


def test_memory_is_linear_and_its_limit_holds(monkeypatch):
    graph, peaks = make_graph(300_000), []
    for count in 100, 1000:
        device = use_device(monkeypatch)
        edges = neighbor_sample(*graph, torch.arange(count), [5, 5])[3]
        peaks.append(device.peak_bytes / len(edges))
    assert max(peaks) < 128
    use_device(monkeypatch, 100_000)
    with pytest.raises(sparsegrad.Error, match="the memory limit is 100000 bytes"):
        neighbor_sample(*graph, torch.arange(1000), [5, 5])


def test_a_mapped_file_is_read_in_place(tmp_path):
    graph, mapped = make_graph(1000), []
    for name, array in zip("ab", graph, strict=True):
        np.save(tmp_path / name, array.numpy())
        mapped.append(np.load(tmp_path / f"{name}.npy", mmap_mode="r"))
    results = []
    for arrays in graph, mapped:
        torch.manual_seed(1)
        seeds = np.arange(100)[::3]
        results += [
            (neighbor_sample(*arrays, seeds, [3, 3]), random_walk(*arrays, seeds, 4))
        ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": T([0, 3])}, r"seed 1 is node 3, which is outside \[0, 3\)"),
        ({"seed": T([-1]), "num_neighbors": []}, "seed 0 is node -1"),
        ({"seed": T([0.0])}, "the seeds must be a vector of i32 or i64"),
        ({"col": T([1, 7, 0])}, "edge 1 leads to node 7"),
        ({"rowptr": T([0, 4, 3, 3])}, r"give node 0 the edges \[0, 4\)"),
        ({"rowptr": T([0])[:0]}, "at least one element"),
        ({"col": T([1, 0, 2, 0, 0, 0])[::2]}, "col must be contiguous"),
        ({"col": torch.ones(3, device="meta")}, "col is on meta"),
        ({"edge_weight": T([1, math.nan, 1])}, "that of edge 1 is nan"),
        ({"edge_weight": T([1, -2, 1])}, "that of edge 1 is -2"),
        ({"edge_weight": T([1.0])}, "3 edges, but 1 weights"),
        ({"node_time": T([1, 2, 3]), "disjoint": False}, "must be disjoint"),
        ({"node_time": T([1, 2])}, "3 nodes, but 2 times"),
        ({"node_time": T([1.0, 2, 3])}, "node times must be a vector of i32 or i64"),
        ({"node_time": T([9, 3, 2])}, "at node 0 are not sorted by time"),
        ({"edge_time": T([1, 2, 3])}, "needs times for the seeds"),
        ({"edge_time": T([1, 2, 3]), "seed_time": T([1, 2])}, "1 seeds, but 2 times"),
        ({"edge_time": T([1, 2, 3]), "node_time": T([1, 2, 3])}, "so do their nodes"),
        ({"num_neighbors": [2**62], "replace": True}, "hop 1 would take the sample"),
        ({"directed": False}, "induced subgraphs"),
        ({"temporal_strategy": "first"}, "'uniform' or 'last'"),
    ],
)
def test_a_bad_request_is_refused(changes, message):
    request = {"rowptr": T([0, 2, 3, 3]), "col": T([1, 2, 0]), "seed": T([0])}
    request |= {"num_neighbors": [2], "disjoint": True} | changes
    with pytest.raises(
        (sparsegrad.Error, ValueError, NotImplementedError), match=message
    ):
        neighbor_sample(**request)


def test_an_edge_from_the_future_never_leaks():
    graph, times = (T([0, 5]), T([0] * 5)), T([1, 9, 2, 3, 4])
    with pytest.raises(sparsegrad.Error, match="not sorted by time"):
        neighbor_sample(*graph, T([0]), [-1], None, times, T([5]), disjoint=True)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 3), (4, 0.5), (1e6, 1e-300)])
def test_walks_have_the_chances_of_node2vec(p, q):
    # Node 4 has no edge, and the rows are not sorted.
    lists = [[2, 1], [4, 0, 3, 2], [1, 0], [1], []]
    rowptr, col = T([0, 2, 6, 8, 9, 9]), T([v for row in lists for v in row])
    chances = {}
    for first in lists[0]:
        weights = {
            v: 1 / p if v == 0 else 1 if 0 in lists[v] else 1 / q for v in lists[first]
        }
        chances |= {
            (0, first, v): w / sum(weights.values()) for v, w in weights.items()
        }
    walks = random_walk(rowptr, col, torch.zeros(20_000, dtype=torch.long), 2, p, q)
    assert_follows(Counter(map(tuple, walks.tolist())), chances)
    assert random_walk(rowptr, col, T([4]), 3, p, q).tolist() == [[4] * 4]


def test_a_bad_walk_is_refused():
    graph = T([0, 1, 2]), T([1, 5])
    assert random_walk(*graph, T([0])[:0], 3).shape == (0, 4)
    for arguments, message in [
        ((T([2]), 0), "seed 0 is node 2"),
        ((T([0]), 2), "edge 1 leads to node 5"),
        ((T([0]), -1), "cannot have -1 steps"),
        ((T([0]), 2**50), "out of memory"),
        ((T([0]), 1, 0.0), "must be positive"),
    ]:
        with pytest.raises(sparsegrad.Error, match=message):
            random_walk(*graph, *arguments)
