"""PyTorch Geometric's models under the harness: their results, and a step's costs."""

import pytest
import sparsegrad.torch
import torch
from on_harness import counting, torch_on_harness
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch_geometric.nn import GAT, GCN, GraphSAGE

NODES, EDGES, FEATURES, CLASSES = 300, 2400, 32, 8
MODELS = {
    "GCN": lambda **options: GCN(FEATURES, 64, 2, CLASSES, **options),
    "SAGE": lambda **options: GraphSAGE(FEATURES, 64, 2, CLASSES, **options),
    "GAT": lambda **options: GAT(FEATURES, 64, 2, CLASSES, heads=4, **options),
}


@pytest.fixture(autouse=True)
def stream():
    torch.manual_seed(0)
    with torch_on_harness() as stream:
        yield stream


class Training:
    """Two layers and a loss."""

    def __init__(self, name, **options):
        self.model = MODELS[name](**options)
        self.x = torch.randn(NODES, FEATURES)
        self.edges = torch.randint(NODES, (2, EDGES))
        self.labels = torch.randint(CLASSES, (NODES,))
        self.compiled = sparsegrad.torch.compile(self.loss, fullgraph=True)

    def loss(self, x, edges, labels):
        return cross_entropy(self.model(x, edges), labels)

    def step(self, loss=None):
        value = (loss or self.compiled)(self.x, self.edges, self.labels)
        return value, *torch.autograd.grad(value, list(self.model.parameters()))


@pytest.mark.parametrize(
    ("name", "launches", "waits"), [("GCN", 33, 1), ("SAGE", 38, 1), ("GAT", 65, 1)]
)
def test_a_steady_step(name, launches, waits):
    training = Training(name)
    for _ in range(3):
        with counting() as counts:
            found = training.step()
        assert_close(found, training.step(training.loss))
    print(counts)
    assert 0 < counts.launches <= launches and counts.waits <= waits
