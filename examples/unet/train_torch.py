"""Trains a residual U-Net in PyTorch to label the points of a cloud, and tests it.

A cloud is NAME.npy, with x, y, z and any features in each row, beside
NAME.labels.npy. The last quarter of it along x is held out.
"""

import argparse
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import sparsegrad.spconv as spconv
import torch
from residual_unet import UNet
from scipy.spatial import KDTree
from torch import Tensor, nn
from train import Floats, describe, draw, generate, load, report

WIDTHS, CROP_POINTS = (24, 32, 48), 12_000


def describe_relief(points: Floats) -> Floats:
    """Each point's height among its nearest neighbours in plan. Ground differs from
    grass by far less than a voxel, so the scale is logarithmic."""
    count = min(25, len(points))
    plan = points[:, :2]
    nearest = np.asarray(KDTree(plan).query(plan, list(range(1, count + 1)))[1])
    columns = []
    for reach in (4, 9, 25):
        drops = points[:, 2:] - points[nearest[:, :reach], 2]
        summaries = drops.max(1), drops.min(1), np.median(drops, 1), drops.mean(1)
        columns += [np.arcsinh(50 * drop) / 2 for drop in summaries]
        columns.append(np.sign(drops).mean(1))
    return np.column_stack(columns)


class Segmenter(nn.Module):
    """Labels each point from its own features and from the U-Net's at its voxel."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.unet = UNet(channels, WIDTHS)
        self.head = nn.Sequential(
            nn.Linear(WIDTHS[0] + channels, 64), nn.ReLU(), nn.Linear(64, classes)
        )

    def forward(self, points: Tensor, features: Tensor) -> Any:
        """`points` count voxels."""
        points = points - points.amin(0) + torch.rand(3) * self.training
        # Each halving of the grid must leave no edge behind.
        unit = 2 ** (len(WIDTHS) - 1)
        bounds = [0, 0, 0, *((points.amax(0) // unit + 1) * unit).tolist()]
        grid = spconv.utils.PointToVoxel([1, 1, 1], bounds, 3, len(points), 1)
        _, cells, _, rows = grid.generate_voxel_with_id(points)
        sums = features.new_zeros(len(cells), features.shape[1])
        means = sums.index_add(0, rows, features) / rows.bincount()[:, None]
        sites = nn.functional.pad(cells, (1, 0))
        context = self.unet(means, sites, grid.grid_size, 1)
        return self.head(torch.cat([context.index_select(0, rows), features], 1))


def crop(points: Tensor) -> tuple[Tensor, Tensor]:
    """The rows near a random point, and their positions turned about the vertical."""
    centre = points[torch.randint(len(points), ()), :2]
    distances = (points[:, :2] - centre).norm(dim=1)
    rows = distances.topk(min(CROP_POINTS, len(points)), largest=False).indices
    angle = 2 * math.pi * float(torch.rand(()))
    c, s = math.cos(angle), math.sin(angle)
    return rows, points[rows] @ torch.tensor([[c, s, 0], [-s, c, 0], [0, 0, 1]])


def fit(
    model: Segmenter, points: Tensor, features: Tensor, labels: Tensor, steps: int
) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, steps)
    start, losses = time.monotonic(), []
    for step in range(1, steps + 1):
        rows, positions = crop(points)
        loss = nn.functional.cross_entropy(
            model(positions, features[rows]), labels[rows]
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % 25 == 0 or step == steps:
            elapsed = time.monotonic() - start
            mean = np.mean(losses[-25:])
            print(
                f"step {step} of {steps}: loss {mean:.4f}, {elapsed:.0f} s", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="by default a cloud is generated")
    parser.add_argument("--voxel", type=float, default=1.0, help="in the cloud's units")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--picture", type=Path, default=Path("build/prediction.png"))
    args = parser.parse_args()
    if not (args.voxel > 0 and args.steps > 0):
        parser.error("--voxel and --steps must be positive")
    try:
        cloud, raw = load(args.data) if args.data else generate()
    except (OSError, ValueError) as error:
        parser.error(str(error))

    ids, labels = np.unique(raw, return_inverse=True)
    points = (cloud[:, :3] - cloud[:, :3].min(0)) / args.voxel
    if points.max() >= 2**17:
        parser.error(f"the cloud is {points.max():.0f} voxels across; raise --voxel")
    held = points[:, 0] > np.quantile(points[:, 0], 0.75)
    if not held.any():
        parser.error("the cloud has no extent along x to hold out")
    features = np.column_stack([describe(cloud, points), describe_relief(points)])

    def select(rows: Any) -> tuple[Tensor, Tensor]:
        return torch.tensor(points[rows]).float(), torch.tensor(features[rows]).float()

    print(f"training on {(~held).sum()} points, holding out {held.sum()}", flush=True)
    torch.manual_seed(args.seed)
    model = Segmenter(features.shape[1], len(ids))
    fit(model, *select(~held), torch.tensor(labels[~held]), args.steps)
    with torch.no_grad():
        guesses = model.eval()(*select(held)).argmax(1).numpy()

    majority = np.full_like(guesses, np.bincount(labels[~held]).argmax())
    report("majority class", majority, labels[held], ids)
    report("U-Net", guesses, labels[held], ids)
    draw(args.picture, points[held], [labels[held], guesses])
    print(f"wrote {args.picture}: the labels on the left, the prediction on the right")


if __name__ == "__main__":
    main()
