"""Finds the tensors between compiled functions that nothing can change.

A function copies what it keeps for its backward pass, if eager mode would let the user
change that. For a tensor of edges that passes from one function to the next, as at each
exchange of a halo, the copy would cost about a sixth of the step.
"""

import torch
from torch import fx

from .._bridge import private
from .._bridge.private import get_storage
from ._autograd import list_tensors
from ._captured import Captured, get_example


def find_unchanging(captured: Captured, nodes: list[fx.Node]) -> set[int]:
    """The positions of those whose memory stays inside the graph, and is written once."""
    # Code that we do not see may keep a tensor, or return it under another name.
    unseen = captured.glue.union(captured.find_obstacles().refused)

    def may_change(node: fx.Node, x: torch.Tensor) -> bool:
        if captured.is_exposed(node) or unseen & {node, *node.users}:
            return True
        # An example shows how its tensor ends, so its version counts later changes too.
        return bool(x.is_inference()) or private.get_version(x) > 0

    at_risk = {
        get_storage(x)
        for node in captured.module.graph.nodes
        for x in list_tensors(get_example(node))
        if _is_plain(x) and may_change(node, x)
    }
    return {
        k
        for k, x in enumerate(map(get_example, nodes))
        if _is_plain(x) and x.is_floating_point() and get_storage(x) not in at_risk
    }


def _is_plain(x: torch.Tensor) -> bool:
    return isinstance(x, private.FakeTensor) and x.layout == torch.strided
