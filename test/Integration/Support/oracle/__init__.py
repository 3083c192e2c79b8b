"""What each op means, in plain NumPy that shares nothing with the compiler.

A reference is written from the op's description, or from PyTorch's for a dense
network op. It holds every tensor densely and is as slow as it likes.
"""

from . import (
    draws,
    networks,
    points,
    pointwise,
    products,
    reductions,
    structure,
    voxels,
)
from .registry import REFERENCES, evaluate

__all__ = [
    "REFERENCES",
    "draws",
    "evaluate",
    "networks",
    "points",
    "pointwise",
    "products",
    "reductions",
    "structure",
    "voxels",
]
