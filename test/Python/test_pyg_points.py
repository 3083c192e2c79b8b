"""PyG's searches among points, and the layers that use them, on sparsegrad.pyg."""

import copy

import pytest
import sparsegrad.torch
import torch
from torch.testing import assert_close
from torch_geometric import nn

pytestmark = pytest.mark.pyg
X = torch.randn(60, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
# The second example is empty.
BATCH = torch.tensor([0] * 25 + [2] * 32 + [3] * 3)
APART = torch.cdist(X, X).where(BATCH[:, None] == BATCH, torch.inf)


def to_mask(edge_index):
    """By target and source."""
    mask = torch.zeros(60, 60, dtype=torch.bool)
    mask[edge_index[1], edge_index[0]] = True
    assert mask.sum() == edge_index.size(1)
    return mask


def find_nearest(distances, k, loop):
    distances = distances if loop else distances.clone().fill_diagonal_(torch.inf)
    return (distances.argsort().argsort() < k) & distances.isfinite()


@pytest.mark.parametrize("loop", [False, True])
def test_graphs(loop):
    assert to_mask(nn.knn_graph(X, 5, BATCH, loop)).equal(find_nearest(APART, 5, loop))
    found = nn.radius_graph(X, 1.5, BATCH, loop, 4, flow="target_to_source")
    assert to_mask(found).T.equal(find_nearest(APART, 4, loop) & (APART < 1.5))
    angles = -torch.cosine_similarity(X[:, None], X, -1)
    found = nn.knn_graph(X, 5, loop=loop, cosine=True)
    assert to_mask(found).equal(find_nearest(angles, 5, loop))


def test_searches_between_two_clouds():
    centres = nn.fps(X, BATCH, 0.25, random_start=False)
    assert BATCH[centres].bincount().tolist() == [7, 0, 8, 1]
    assert centres[:2].tolist() == [0, APART[0, :25].argmax()]
    assert nn.nearest(X, X[centres], BATCH, BATCH[centres]).equal(
        APART[:, centres].argmin(1)
    )
    found = nn.radius(X, X[centres], 1.0, BATCH, BATCH[centres])
    assert found.equal((APART[centres] < 1).nonzero().T)
    assert nn.knn(X, X[:2], 1).tolist() == [[0, 1], [0, 1]]


def test_voxel_grid():
    pos, batch = (
        torch.tensor([[0.0, 0], [11, 9], [2, 8], [2, 2], [8, 3]]),
        [0, 0, 0, 1, 1],
    )
    assert nn.voxel_grid(pos, 5).tolist() == [0, 5, 3, 0, 1]
    assert nn.voxel_grid(pos, 5, torch.tensor(batch)).tolist() == [0, 5, 3, 6, 7]
    assert nn.voxel_grid(pos, 5, start=-1, end=[18, 14]).tolist() == [0, 10, 4, 0, 1]
    with pytest.raises(RuntimeError, match="finite coordinates"):
        nn.voxel_grid(pos / 0, 5)


def test_bad_points_are_named():
    with pytest.raises(sparsegrad.Error, match="must be finite"):
        nn.knn_graph(X * torch.nan, 3)
    with pytest.raises(Exception, match="sorted"):
        nn.knn_graph(X, 3, torch.arange(60) % 3)


class Voxels(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 4)

    def forward(self, x, batch):
        cluster = nn.voxel_grid(x, 1.0, batch).unique(return_inverse=True)[1]
        return nn.global_mean_pool(self.linear(x), cluster)


class SetAbstraction(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.PointNetConv(nn.MLP([3, 8, 8], norm=None), add_self_loops=False)

    def forward(self, x, batch):
        centres = nn.fps(x, batch, 0.5, random_start=False)
        edges = nn.radius(x, x[centres], 1.5, batch, batch[centres], 8).flip(0)
        return self.conv((None, None), (x, x[centres]), edges)


ATOMS = torch.arange(60) % 8 + 1
MODELS = {
    "DynamicEdgeConv": (lambda: nn.DynamicEdgeConv(nn.MLP([6, 8, 8]), 4), [X, BATCH]),
    "GravNetConv": (lambda: nn.GravNetConv(3, 8, 3, 4, 3), [X, BATCH]),
    "SchNet": (lambda: nn.SchNet(16, 16, 2, 10, cutoff=1.5), [ATOMS, X, BATCH]),
    "set abstraction": (SetAbstraction, [X, BATCH]),
    "voxels": (Voxels, [X, BATCH]),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_compiles_with_its_search(name):
    make, arguments = MODELS[name]
    model = make().double()
    compiled = sparsegrad.torch.compile(
        copy.deepcopy(model), options={"fallback": False}
    )

    def step(module):
        y = module(*arguments)
        parameters = list(module.parameters())
        return y, torch.autograd.grad(y.sin().sum(), parameters, allow_unused=True)

    assert_close(step(compiled), step(model))
