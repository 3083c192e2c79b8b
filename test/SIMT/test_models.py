"""PyTorch Geometric's models under the harness: their results, and a step's costs."""

import pytest
import sparsegrad.torch
import torch
from on_harness import counting, torch_on_harness
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch_geometric.nn import GAT, GCN, GraphSAGE

NODES, EDGES, FEATURES, CLASSES = 300, 2400, 32, 8
# A graph must not read a cotangent that has been freed.
ONE = torch.ones(())
MODELS = {
    "GCN": lambda **options: GCN(FEATURES, 64, 2, CLASSES, **options),
    "SAGE": lambda **options: GraphSAGE(FEATURES, 64, 2, CLASSES, **options),
    "GAT": lambda **options: GAT(FEATURES, 64, 2, CLASSES, heads=4, **options),
}


@pytest.fixture(autouse=True)
def on_harness():
    torch.manual_seed(0)
    with torch_on_harness():
        yield


class Training:
    """Two layers and a loss."""

    def __init__(self, name, mode=None, **options):
        self.model = MODELS[name](**options)
        self.x = torch.randn(NODES, FEATURES)
        self.edges = torch.randint(NODES, (2, EDGES))
        self.labels = torch.randint(CLASSES, (NODES,))
        self.compiled = sparsegrad.torch.compile(self.loss, fullgraph=True, mode=mode)

    def loss(self, x, edges, labels):
        return cross_entropy(self.model(x, edges), labels)

    def step(self, loss=None):
        value = (loss or self.compiled)(self.x, self.edges, self.labels)
        return value, *torch.autograd.grad(value, list(self.model.parameters()), ONE)


@pytest.mark.parametrize(("name", "launches"), [("GCN", 20), ("SAGE", 26), ("GAT", 47)])
def test_a_steady_step(name, launches):
    training = Training(name)
    for _ in range(3):
        with counting() as counts:
            found = training.step()
        assert_close(found, training.step(training.loss))
    assert 0 < counts.launches <= launches and counts.waits == 0


@pytest.mark.parametrize("name", ["GCN", "GAT"])
def test_a_step_with_dropout_is_captured(name):
    """A replay draws what an ordinary step does, since both generators are one here."""
    training = Training(name, dropout=0.5)
    for _ in range(3):
        with counting() as ordinary:
            training.step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), counting() as captured:
        found = training.step()
    assert captured.launches <= ordinary.launches and ordinary.waits == 0
    losses = set()
    for seed in range(3):
        training.x.normal_()
        torch.manual_seed(seed)
        graph.replay()
        torch.manual_seed(seed)
        assert_close(found, training.step(), rtol=0, atol=0)
        graph.replay()
        losses.add(found[0].item())
    assert len(losses) == 3


def test_batch_norm_is_steady_and_new_labels_can_be_captured():
    training = Training("GCN", norm="batch_norm")
    for _ in range(3):
        with counting() as counts:
            training.step()
    assert counts.waits == 0
    # Its counters are updated by ops of PyTorch's that the harness cannot capture.
    training.model.eval()
    training.step()
    training.labels = training.labels.flip(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = training.step()
    training.labels.random_(CLASSES)
    graph.replay()
    assert_close(found, training.step(training.loss))


@pytest.mark.parametrize(("name", "norm"), [("GCN", "batch_norm"), ("GAT", None)])
def test_reduce_overhead_trains_as_ordinary_steps_do(name, norm):
    def train(mode):
        torch.manual_seed(0)
        training, history = Training(name, mode, dropout=0.5, norm=norm), []
        for _ in range(8):
            training.x = torch.randn(NODES, FEATURES)
            with counting() as counts:
                history.append(training.step())
            for weight, gradient in zip(
                training.model.parameters(), history[-1][1:], strict=True
            ):
                weight.detach().sub_(0.1 * gradient)
        return (history, list(training.model.buffers())), counts

    (expected, _), (found, counts) = train(None), train("reduce-overhead")
    assert_close(found, expected, rtol=0, atol=0)
    assert (counts.launches, counts.waits) == (2, 0)
