"""Compiles the graphs inside checkpoints, `autograd.Function`s and `torch.cond`.

PyTorch goes on calling them, so a checkpoint still trades time for memory, and a
function keeps its own gradient. Dynamo's stand-ins for these are written for a backend
that traces the backward pass too, so they are made to behave as the originals do.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import checkpoint as checkpointing

from .._bridge import private
from ._captured import IS_CHECKPOINTED, Captured, get_example, get_name, keeping_modes

_Function = Callable[..., Any]
_Compile = Callable[[fx.GraphModule], _Function]


def _is_active(x: Any) -> bool:
    return torch.is_tensor(x) and bool(x.requires_grad)


def _make_checkpoint(body: fx.GraphModule, compiled: _Function) -> _Function:
    """The stand-in would save everything, or draw other numbers the second time."""

    def checkpoint(_: fx.GraphModule, *arguments: Any, **named: Any) -> Any:
        named["use_reentrant"] = False
        if context := private.get_checkpoint_context(body):
            named["context_fn"] = context
        # It would refuse a change in place, such as a norm makes to its statistics.
        saved = [x if _is_active(x) else None for x in arguments]
        others = [None if _is_active(x) else x for x in arguments]

        def run(*restored: Any) -> Any:
            pairs = zip(restored, others, strict=True)
            return compiled(*(other if x is None else x for x, other in pairs))

        # Eager mode updates those statistics twice, and ours come after the last save.
        with checkpointing.set_checkpoint_early_stop(False):
            return checkpointing.checkpoint(run, *saved, **named)

    return checkpoint


class _Reach(torch.autograd.Function):
    """`torch.cond` gives zeros, and not None, to what only the other branch uses."""

    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, *operands: torch.Tensor) -> Any:
        ctx.types = [(x.shape, x.dtype, x.device) for x in operands]
        return result.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[Any, ...]:
        zeros = (torch.zeros(n, dtype=dtype, device=at) for n, dtype, at in ctx.types)
        return cotangent, *zeros


def _make_cond(then: _Function, otherwise: _Function) -> _Function:
    def cond(predicate: Any, _: Any, __: Any, operands: Sequence[Any]) -> Any:
        results = (then if predicate else otherwise)(*operands)
        active = list(filter(_is_active, operands))
        return tuple(
            _Reach.apply(y, *active)
            if active and torch.is_tensor(y) and y.is_floating_point()
            else y
            for y in results
        )

    return cond


def _let_record(backward: fx.GraphModule) -> None:
    """Dynamo switches autograd off around it, which would lose second derivatives."""
    calls = [node for node in backward.graph.nodes if node.op.startswith("call")]
    switches = [node for node in calls if get_name(node) == "_set_grad_enabled"]
    if switches and switches[0].args == (False,) and switches[-1].args == (True,):
        backward.graph.erase_node(switches[0])
        backward.graph.erase_node(switches[-1])
        backward.recompile()


def _make_function(op: Any, *passes: tuple[fx.GraphModule, _Function]) -> _Function:
    """The passes were compiled with autograd off, which is how they mostly run."""

    def as_graph(original: fx.GraphModule, compiled: _Function) -> fx.GraphModule:
        def run(*arguments: Any) -> Any:
            return (original if torch.is_grad_enabled() else compiled)(*arguments)

        graph = fx.Graph()
        inputs = original.graph.find_nodes(op="placeholder")
        graph.output(graph.call_function(run, tuple(map(graph.node_copy, inputs))))
        return fx.GraphModule({}, graph)

    graphs = [as_graph(*pair) for pair in passes]

    def apply(_: Any, __: Any, *arguments: Any, **named: Any) -> Any:
        return op(*graphs, *arguments, **named)

    return apply


def _replace(node: fx.Node, compile: _Compile) -> _Function | None:
    inputs = map(get_example, node.all_input_nodes)
    graphs = [x for x in inputs if isinstance(x, fx.GraphModule)]
    match get_name(node):
        case "tag_activation_checkpoint":
            graphs[0].meta[IS_CHECKPOINTED] = True
            return _make_checkpoint(graphs[0], compile(graphs[0]))
        case "cond":
            return _make_cond(*map(compile, graphs))
        case "autograd_function_apply":
            _let_record(graphs[1])
            torch.set_grad_enabled(False)
            return _make_function(node.target, *((x, compile(x)) for x in graphs))
    return None


def compile_subgraphs(captured: Captured, compile: _Compile) -> None:
    for node, modes in captured.modes.items():
        if isinstance(node.target, private.HigherOrderOperator):
            with keeping_modes():
                modes.set()
                if function := _replace(node, compile):
                    node.target = function
                    captured.glue.add(node)
