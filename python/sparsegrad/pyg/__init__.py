"""Stands in for PyG's compiled extensions. Import it before `torch_geometric`."""

from . import _packages, _points  # noqa: F401
from ._samplers import hetero_neighbor_sample, neighbor_sample
from ._walks import random_walk

__all__ = ["hetero_neighbor_sample", "neighbor_sample", "random_walk"]

_packages.install()
