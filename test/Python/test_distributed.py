"""Four processes serve all cases. Each compares its part with plain PyTorch on the
whole graph."""

import contextlib
import copy
import io
import multiprocessing
import os
import re
import runpy
import signal
import time
import traceback
import warnings
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
import sparsegrad.distributed as sd
import torch
import torch.distributed as dist
from sparsegrad import Error
from torch import nn

ROOT = Path(__file__).parents[2]
PROCESSES = 4
SEEDS = int(os.environ.get("SGRAD_GRAPHS", 6))
close = partial(torch.testing.assert_close, rtol=1e-10, atol=1e-10)
pytestmark = pytest.mark.cpu_only


def serve(pipe):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    warnings.filterwarnings("error", "SparseGrad")
    while True:
        name, args, rank, size, store, seconds = pipe.recv()
        try:
            timeout = timedelta(seconds=seconds)
            dist.init_process_group("gloo", store, timeout, size, rank)
            # No process may leave while another is still connecting.
            dist.barrier()
            torch.set_default_dtype(torch.float64)
            torch.manual_seed(0)
            reply = None, CASES[name](*args)
        except BaseException:
            reply = traceback.format_exc(), None
        if dist.is_initialized():
            dist.destroy_process_group()
        pipe.send(reply)


class Team:
    def __init__(self, folders):
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload(["torch._dynamo", "sparsegrad.torch"])
        self.folders, self.members = folders, {}

    def __call__(self, size, function, *args, seconds=120):
        """What each process returns, or "died"."""
        store = f"file://{self.folders.mktemp('store')}/store"
        for rank in range(size):
            if rank not in self.members:
                ours, theirs = self.context.Pipe()
                process = self.context.Process(target=serve, args=(theirs,))
                process.start()
                theirs.close()
                self.members[rank] = process, ours
        for rank in range(size):
            order = function.__name__, args, rank, size, store, seconds
            self.members[rank][1].send(order)
        replies = [self.receive(rank) for rank in range(size)]
        if errors := [error for error, _ in replies if error]:
            pytest.fail("\n".join(dict.fromkeys(errors)), pytrace=False)
        return [result for _, result in replies]

    def receive(self, rank):
        process, pipe = self.members[rank]
        assert pipe.poll(300), f"process {rank} hangs"
        try:
            return pipe.recv()
        except EOFError:
            process.join()
            del self.members[rank]
            return f"process {rank} crashed" * (process.exitcode != -9), "died"


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    yield (team := Team(tmp_path_factory))
    for process, _ in team.members.values():
        process.kill()
        process.join()


CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def on(*sizes):
    """Makes a test that runs in each process, for each number of processes."""

    def decorate(function):
        @pytest.mark.parametrize("size", sizes)
        def test(team, size):
            team(size, function)

        case(function)
        return test

    return decorate


def load_example():
    return runpy.run_path(str(ROOT / "examples/mesh/train.py"))


def read_manual():
    text = (ROOT / "docs/guide/distributed.md").read_text()
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def make_mesh(side):
    example = load_example()
    vertices, faces = example["make_torus"](side)
    return example["list_edges"](faces, len(vertices)), vertices


def draw_graph(seed):
    """Directed, with loops, repeated edges and lone nodes. The ways to divide it take
    turns, and the last two leave parts empty."""
    torch.manual_seed(seed)
    count, size = int(torch.randint(4, 40, ())), dist.get_world_size()
    edges = torch.randint(count, (2, int(torch.randint(1, 4 * count, ()))))
    ways = [
        {},
        {"positions": torch.randn(count, 3)},
        {"assignment": torch.randint(size, (count,))},
        {"assignment": torch.randint(min(size, 2), (count,)) * (size - 1)},
        {"assignment": torch.full((count,), size - 1)},
    ]
    return edges, count, sd.partition(edges, count, **ways[seed % len(ways)])


class Whole:
    """What a part does, on the whole graph and without SparseGrad."""

    def __init__(self, edges, count):
        self.edge_index, self.count = edges, count

    def exchange(self, x):
        return x

    def in_degree(self, weight):
        return torch.zeros(self.count).index_add(0, self.edge_index[1], weight)

    def out_degree(self, weight):
        return torch.zeros(self.count).index_add(0, self.edge_index[0], weight)

    def pool(self, x, reduce):
        return getattr(x, {"max": "amax", "min": "amin"}.get(reduce, reduce))(0)

    def mean(self, x):
        return x.mean()


class PlainNorm(nn.BatchNorm1d):
    """PyTorch's has no third derivative."""

    def forward(self, x):
        y = (x - x.mean(0)) / (x.var(0, correction=0) + self.eps).sqrt()
        close(y := y * self.weight + self.bias, super().forward(x))
        return y


class Network(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(6, 3) for _ in range(depth))
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x, weight, part):
        source, target = part.edge_index
        scale = part.exchange((1 + part.out_degree(weight)).rsqrt())[source] * weight
        for layer in self.layers:
            messages = layer(torch.cat([part.exchange(x)[source], x[target]], 1)).tanh()
            x = x.index_add(0, target, messages * scale[:, None])
        x = self.norm(x / (1 + part.in_degree(weight))[:, None]).sin()
        return x * part.pool(x, "max") + part.pool(x, "mean")


def make_networks(depth):
    """One for a part, and one for the whole graph."""
    ours = Network(depth)
    theirs = copy.deepcopy(ours)
    theirs.norm = PlainNorm(3)
    return sd.convert_batch_norm(ours), theirs


def differentiate(model, x, weight, part, order):
    """As a potential does: the result, and derivatives of the previous one's energy."""
    x, weight = x.clone().requires_grad_(), weight.clone().requires_grad_()
    found = [model(x, weight, part)]
    for _ in range(order):
        found += torch.autograd.grad(found[-1].tanh().sum(), x, create_graph=True)
    loss = sum(part.mean(y.tanh().square()) for y in found)
    loss.backward()
    return found, loss, x.grad, weight.grad


def check_network(ours, theirs, edges, count, part, order):
    x, weight = torch.randn(count, 3), torch.rand(edges.shape[1])
    ours.zero_grad(), theirs.zero_grad()
    expected = differentiate(theirs, x, weight, Whole(edges, count), order)
    found = differentiate(ours, x[part.nodes], weight[part.edges], part, order)
    close(found[0], [y[part.nodes] for y in expected[0]])
    close(found[1], expected[1])
    close(found[2] / part.num_parts, expected[2][part.nodes])
    close(found[3] / part.num_parts, expected[3][part.edges])
    close(*([p.grad for p in model.parameters()] for model in (ours, theirs)))
    close(*(list(model.buffers()) for model in (ours, theirs)))


@on(1, 2, 3, 4)
def test_three_derivatives_under_ddp():
    ours, theirs = make_networks(2)
    ours = nn.parallel.DistributedDataParallel(ours)
    for seed in range(SEEDS):
        check_network(ours, theirs, *draw_graph(seed), order=2)


@case
def check_compiled_network(seeds):
    import sparsegrad.torch

    ours, theirs = make_networks(1)
    ours = sparsegrad.torch.compile(ours, fullgraph=True, options={"fallback": False})
    ours = nn.parallel.DistributedDataParallel(ours)
    for seed in seeds:
        check_network(ours, theirs, *draw_graph(seed), order=1)


@pytest.mark.full
@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_a_compiled_network_with_two_derivatives(team, size):
    team(size, check_compiled_network, range(SEEDS))


@on(2)
def test_a_compiled_layer_overlaps_its_one_transfer():
    import sparsegrad.torch
    from sparsegrad._bridge import autograd

    def layer(x, part):
        inner, outer = part.edge_index.tensor_split([part.num_interior], 1)
        halo = part.start_exchange(x)
        total = x.index_add(0, inner[1], x[inner[0]].sin())
        return total.index_add(0, outer[1], halo.wait()[outer[0]].sin())

    events, send, call = [], dist.all_to_all_single, autograd.call

    class Transfer:
        def __init__(self, *args, **named):
            events.append("send")
            self.work = send(*args, **named)

        def wait(self):
            events.append("wait")
            self.work.wait()

    def compute(*args):
        events.append("compute")
        results = call(*args)
        results[0].grad_fn.register_hook(lambda *_: events.append("compute"))
        return results

    edges, vertices = make_mesh(6)
    part = sd.partition(edges, 36)
    whole = vertices.requires_grad_()
    x = whole.detach()[part.nodes].requires_grad_()
    compiled = sparsegrad.torch.compile(
        layer, fullgraph=True, options={"fallback": False}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dist, "all_to_all_single", Transfer)
        patch.setattr(autograd, "call", compute)
        compiled(x, part).sum().backward()
    forward = ["send", "compute", "wait", "compute"]
    assert events == [*forward, "compute", "send", "compute", "wait"]

    def derive(y, x):
        (first,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return y, first, *torch.autograd.grad(first.square().sum(), x)

    expected = derive(whole.index_add(0, edges[1], whole[edges[0]].sin()), whole)
    close(derive(compiled(x, part), x), [y[part.nodes] for y in expected])


@on(1, 3)
def test_rows_of_any_type_and_shape():
    for seed in range(SEEDS):
        edges, count, part = draw_graph(seed)
        rows = torch.cat([part.nodes, part.halo])
        assert rows.unique().numel() == len(rows)
        assert torch.equal(rows[part.edge_index], edges[:, part.edges])
        is_interior = torch.arange(len(part.edges)) < part.num_interior
        assert torch.equal(part.edge_index[0] < len(part.nodes), is_interior)
        owned = part.pool(part.edges.bincount(minlength=edges.shape[1])[None])
        assert (owned == 1).all()
        for found, ends in zip(
            (part.out_degree(), part.in_degree()), edges, strict=True
        ):
            assert torch.equal(found, ends.bincount(minlength=count)[part.nodes])
        x = torch.randn(count, 2, 3) * 9
        for y in x.mT, x[:, 0, 0], x[:, :0], x > 0, x.short(), x.bfloat16():
            assert torch.equal(part.exchange(y[part.nodes]), y[rows])


@on(1, 3)
def test_pooling_by_graph():
    for seed in range(SEEDS):
        _, count, part = draw_graph(seed)
        # There are ties, and the last graph has no nodes.
        x = (torch.randint(3, (count, 2)) - 1.5).requires_grad_()
        batch = torch.randint(3, (count,))
        own = x.detach()[part.nodes].requires_grad_()
        for reduce in "sum", "mean", "amax", "amin":
            expected = torch.zeros(4, 2).scatter_reduce(
                0, batch[:, None].expand_as(x), x, reduce, include_self=False
            )
            found = part.pool(own, reduce.removeprefix("a"), batch[part.nodes], 4)
            close(found, expected)
            (ours,) = torch.autograd.grad(found.sin().sum() / part.num_parts, own)
            close(ours, torch.autograd.grad(expected.sin().sum(), x)[0][part.nodes])
        odd = torch.randn(count, 3)
        odd[0, 0], odd[1, 1], odd[:, 2] = torch.nan, torch.inf, -torch.inf
        close(part.pool(odd[part.nodes], "max"), odd.amax(0), equal_nan=True)


@on(3)
def test_the_options_of_batch_norm():
    _, count, part = draw_graph(3)
    for named in {"momentum": None}, {"affine": False}, {"track_running_stats": False}:
        ours, theirs = sd.BatchNorm(3, **named), nn.BatchNorm1d(3, **named)
        for shape, trains in ((3,), True), ((3, 2), True), ((3,), False):
            x = torch.randn(count, *shape) + 1000
            close(
                ours.train(trains)(x[part.nodes]), theirs.train(trains)(x)[part.nodes]
            )
        close(ours.state_dict(), theirs.state_dict())
    with pytest.raises(RuntimeError, match="more than one row"):
        sd.BatchNorm(3)(torch.ones(int(dist.get_rank() == 0), 3))


@on(4)
def test_two_groups_with_a_graph_each():
    group = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][dist.get_rank() % 2]
    edges, x = make_mesh(4 + dist.get_rank() % 2)
    part = sd.partition(edges, len(x), group)
    assert part.num_parts == 2
    close(part.exchange(x[part.nodes])[part.edge_index[0]], x[edges[0, part.edges]])
    norm = sd.convert_batch_norm(nn.BatchNorm1d(3), group)
    close(norm(x[part.nodes]), nn.BatchNorm1d(3)(x)[part.nodes])
    dist.barrier()


@on(3)
def test_graphs_without_edges_or_nodes():
    for count in 0, 2, 9:
        part = sd.partition(torch.zeros(2, 0, dtype=torch.long), count)
        x = torch.ones(len(part.nodes), 2)
        close(part.exchange(x), x)
        close(part.pool(x), torch.full((2,), float(count)))


@pytest.mark.pyg
@on(3)
def test_the_layers_of_pyg():
    from torch_geometric.nn import GATConv, GCNConv, GINEConv, SAGEConv

    edges, x = make_mesh(5)
    part, e = sd.partition(edges, 25), torch.randn(edges.shape[1], 3)
    own = x[part.nodes]
    pair = part.exchange(own), own
    for conv in GINEConv(nn.Linear(3, 2)), GATConv(3, 2, add_self_loops=False):
        close(conv(pair, part.edge_index, e[part.edges]), conv(x, edges, e)[part.nodes])
    conv = SAGEConv(3, 2)
    close(conv(pair, part.edge_index), conv(x, edges)[part.nodes])
    exec(next(block for block in read_manual() if "def gcn" in block), names := {})
    conv = GCNConv(3, 2)
    close(names["gcn"](conv, own, part), conv(x, edges)[part.nodes])


@on(2)
def test_checkpoints_and_abandoned_exchanges_leave_nothing():
    from sparsegrad.distributed._collectives import _transfers
    from torch.utils.checkpoint import checkpoint

    edges, x = make_mesh(4)
    part = sd.partition(edges, 16)
    x = x[part.nodes].requires_grad_()

    def layer(x):
        halo = part.start_exchange(x)
        return x.sin().sum() + halo.wait().sum()

    results = layer(x), checkpoint(layer, x, use_reentrant=False)
    close(*(torch.autograd.grad(y, x) for y in results))
    part.start_exchange(x)
    close(part.exchange(x)[: len(x)], x)
    assert not _transfers


@case
def run_manual(folder):
    os.chdir(folder)
    edges, x = make_mesh(4)
    names = {"edge_index": edges, "num_nodes": 16, "x": x, "y": torch.randn(16, 8)}
    names["edge_attr"] = torch.randn(edges.shape[1])
    for block in read_manual():
        # The group exists already, and one process saves.
        if "save(" not in block or dist.get_rank() == 0:
            exec(
                block.replace('torch.distributed.init_process_group("gloo")', ""), names
            )
        dist.barrier()
    part = names["part"]
    expected = x.index_add(0, edges[1], x[edges[0]])
    close(names["add_neighbours"](part.data["x"], part), expected[part.nodes])


@pytest.mark.full
@pytest.mark.pyg
def test_the_manual(team, tmp_path):
    team(2, run_manual, tmp_path)


@on(3)
def test_a_disagreement_is_an_error_in_every_process():
    edges, positions = make_mesh(5)
    odd = int(dist.get_rank() == 1)
    part = sd.partition(edges, 25)
    other = sd.partition(edges, 25, positions=positions)
    x, owners = positions[part.nodes], (torch.arange(25) + odd) % 3
    mixed = other if odd else part
    faults = {
        "process 1 has 26 nodes": lambda: sd.partition(edges, 25 + odd),
        "edges with the checksum": lambda: sd.partition(edges.roll(odd, 1), 25),
        "edge_index holds 25": lambda: sd.partition(edges + odd, 25),
        "has an assignment": lambda: sd.partition(edges, 25, assignment=owners),
        "for METIS": lambda: sd.partition(edges, 25, positions=[None, positions][odd]),
        r"process 1 exchanges rows of shape \[2\]": lambda: part.exchange(x[:, odd:]),
        r"process 1 has \d+ nodes, but got": lambda: part.exchange(x[odd:]),
        "float32": lambda: part.exchange(x.float() if odd else x),
        "on partition": lambda: mixed.exchange(positions[mixed.nodes]),
        "process 1 takes a sum": lambda: (part.pool if odd else part.exchange)(x),
        r"sum of shape \[1, 2\]": lambda: part.pool(x[:, odd:]),
    }
    for message, fault in faults.items():
        with pytest.raises((Error, ValueError), match=message):
            fault()
    # The group still works.
    halo = part.start_exchange(x)
    close(halo.wait()[len(x) :], positions[part.halo])
    with pytest.raises(Error, match="waited for already"):
        halo.wait()


@case
def check_saved_parts(folder):
    edges, x = make_mesh(5)
    part = sd.load(folder)
    close(part.exchange(part.data["x"])[part.edge_index[0]], x[edges[0, part.edges]])
    assert torch.equal(part.data["source"], edges[0, part.edges])


@case
def fail_to_load(folder, message):
    with pytest.raises((Error, ValueError, FileNotFoundError), match=message):
        sd.load(folder)


@case
def save_parts(folder, sizes, offset=0):
    edges, x = make_mesh(5)
    for size in sizes:
        whole = sd.split(edges, 25, size)
        sd.save(whole, folder, nodes={"x": x + offset}, edges={"source": edges[0]})


def test_saved_parts(team, tmp_path):
    team(1, save_parts, tmp_path, [2, 3])
    team(2, check_saved_parts, tmp_path)
    team(3, check_saved_parts, tmp_path)
    team(4, fail_to_load, tmp_path, "save a partition into 4 parts")
    team(1, save_parts, tmp_path / "new", [2], 1)
    file = (tmp_path / "new/part-1-of-2.pt").replace(tmp_path / "part-1-of-2.pt")
    team(2, fail_to_load, tmp_path, "disagree.*checksum")
    file.write_bytes((tmp_path / "part-0-of-2.pt").read_bytes())
    team(2, fail_to_load, tmp_path, "holds part 0")
    file.write_bytes(file.read_bytes()[:500])
    team(2, fail_to_load, tmp_path, "part-1-of-2.pt cannot be read")


def test_parts_of_format_1_still_load(team):
    team(2, check_saved_parts, ROOT / "test/Compatibility/v1-parts")


@case
def stall():
    part = sd.partition([[0, 1], [1, 0]], 2)
    if dist.get_rank():
        return time.sleep(3)
    with pytest.raises(RuntimeError, match="Timed out"):
        part.exchange(torch.ones(1))


def test_a_silent_process_is_an_error_after_the_timeout(team):
    team(2, stall, seconds=2)


@case
def train_example(checkpoint, fatal_step=None):
    example, steps = load_example(), iter(range(1, 99))
    flags = f"--eager --side 8 --width 8 --steps 6 --every 2 --checkpoint {checkpoint}"
    names, diffuse = example["train"].__globals__, example["diffuse"]

    def diffuse_or_die(*args):
        if next(steps) == fatal_step and dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return diffuse(*args)

    names["diffuse"] = diffuse_or_die
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            example["train"](example["parse_arguments"](flags.split()))
        except RuntimeError:
            if not fatal_step:
                raise
            return "failed"
    return printed.getvalue()


def test_the_example_resumes_after_a_death_with_more_processes(team, tmp_path):
    alone, resumed = tmp_path / "alone.pt", tmp_path / "resumed.pt"
    team(1, train_example, alone)
    assert team(3, train_example, resumed, 4, seconds=5) == ["failed", "died", "failed"]
    assert "resuming after step 2" in team(4, train_example, resumed)[0]
    close(torch.load(resumed)["model"], torch.load(alone)["model"])


@pytest.mark.parametrize("by_positions", [False, True])
def test_a_mesh_has_even_parts_and_small_halos(by_positions):
    edges, vertices = make_mesh(100)
    whole = sd.split(edges, 10_000, 7, positions=vertices if by_positions else None)
    assert whole.imbalance < 1.02 and whole.halo_share < 0.2
    source, target = whole.assignment[edges]
    halo = edges[0, (target == 3) & (source != 3)].unique()
    assert whole.halo_counts[3] == len(halo)
    assert f"{whole.halo_share:.1%}" in str(whole) and "sample" not in str(whole)


def test_a_graph_without_locality_is_told_to_sample():
    with pytest.warns(UserWarning, match="sample neighbourhoods"):
        sd.split(torch.randint(1000, (2, 10_000)), 1000, 8)


@pytest.mark.parametrize(
    ("edges", "named", "message"),
    [
        ([[0, 1, 2]], {}, r"must be \[2, E\]"),
        ([[0], [-1]], {}, "edge_index holds -1"),
        ([[0.5], [1]], {}, "must hold integers"),
        ([[0], [1]], {"assignment": [0, 1, 2]}, "assignment holds 2"),
        ([[0], [1]], {"assignment": [0, 1]}, r"must be \[3\]"),
        ([[0], [1]], {"positions": [[0], [1]]}, r"must be \[3, D\]"),
        ([[0], [1]], {"positions": [[0], [1], [torch.nan]]}, "NaN"),
        ([[0], [1]], {"positions": [[0]] * 3, "assignment": [0] * 3}, "not both"),
    ],
)
def test_bad_arguments(edges, named, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sd.split(edges, 3, 2, **named)


def test_without_a_process_group_there_is_one_part():
    part, x = sd.partition([[0, 2], [1, 1]], 3), torch.arange(3.0)
    assert torch.equal(part.exchange(x), x) and part.mean(x) == 1
