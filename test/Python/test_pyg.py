"""Unmodified PyG layers beside eager. The first tier runs a sample."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sparsegrad.torch
import torch
import torch_geometric as geometric
from pyg_layers import LAYERS, make_graph
from torch.utils._pytree import tree_leaves

SAMPLE = """CGConv EdgeConv GATConv GCNConv GINEConv HypergraphConv PNAConv PPFConv
RGATConv SAGEConv TransformerConv"""
EXAMPLES = Path(__file__).parents[2] / "examples/pyg"


def step(function, layer, arguments):
    results = tree_leaves(function(*arguments))
    leaves = [
        x for x in (*tree_leaves(arguments), *layer.parameters()) if x.requires_grad
    ]
    loss = sum(
        (y * torch.linspace(-1, 2, y.numel()).view(y.shape)).sum() for y in results
    )
    gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
    return results, gradients, list(layer.buffers())


@pytest.mark.parametrize(
    "name",
    [
        name if name in SAMPLE.split() else pytest.param(name, marks=pytest.mark.full)
        for name in LAYERS
    ],
)
def test_layer(name):
    torch._dynamo.reset()
    torch.manual_seed(0)
    make, names = LAYERS[name]
    eager = make().double()
    layer = copy.deepcopy(eager)
    compiled = torch.compile(
        layer, backend="sparsegrad", fullgraph=True, options={"fallback": False}
    )
    # Dynamo takes the sizes of the first graph as static, and then makes them symbolic.
    for nodes, edges in (23, 61), (31, 400):
        graph = make_graph(nodes, edges)
        arguments = [graph[key] for key in names.split()]
        torch.testing.assert_close(
            step(compiled, layer, arguments), step(eager, eager, arguments)
        )


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = geometric.nn.GATConv(8, 4, heads=2)
        self.norm = torch.nn.BatchNorm1d(8, affine=False)
        self.second = geometric.nn.GATConv(8, 2)

    def forward(self, x, edge_index, y):
        hidden = torch.nn.functional.elu(self.first(x, edge_index))
        logits = self.second(self.norm(hidden), edge_index)
        return torch.nn.functional.cross_entropy(logits, y)


def test_an_exported_gat_trains_without_python(tmp_path):
    def make_arguments(nodes, edges):
        graph = make_graph(nodes, edges)
        return {
            "x": graph["x"].detach(),
            "edge_index": graph["edges"],
            "y": graph["node_type"],
        }

    torch.manual_seed(0)
    model = Classifier().double()
    path = sparsegrad.torch.export(
        model, list(make_arguments(23, 61).values()), tmp_path
    )
    assert "sgrad_rt" not in path.read_text()
    # On a graph of another size.
    arguments = make_arguments(40, 200)
    for name, tensor in arguments.items():
        np.save(tmp_path / f"{name}.npy", tensor.numpy())
    tool = Path(os.environ["SGRAD_BIN"]) / "sgrad-run"
    folders = [f"--{kind}-dir={tmp_path}" for kind in ("input", "output")]
    subprocess.run(
        [tool, path, "--entry=train", *folders, "--input=20", "--input=0.01"],
        check=True,
    )

    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(20):
        optimizer.zero_grad()
        (loss := model(**arguments)).backward()
        optimizer.step()
    for name, expected in {"loss": loss, **model.state_dict()}.items():
        found = np.load(tmp_path / f"{name}.npy")
        np.testing.assert_allclose(
            found, expected.detach(), rtol=1e-5, atol=1e-6, err_msg=name
        )


def test_a_second_process_compiles_nothing(tmp_path):
    script = """if True:
        import sparsegrad.torch, torch, torch_geometric
        layer = sparsegrad.torch.compile(torch_geometric.nn.GCNConv(4, 4))
        layer(torch.ones(5, 4), torch.tensor([[0, 1, 2], [1, 2, 3]])).sum().backward()"""
    entries = []
    for _ in range(2):
        environment = os.environ | {"SPARSEGRAD_CACHE_DIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        entries.append(sorted(tmp_path.rglob("*")))
    assert entries[0] and entries[0] == entries[1]


def test_export_names_what_it_cannot_write(tmp_path):
    with pytest.raises(sparsegrad.Error, match=r"aten.lgamma.* at .*test_pyg.py:\d+"):
        sparsegrad.torch.export(lambda x: x.lgamma(), torch.ones(3), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("script", "flags", "least"),
    [
        ("node_classification", [], 0.8),
        ("node_classification", ["--gcn", "--bf16"], 0.8),
        ("graph_classification", [], 0.8),
        ("lightgcn", [], 0.2),
        ("sampled_sage", ["--nodes=10000"], 0.8),
    ],
)
def test_example(script, flags, least):
    printed = subprocess.check_output(
        [sys.executable, EXAMPLES / f"{script}.py", *flags], text=True
    )
    assert float(printed.split()[-1]) > least


def test_two_processes_give_the_gradients_of_one():
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    printed = subprocess.check_output(
        [*command, EXAMPLES / "graph_classification.py", "--epochs=1"], text=True
    )
    (line,) = (line for line in printed.splitlines() if "one process" in line)
    assert float(line.split()[-1]) < 1e-5
