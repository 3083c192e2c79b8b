"""A step of the U-Net example on a new cloud, beside the same network in PyTorch:
voxelising, rulebooks, loss and gradient."""

import math
from functools import partial
from typing import Any

import inputs
import numpy as np
import torch
import torch.nn.functional as F
from harness import ROOT, Array, Bench, Peers, Run, Side, check_outputs, random_array
from peers.convolution import CONVOLUTIONS, Rulebook, on_one_thread, spconv
from peers.pytorch import compiled, vary
from tables import Table

MODEL = ROOT / "examples/unet/model.mlir"
CHANNELS, CLASSES, SEED = 4, 5, 1
# (side of the kernel, channels in, channels out), in the model's order.
LAYERS = (
    (3, CHANNELS, 16),
    (3, 16, 16),
    (2, 16, 32),
    (3, 32, 32),
    (2, 32, 64),
    (3, 64, 64),
    (2, 64, 32),
    (3, 32, 32),
    (2, 32, 16),
    (3, 16, 16),
)
SHAPES = [
    *(s for k, c, o in LAYERS for s in ((k, k, k, c, o), (o,), (o,))),
    (16, CLASSES),
    (CLASSES,),
]
# How the model shifts its grid.
SHIFT = """
func.func @main(%seed: i64) -> tensor<3xf32> {
  %shift = sgrad.random_uniform %seed : (i64) -> tensor<3xf32>
  return %shift : tensor<3xf32>
}
"""


def voxelize(points: Any, features: Any) -> tuple[Any, list[int], Any, Any]:
    """The sites, their grid, their mean features and each point's row."""
    cells = points.long()
    grid = [side // 4 * 4 + 4 for side in cells.amax(0).tolist()]
    keys = (cells[:, 0] * grid[1] + cells[:, 1]) * grid[2] + cells[:, 2]
    keys, rows, counts = keys.unique(return_inverse=True, return_counts=True)
    sites = torch.stack(torch.unravel_index(keys, (1, *grid)), 1).int()
    sums = features.new_zeros(len(keys), CHANNELS).index_add_(0, rows, features)
    return sites, grid, sums / counts[:, None], rows


def normalize(x: Any, scale: Any, bias: Any) -> Any:
    return F.batch_norm(x, None, None, scale + 1, bias, training=True).relu_()


def step(
    convolve: Any, norm: Any, weights: Any, points: Any, features: Any, labels: Any
) -> Any:
    parts = weights.split([math.prod(shape) for shape in SHAPES])
    parameters = map(torch.reshape, parts, SHAPES)

    def layer(x: Any, rulebook: Rulebook, reverse: bool = False) -> Any:
        x = convolve(x, next(parameters), rulebook, reverse)
        return norm(vary(x), next(parameters), next(parameters))

    sites, grid, x, rows = voxelize(points, features)
    top, fine = Rulebook(sites, grid, True), Rulebook(sites, grid, False)
    middle = Rulebook(fine.sites, fine.grid, True)
    coarse = Rulebook(fine.sites, fine.grid, False)
    bottom = Rulebook(coarse.sites, coarse.grid, True)
    x = layer(layer(x, top), top)
    y = layer(layer(x, fine), middle)
    z = layer(layer(y, coarse), bottom)
    y = layer(layer(z, coarse, reverse=True) + y, middle)
    x = layer(layer(y, fine, reverse=True) + x, top)
    logits = x @ next(parameters) + next(parameters)
    loss = F.cross_entropy(logits.index_select(0, rows), labels)
    return loss.detach(), torch.autograd.grad(loss, weights)[0]


def compare(
    bench: Bench, table: Table, name: str, points: Array, norms: dict[str, Any]
) -> None:
    shift = bench.run(bench.call(SHIFT, [SEED])).outputs["result0"]
    weights = 0.1 * random_array(sum(map(math.prod, SHAPES)))
    features = random_array(len(points), CHANNELS)
    labels = points[:, 0].astype(np.int64) // 8 % CLASSES
    operands = [torch.tensor(weights, requires_grad=True)]
    operands += map(torch.tensor, (points + shift, features, labels))

    def peer(ours: Run, convolve: Any, norm: Any) -> Side:
        def verify(theirs: Any) -> None:
            if convolve is spconv:
                theirs = on_one_thread(partial(step, spconv, normalize, *operands))
            check_outputs(ours, "result0", theirs[:1])
            # Rounding flips a few of the millions of ReLUs.
            check_outputs(ours, "result1", theirs[1:], tolerance=1e-2)

        return bench.peer(partial(step, convolve, norm, *operands), verify)

    def peers(ours: Run) -> Peers:
        return {
            library + mode: peer(ours, convolve, norm)
            for library, convolve in CONVOLUTIONS.items()
            for mode, norm in norms.items()
        }

    arguments = [weights, points, features, labels, CLASSES, SEED]
    bench.compare(table, name, bench.call(MODEL, arguments, entry="step"), peers)


def run(bench: Bench) -> None:
    table = bench.add_table("unet", "A U-Net step on a new cloud")
    norms = {"": normalize, ", compiled": compiled(normalize)}
    for name, points in inputs.clouds(bench).items():
        if bench.wants(table, name):
            compare(bench, table, name, points, norms)
