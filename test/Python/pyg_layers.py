"""The layers of torch_geometric.nn.conv that compile whole.

An entry is a constructor, and the names of the call's arguments in `make_graph`.
"""

import torch
from torch.nn import Linear, ReLU, Sequential
from torch_geometric import nn

W, EDGE = 8, 3
META = ["a"], [("a", "to", "a")]


def mlp(inputs, outputs=W):
    return Sequential(Linear(inputs, W), ReLU(), Linear(W, outputs))


def make_graph(nodes, edges, dtype=torch.float64, seed=0):
    """Has repeated edges, repeated self loops, and isolated nodes."""
    generator = torch.Generator(torch.get_default_device()).manual_seed(seed)

    def floats(*shape, draw=torch.randn):
        return draw(*shape, generator=generator, dtype=dtype).requires_grad_()

    def integers(count, *shape):
        return torch.randint(count, shape, generator=generator)

    def edge_list():
        ends = integers(nodes - 3, 2, edges)
        ends[:, :4] = ends[:, 4:8]
        ends[:, 8:10] = 2
        return ends

    graph = {
        "x": floats(nodes, W),
        "x0": floats(nodes, W),
        "layers": floats(nodes, 2, W),
        "edges": edge_list(),
        "negative": edge_list(),
        "weight": floats(edges, draw=torch.rand),
        "attr": floats(edges, EDGE),
        "pos": floats(nodes, 3),
        "normal": floats(nodes, 3),
        "type": integers(2, edges),
        "node_type": integers(2, nodes),
        "sides": torch.stack(
            [integers(nodes, 4 * nodes), torch.arange(nodes).repeat_interleave(4)]
        ).flip(0),
    }
    graph["x_dict"] = {"a": graph["x"]}
    graph["edge_dict"] = {META[1][0]: graph["edges"]}
    return graph


PLAIN, WEIGHTED, WITH_ATTR = "x edges", "x edges weight", "x edges attr"
TYPED = "x edges type"
PNA = {
    "aggregators": ["mean", "min", "max", "std"],
    "scalers": ["identity", "amplification", "attenuation"],
    "deg": torch.tensor([3, 5, 7, 2]),
}

LAYERS = {
    "AGNNConv": (nn.AGNNConv, PLAIN),
    "APPNP": (lambda: nn.APPNP(3, 0.1), PLAIN),
    "ARMAConv": (lambda: nn.ARMAConv(W, W, num_stacks=2, num_layers=2), WEIGHTED),
    "AntiSymmetricConv": (lambda: nn.AntiSymmetricConv(W, num_iters=2), PLAIN),
    "CGConv": (lambda: nn.CGConv(W, EDGE, batch_norm=True), WITH_ATTR),
    "ChebConv": (lambda: nn.ChebConv(W, W, 3), WEIGHTED),
    "ClusterGCNConv": (lambda: nn.ClusterGCNConv(W, W, diag_lambda=0.5), PLAIN),
    "DNAConv": (lambda: nn.DNAConv(W, heads=2, groups=2), "layers edges"),
    "DirGNNConv": (lambda: nn.DirGNNConv(nn.GCNConv(W, W)), PLAIN),
    "EGConv": (lambda: nn.EGConv(W, W, ["symnorm", "max", "std"], 2, 2), PLAIN),
    "EdgeConv": (lambda: nn.EdgeConv(mlp(2 * W)), PLAIN),
    "FAConv": (lambda: nn.FAConv(W), "x x0 edges"),
    "FastRGCNConv": (lambda: nn.FastRGCNConv(W, W, 2), TYPED),
    "FeaStConv": (lambda: nn.FeaStConv(W, W, heads=2), PLAIN),
    "FiLMConv": (lambda: nn.FiLMConv(W, W, 2), TYPED),
    "GATConv": (lambda: nn.GATConv(W, 4, heads=2, edge_dim=EDGE), WITH_ATTR),
    "GATv2Conv": (lambda: nn.GATv2Conv(W, 4, heads=2), PLAIN),
    "GCN2Conv": (lambda: nn.GCN2Conv(W, 0.1, 0.5, 1), "x x0 edges"),
    "GCNConv": (lambda: nn.GCNConv(W, W), WEIGHTED),
    "GENConv": (lambda: nn.GENConv(W, W, learn_t=True, edge_dim=EDGE), WITH_ATTR),
    "GINConv": (lambda: nn.GINConv(mlp(W), train_eps=True), PLAIN),
    "GINEConv": (lambda: nn.GINEConv(mlp(W), edge_dim=EDGE), WITH_ATTR),
    "GMMConv": (lambda: nn.GMMConv(W, W, EDGE, 2), WITH_ATTR),
    "GPSConv": (lambda: nn.GPSConv(W, nn.GCNConv(W, W), heads=2), PLAIN),
    "GatedGraphConv": (lambda: nn.GatedGraphConv(W, 2), WEIGHTED),
    "GeneralConv": (
        lambda: nn.GeneralConv(W, W, EDGE, attention=True, heads=2, l2_normalize=True),
        WITH_ATTR,
    ),
    "GraphConv": (lambda: nn.GraphConv(W, W), WEIGHTED),
    "HANConv": (lambda: nn.HANConv(W, W, META, heads=2), "x_dict edge_dict"),
    "HEATConv": (
        lambda: nn.HEATConv(W, W, 2, 2, 3, EDGE, 3),
        "x edges node_type type attr",
    ),
    "HGTConv": (lambda: nn.HGTConv(W, W, META, heads=2), "x_dict edge_dict"),
    "HeteroConv": (
        lambda: nn.HeteroConv({META[1][0]: nn.SAGEConv(W, W)}),
        "x_dict edge_dict",
    ),
    "HypergraphConv": (lambda: nn.HypergraphConv(W, W), PLAIN),
    "LEConv": (lambda: nn.LEConv(W, W), WEIGHTED),
    "LGConv": (nn.LGConv, WEIGHTED),
    "MFConv": (lambda: nn.MFConv(W, W, max_degree=3), PLAIN),
    "MeshCNNConv": (lambda: nn.MeshCNNConv(W, W), "x sides"),
    "MixHopConv": (lambda: nn.MixHopConv(W, W), PLAIN),
    "NNConv": (lambda: nn.NNConv(W, W, mlp(EDGE, W * W), aggr="mean"), WITH_ATTR),
    "PDNConv": (lambda: nn.PDNConv(W, W, EDGE, W), WITH_ATTR),
    "PNAConv": (lambda: nn.PNAConv(W, W, edge_dim=EDGE, towers=2, **PNA), WITH_ATTR),
    "PPFConv": (lambda: nn.PPFConv(mlp(W + 4), mlp(W)), "x pos normal edges"),
    "PointGNNConv": (
        lambda: nn.PointGNNConv(mlp(W, 3), mlp(W + 3), mlp(W)),
        "x pos edges",
    ),
    "PointNetConv": (lambda: nn.PointNetConv(mlp(W + 3), mlp(W)), "x pos edges"),
    "PointTransformerConv": (lambda: nn.PointTransformerConv(W, W), "x pos edges"),
    "RGATConv": (lambda: nn.RGATConv(W, W, 2), TYPED),
    "RGCNConv": (
        lambda: nn.Sequential("x, e, t", [(nn.RGCNConv(W, W, 2), "x, e, t -> x")]),
        TYPED,
    ),
    "ResGatedGraphConv": (lambda: nn.ResGatedGraphConv(W, W), PLAIN),
    "SAGEConv": (
        lambda: nn.SAGEConv(W, W, aggr=["mean", "max"], normalize=True),
        PLAIN,
    ),
    "SGConv": (lambda: nn.SGConv(W, W, K=2), PLAIN),
    "SSGConv": (lambda: nn.SSGConv(W, W, 0.1, K=2), PLAIN),
    "SignedConv": (lambda: nn.SignedConv(W, W, True), "x edges negative"),
    "SimpleConv": (lambda: nn.SimpleConv("mul", combine_root="self_loop"), PLAIN),
    "SuperGATConv": (lambda: nn.SuperGATConv(W, 4, heads=2).eval(), PLAIN),
    "TAGConv": (lambda: nn.TAGConv(W, W, K=2), PLAIN),
    "TransformerConv": (
        lambda: nn.TransformerConv(W, 4, heads=2, beta=True, edge_dim=EDGE),
        WITH_ATTR,
    ),
    "WLConvContinuous": (nn.WLConvContinuous, WEIGHTED),
}
