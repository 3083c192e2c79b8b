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


def find_unchanging(captured: Captured, *lists: list[fx.Node]) -> list[set[int]]:
    """In each list, the positions of the nodes whose memory stays inside the graph, and
    is written once."""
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

    def is_unchanging(node: fx.Node) -> bool:
        x = get_example(node)
        return _is_plain(x) and x.is_floating_point() and get_storage(x) not in at_risk

    return [{k for k, x in enumerate(nodes) if is_unchanging(x)} for nodes in lists]


def _is_plain(x: torch.Tensor) -> bool:
    return isinstance(x, private.FakeTensor) and x.layout == torch.strided
