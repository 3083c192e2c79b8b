"""Whole PyG models as people write them, and the equivalents that stand in for PyG's
functions. Each is one graph with no fallback, and agrees with eager mode."""

import copy
import pickle
import random

import pytest
import sparsegrad.torch
import torch
import torch_geometric.nn as gnn
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch_geometric import EdgeIndex, utils
from torch_geometric.data import Batch, Data, HeteroData

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.filterwarnings("ignore:.*([Ss]parse|deprecated)"),
]

STRICT = {"fullgraph": True, "options": {"fallback": False}}
SIZES = (23, 90), (37, 301)


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


class Net(nn.Module):
    """Calls `function` with its layers, and then the arguments."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *arguments):
        return self.function(*self.layers, *arguments)


def step(function, model, arguments):
    results = tree_leaves(function(*arguments))
    kinds = [type(y) for y in results]
    results = [y.to_dense() if torch.is_tensor(y) else y for y in results]
    leaves = [*tree_leaves(arguments), *model.parameters()]
    leaves = [x for x in leaves if torch.is_tensor(x) and x.requires_grad]
    floats = [y for y in results if torch.is_tensor(y) and y.requires_grad]
    loss = sum(y.sin().sum() for y in floats)
    gradients = torch.autograd.grad(loss, leaves, allow_unused=True) if floats else ()
    return kinds, results, gradients


def check(model, make_arguments, may_retrace=False):
    eager, compiled = copy.deepcopy(model), sparsegrad.torch.compile(model, **STRICT)
    for k, sizes in enumerate(SIZES):
        arguments = make_arguments(*sizes)
        with torch._dynamo.config.patch(error_on_recompile=k and not may_retrace):
            kinds, *found = step(compiled, model, arguments)
        expected_kinds, *expected = step(eager, eager, arguments)
        assert kinds == expected_kinds
        assert_close(found, expected)


def features(count, width=6):
    return torch.randn(count, width, requires_grad=True)


def edge_list(nodes, count):
    return torch.randint(nodes, (2, count))


def graph(nodes, count):
    return features(nodes), edge_list(nodes, count)


def batch_vector(nodes):
    return torch.arange(nodes).square() * (nodes // 7) // nodes**2


class Mean(gnn.SAGEConv):
    """PyG writes `propagate` once for a class, to suit its first instance."""


FORMS = {
    "coo": lambda edges, n: utils.to_torch_coo_tensor(edges, size=n),
    "csr": lambda edges, n: utils.to_torch_csr_tensor(edges, size=n),
    "EdgeIndex": lambda edges, n: EdgeIndex(edges, sparse_size=(n, n)),
    "sorted": lambda edges, n: EdgeIndex(edges, sparse_size=(n, n)).sort_by("col")[0],
}
LAYERS = {
    "GCNConv": lambda: gnn.GCNConv(6, 4),
    "SAGEConv": lambda: Mean(6, 4),
    "GATConv": lambda: gnn.GATConv(6, 4, heads=2),
    "GraphConv": lambda: gnn.GraphConv(6, 4, aggr="max"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_on_each_form_of_graph(layer, form):
    check(
        LAYERS[layer](),
        lambda n, e: (features(n), FORMS[form](edge_list(n, e), n)),
        # Dynamo takes the size that an EdgeIndex notes for a constant.
        may_retrace=form in ("EdgeIndex", "sorted"),
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "sorted by rows"),
        ({"transpose": True}, "sorted by columns"),
        ({"reduce": "mul"}, "not a valid reduction"),
        ({"other_value": torch.ones(20)}, "'other_value' not supported"),
    ],
)
def test_an_edge_index_refuses_the_products_that_it_refuses_eagerly(options, message):
    def multiply(x, edges):
        return edges.matmul(x, **options)

    edges = EdgeIndex(edge_list(9, 20), sparse_size=(9, 9))
    for function in multiply, sparsegrad.torch.compile(multiply):
        with pytest.raises(Exception, match=message):
            function(features(9), edges)


def test_the_methods_of_an_edge_index():
    def use(x, edges):
        (offsets, _), _ = edges.get_csc()
        y = edges.matmul(x, reduce="mean", transpose=True) * offsets.diff()[:, None]
        return y * edges.num_rows, edges.flip(0), edges.as_tensor(), edges

    check(
        Net(use), lambda n, e: (features(n), FORMS["sorted"](edge_list(n, e), n)), True
    )


def typed(nodes, count):
    """Type 3 has no edge."""
    types = torch.tensor([0, 1, 2, 4])[torch.randint(4, (count,))]
    return edge_list(nodes, count), types


RELATIONS = {
    "plain": ({}, features),
    "bases": ({"num_bases": 2, "aggr": "add"}, features),
    "blocks": ({"num_blocks": 2, "aggr": "max", "root_weight": False}, features),
    "bipartite": ({}, lambda n: (features(n + 3), features(n))),
    "numbers": ({"bias": False}, lambda n: torch.randint(6, (n,))),
}


@pytest.mark.parametrize("name", RELATIONS)
def test_rgcn(name):
    options, make = RELATIONS[name]
    check(gnn.RGCNConv(6, 4, 5, **options), lambda n, e: (make(n), *typed(n, e)))


def test_rgcn_without_features():
    check(gnn.RGCNConv(23, 4, 5), lambda _, e: (None, *typed(23, e)))


def test_rgcn_with_an_aggregation_that_its_equivalent_leaves():
    layer, arguments = gnn.RGCNConv(6, 4, 5, aggr="mul"), (features(9), *typed(9, 30))
    assert_close(sparsegrad.torch.compile(layer)(*arguments), layer(*arguments))


def test_rgcn_refuses_a_bad_target():
    layer, (edges, types) = gnn.RGCNConv(6, 4, 5), typed(9, 30)
    edges[1, 0], types[0] = 9, 0
    with pytest.raises(sparsegrad.Error, match="index 9 is outside"):
        sparsegrad.torch.compile(layer)(features(9), edges, types)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_hetero_linear(is_sorted):
    def make(nodes, _):
        types = torch.randint(3, (nodes,)) * 2
        return features(nodes), types.sort().values if is_sorted else types

    check(gnn.HeteroLinear(6, 4, 5, is_sorted), make)


def bibliography(nodes, count):
    data = HeteroData()
    data["paper"].x, data["author"].x = features(nodes), features(nodes + 5)
    data["author", "writes", "paper"].edge_index = edge_list(nodes, count)
    data["paper", "cites", "paper"].edge_index = edge_list(nodes, count + 7)
    data["paper", "by", "author"].edge_index = edge_list(nodes, count + 11)
    return data


class Sage(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = gnn.SAGEConv((-1, -1), 4)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index).relu()


def test_hgt_on_hetero_data():
    conv = gnn.HGTConv(6, 6, bibliography(5, 5).metadata(), heads=2)
    model = Net(lambda conv, data: conv(data.x_dict, data.edge_index_dict), conv)
    check(model, lambda *sizes: [bibliography(*sizes)])


def test_lazy_layers_under_to_hetero():
    data = bibliography(23, 90)
    model = gnn.to_hetero(Sage(), data.metadata())
    compiled = sparsegrad.torch.compile(model, **STRICT)
    compiled(data.x_dict, data.edge_index_dict)
    with sparsegrad.torch.profile() as profile:
        found = compiled(data.x_dict, data.edge_index_dict)
    assert profile.costs
    assert_close(found, model(data.x_dict, data.edge_index_dict))


def molecules(nodes, count):
    sizes = range(4, nodes // 3)
    return [Batch.from_data_list([Data(*graph(n, count // 9 + n)) for n in sizes])]


def pool_top(conv, pool, x, edges, batch):
    x, edges, _, batch, _, score = pool(x, edges, None, batch)
    return gnn.global_max_pool(conv(x, edges), batch), edges, score


def attend(attention, x, batch):
    dense, mask = utils.to_dense_batch(x, batch)
    return attention(dense, dense, dense, ~mask, need_weights=False)[0][mask]


def batched(nodes, count):
    return *graph(nodes, count), batch_vector(nodes)


def weighted(nodes, count):
    return edge_list(nodes, count), features(count, 2)


MODELS = {
    "Batch": (
        lambda: Net(
            lambda conv, b: (
                gnn.global_mean_pool(conv(b.x, b.edge_index), b.batch) / b.num_graphs
            ),
            gnn.GCNConv(6, 4),
        ),
        molecules,
    ),
    "TopK": (lambda: Net(pool_top, gnn.GCNConv(6, 4), gnn.TopKPooling(6)), batched),
    "dense batch": (
        lambda: Net(attend, nn.MultiheadAttention(6, 2, batch_first=True)),
        lambda n, _: (features(n), batch_vector(n)),
    ),
    "cut dense batch": (
        lambda: Net(lambda x, batch: utils.to_dense_batch(x, batch, max_num_nodes=5)),
        lambda n, _: (features(n), batch_vector(n)),
    ),
    "GPS": (lambda: gnn.GPSConv(6, gnn.GCNConv(6, 6), heads=2), batched),
    "coalesce": (
        lambda: Net(
            lambda edges, attr: (
                utils.coalesce(edges),
                utils.coalesce(edges, None, 50, sort_by_row=False),
                utils.coalesce(edges, [attr, edges[0]], 50),
                utils.to_undirected(edges, attr, reduce="max"),
            )
        ),
        weighted,
    ),
    "softmax": (
        lambda: Net(
            lambda x, batch: utils.softmax(
                x, batch, utils.cumsum(torch.bincount(batch))
            )
        ),
        lambda n, _: (features(n), batch_vector(n)),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_model(name):
    if name in ("dense batch", "GPS") and torch.__version__ < "2.15":
        pytest.skip("PyTorch's attention branches on a length that depends on data")
    make, make_arguments = MODELS[name]
    check(make(), make_arguments)


def test_other_methods_are_compiled():
    eager = gnn.GAE(gnn.GCNConv(6, 4))
    model = pickle.loads(pickle.dumps(sparsegrad.torch.compile(eager, **STRICT)))
    x, edges = graph(23, 90)

    def find_loss(model):
        return model.recon_loss(model.encode(x, edges), edges, edges.roll(1, 1)[:, 1:])

    with sparsegrad.torch.profile() as profile:
        loss = find_loss(model)
    assert any("autoencoder.py" in line for line in profile.lines)
    assert any("gcn_conv.py" in line for line in profile.lines)
    assert_close(loss, find_loss(eager))
    model.reset_parameters()
    assert not torch.equal(find_loss(model), loss)


def test_negative_sampling_runs_between_graphs():
    eager = gnn.GAE(gnn.GCNConv(6, 4))
    model, losses = sparsegrad.torch.compile(eager, options={"fallback": False}), []
    x, edges = graph(23, 90)
    for module in eager, model:
        random.seed(0)
        losses.append(module.recon_loss(module.encode(x, edges), edges))
    assert_close(*losses)


def test_a_method_on_which_dynamo_fails_runs_eagerly():
    class Sampler(nn.Module):
        def pick(self, x):
            return x[random.sample(range(len(x)), len(x) // 2)].sum(1)

    found = sparsegrad.torch.compile(Sampler()).pick(torch.ones(10, 3))
    assert found.tolist() == [3] * 5
