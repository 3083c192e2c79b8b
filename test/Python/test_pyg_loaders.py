"""PyG's loaders and walks, unedited, on sparsegrad.pyg."""

import os
import subprocess
import sys

import pytest
import sparsegrad
import sparsegrad.torch
import torch
import torch_geometric as geometric
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader

pytestmark = pytest.mark.cpu_only
close = torch.testing.assert_close
WRITES, CITES = ("author", "writes", "paper"), ("paper", "cites", "paper")


@pytest.fixture
def data():
    torch.manual_seed(0)
    return Data(
        torch.randn(200, 8),
        torch.randint(200, (2, 2000)),
        time=torch.randint(50, (200,)),
        edge_time=torch.randint(50, (2000,)),
        edge_weight=torch.randn(2000).relu(),
    )


@pytest.fixture
def hetero():
    torch.manual_seed(0)
    data = HeteroData()
    for kind, count in ("author", 30), ("paper", 100), ("venue", 3):
        data[kind].x = torch.randn(count, 4)
        data[kind].time = torch.randint(50, (count,))
    data[WRITES].edge_index = torch.stack([torch.randint(n, (300,)) for n in (30, 100)])
    data[CITES].edge_index = torch.randint(100, (2, 500))
    return data


def assert_is_subgraph(batch, data):
    assert batch.num_edges and batch.x.equal(data.x[batch.n_id])
    assert batch.n_id[batch.edge_index].equal(data.edge_index[:, batch.e_id])


def test_all_neighbours_give_the_logits_of_the_whole_graph(data):
    model = geometric.nn.GraphSAGE(8, 16, 2, 3)
    expected, compiled = model(data.x, data.edge_index), sparsegrad.torch.compile(model)
    for batch in NeighborLoader(data, [-1, -1], batch_size=24, shuffle=True):
        assert_is_subgraph(batch, data)
        logits = compiled(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )
        close(logits[: batch.batch_size], expected[batch.input_id])


@pytest.mark.parametrize("strategy", ["uniform", "last"])
@pytest.mark.parametrize("attribute", ["time", "edge_time"])
def test_a_temporal_batch_has_nothing_later_than_its_seeds(data, attribute, strategy):
    options = {"time_attr": attribute, "temporal_strategy": strategy}
    loader = NeighborLoader(data, [3, 2], None, data.time, batch_size=200, **options)
    (batch,) = loader
    assert_is_subgraph(batch, data)
    source, target = batch.batch[batch.edge_index]
    owners = batch.batch if attribute == "time" else source
    assert source.equal(target) and (batch[attribute] <= batch.seed_time[owners]).all()


def test_weights_replacement_and_both_directions(data):
    def load(**options):
        return next(iter(NeighborLoader(data, [20], batch_size=10, **options)))

    assert load(weight_attr="edge_weight").edge_weight.min() > 0
    assert load(replace=True).num_edges == 200
    assert geometric.utils.is_undirected(load(subgraph_type="bidirectional").edge_index)
    with pytest.raises(ImportError, match="torch-sparse"):
        load(subgraph_type="induced")
    with pytest.raises(sparsegrad.Error, match="seed 1 is node 200"):
        load(input_nodes=torch.tensor([0, 200]))


@pytest.mark.parametrize("options", [{}, {"time_attr": "time"}])
def test_a_heterogeneous_batch(hetero, options):
    fan_outs = {WRITES: [2, 0], CITES: [3, 3]}
    batch = next(
        iter(NeighborLoader(hetero, fan_outs, "paper", batch_size=20, **options))
    )
    assert batch[WRITES].num_sampled_edges[1] == batch["venue"].num_nodes == 0
    for key in WRITES, CITES:
        ends = [batch[key[2 * k]].n_id[batch[key].edge_index[k]] for k in range(2)]
        assert len(ends[0]) > 10
        assert torch.stack(ends).equal(hetero[key].edge_index[:, batch[key].e_id])


@pytest.mark.parametrize("disjoint", [False, True])
def test_batches_of_links(data, hetero, disjoint):
    options = {"batch_size": 16, "neg_sampling": "binary", "disjoint": disjoint}
    batch = next(iter(LinkNeighborLoader(data, [3, 3], **options)))
    assert_is_subgraph(batch, data)
    assert batch.edge_label.tolist() == [1] * 16 + [0] * 16
    assert batch.n_id[batch.edge_label_index[:, :16]].equal(data.edge_index[:, :16])

    batch = next(iter(LinkNeighborLoader(hetero, [3, 3], WRITES, **options)))
    links = batch[WRITES].edge_label_index[:, :16]
    ends = torch.stack([batch["author"].n_id[links[0]], batch["paper"].n_id[links[1]]])
    assert ends.equal(hetero[WRITES].edge_index[:, :16])
    if disjoint:
        assert batch["author"].batch[links[0]].equal(batch["paper"].batch[links[1]])


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_draw_their_own_samples_and_follow_the_seed(data):
    nodes = torch.arange(50).repeat(2)
    loader = NeighborLoader(data, [3, 3], nodes, batch_size=50, num_workers=2)
    epochs = []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        batches = list(loader)
        assert_is_subgraph(batches[1], data)
        epochs.append([batch.e_id.tolist() for batch in batches])
    assert epochs[0] == epochs[1] != epochs[2] and epochs[0][0] != epochs[0][1]


@pytest.mark.parametrize("bias", [{}, {"p": 2, "q": 0.5}])
def test_node2vec_separates_two_communities(bias):
    torch.manual_seed(0)
    edges = geometric.utils.stochastic_blockmodel_graph(
        [30, 30], 0.005 + 0.4 * torch.eye(2)
    )
    model = geometric.nn.Node2Vec(edges, 8, 10, 4, walks_per_node=8, **bias)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(30):
        for walks in model.loader(batch_size=60):
            optimizer.zero_grad()
            model.loss(*walks).backward()
            optimizer.step()
    nearest = torch.cdist(model(), model()).argsort()[:, 1]
    assert (nearest // 30).equal(torch.arange(60) // 30)


def test_the_other_users_of_walks(data):
    edges, kept = geometric.utils.dropout_path(data.edge_index, 0.1)
    assert 1000 < edges.shape[1] < 1900 and edges.equal(data.edge_index[:, kept])
    chain = Data(edge_index=torch.tensor([[2, 0, 1], [3, 1, 2]]), num_nodes=4)
    rooted = geometric.transforms.RootedRWSubgraph(2)(chain)
    assert rooted.n_id.tolist() == [0, 1, 2, 1, 2, 3, 2, 3, 3]


def test_pyg_keeps_its_own_code_for_the_rest():
    flags = (
        "GMM",
        "SEGMM",
        "SAMPLED_OP",
        "SOFTMAX",
        "INDEX_SORT",
        "METIS",
        "CPU_HASH_MAP",
    )
    assert not any(getattr(geometric.typing, f"WITH_{flag}") for flag in flags)


def test_a_late_import_says_so_and_an_installed_package_stays(tmp_path):
    script = """
import sys, types
sys.modules["torch_geometric"] = types.ModuleType("torch_geometric")
try:
    import sparsegrad.pyg
except ImportError as error:
    print(error)
del sys.modules["torch_geometric"]
sys.path.append(sys.argv[1])
import sparsegrad.pyg, pyg_lib, torch
print(pyg_lib.WHOSE, hasattr(torch.ops.pyg, "neighbor_sample"))
"""
    (tmp_path / "pyg_lib.py").write_text("WHOSE = 'theirs'")
    command = [sys.executable, "-c", script, os.fspath(tmp_path)]
    late, installed = subprocess.check_output(command, text=True).splitlines()
    assert "must be imported before torch_geometric" in late
    assert installed == "theirs False"
