"""PyG's samplers."""

from typing import Any

from ._packages import PYG_LIB


@PYG_LIB.function("sampler")
def neighbor_sample(*args: Any, edge_time: Any = None, edge_weight: Any = None) -> Any:
    raise NotImplementedError("sampling")
