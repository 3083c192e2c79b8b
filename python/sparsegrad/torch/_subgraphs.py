"""Makes Dynamo's stand-ins for checkpoints and `autograd.Function`s behave as the
originals do. They are written for a backend that traces the backward pass too."""

from typing import Any

from torch import fx
from torch.utils import checkpoint as checkpointing

from .. import _torch_private as private
from ._captured import get_example, get_name


def checkpoint(body: fx.GraphModule, *arguments: Any, **named: Any) -> Any:
    """The stand-in would save everything, or draw other numbers the second time."""
    named["use_reentrant"] = False
    if context := private.get_checkpoint_context(body):
        named["context_fn"] = context
    return checkpointing.checkpoint(body, *arguments, **named)


def _let_record(backward: fx.GraphModule) -> None:
    """Dynamo switches autograd off around it, which would lose second derivatives."""
    calls = [node for node in backward.graph.nodes if node.op.startswith("call")]
    switches = [node for node in calls if get_name(node) == "_set_grad_enabled"]
    if switches and switches[0].args == (False,) and switches[-1].args == (True,):
        backward.graph.erase_node(switches[0])
        backward.graph.erase_node(switches[-1])
        backward.recompile()


def restore_subgraphs(module: fx.GraphModule) -> None:
    backwards = set()
    for graph in (m for m in module.modules() if isinstance(m, fx.GraphModule)):
        for node in graph.graph.nodes:
            if not isinstance(node.target, private.HigherOrderOperator):
                continue
            if get_name(node) == "tag_activation_checkpoint":
                node.target = checkpoint
                graph.recompile()
            elif get_name(node) == "autograd_function_apply":
                backwards.add(get_example(node.args[1]))
    for backward in backwards:
        _let_record(backward)
