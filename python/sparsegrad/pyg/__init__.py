"""Stands in for PyG's compiled extensions. Import it before `torch_geometric`."""

from . import _packages, _points, _samplers  # noqa: F401

_packages.install()
