"""The torch.compile backend."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.fx.passes.split_module import split_module

from .._native import Error
from ._importer import find_place
from ._parts import Fallback, Part, compile_graph
from ._trace import get_example, needs_gradient, trace
from ._values import Unsupported

# Whose functions do nothing that a trace of their ATen ops would lose.
_TRANSPARENT = (
    "torch.",
    "_operator.",
    "math.",
    "builtins.",
    # Its wrappers take the place of torch.index_select and torch.select.
    "torch_geometric.hash_tensor.",
)
# These change how autograd treats the nodes around them.
_TRANSFORMS = (
    "torch._C._functorch",
    "torch._functorch",
    "torch.autograd.forward_ad",
    "torch._C._autograd",
)
_STRIDED = ("as_strided", "as_strided_", "stride", "storage_offset")


@dataclass
class Compilation:
    """What has become of the graphs that a backend was given."""

    parts: list[Part] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)


def _get_name(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _get_module(node: fx.Node) -> str:
    return getattr(node.target, "__module__", None) or "torch"


def is_opaque(node: fx.Node) -> bool:
    """Whether `node` may have a backward pass of its own."""
    if node.op != "call_function":
        return bool(node.op == "call_module")
    return isinstance(
        node.target, torch._ops.HigherOrderOperator
    ) or not f"{_get_module(node)}.".startswith(_TRANSPARENT)


def _overlap(arguments: Sequence[Any], mutated: list[int]) -> bool:
    storages = [torch.is_tensor(x) and x.untyped_storage()._cdata for x in arguments]
    return any(storages.count(storages[k]) > 1 for k in mutated)


def _find_returned_inputs(
    captured: fx.GraphModule, mutated: list[int]
) -> dict[int, int]:
    """For each result that is an input which was changed in place, that input."""
    inputs = list(map(get_example, captured.graph.find_nodes(op="placeholder")))
    returned = {}
    for k, result in enumerate(map(get_example, captured.graph.output_node().args[0])):
        for source in mutated:
            if result is inputs[source]:
                returned[k] = source
            elif torch.is_tensor(result) and torch._C._is_alias_of(
                result, inputs[source]
            ):
                raise Unsupported(
                    "it gives a view of an argument that it changes in place"
                )
    return returned


def _compile_piece(
    captured: fx.GraphModule, compilation: Compilation
) -> Callable[..., Any]:
    traced = trace(captured)
    function = compile_graph(traced.module, compilation.fallbacks, compilation.parts)
    inputs = captured.graph.find_nodes(op="placeholder")
    results = [
        *captured.graph.output_node().args[0],
        *(inputs[k] for k in traced.mutated),
    ]
    # A compiled part cannot tell which of its results no gradient reaches.
    constants = [
        k
        for k, (node, built) in enumerate(
            zip(results, traced.module.graph.output_node().args[0], strict=True)
        )
        if not needs_gradient(node)
        and torch.is_tensor(get_example(node))
        and built.op != "placeholder"
    ]
    returned = _find_returned_inputs(captured, traced.mutated)
    has_autocast = torch._C._is_any_autocast_enabled()
    if not (traced.mutated or constants or has_autocast):
        return function
    count = len(results) - len(traced.mutated)

    def run(*arguments: Any) -> list[Any]:
        if traced.mutated and _overlap(arguments, traced.mutated):
            return list(captured(*arguments))
        # The backward pass may need the old contents.
        passed = list(arguments)
        for k in traced.mutated:
            passed[k] = arguments[k].clone()
        # The traced ops have their casts already.
        with torch._C._DisableAutocast():
            values = list(function(*passed))
        for k in constants:
            values[k] = values[k].detach()
        for k, value in zip(traced.mutated, values[count:], strict=True):
            arguments[k].copy_(value)
        for k, source in returned.items():
            values[k] = arguments[source]
        return values[:count]

    return run


def check_whole(captured: fx.GraphModule, inputs: Sequence[Any]) -> None:
    for x in filter(torch.is_tensor, inputs):
        if (
            type(x) not in (torch.Tensor, torch.nn.Parameter, FakeTensor)
            or x.layout != torch.strided
        ):
            raise Unsupported(f"it takes a {type(x).__name__} that is no plain tensor")
    for node in captured.graph.nodes:
        is_transform = node.op == "call_function" and _get_module(node).startswith(
            _TRANSFORMS
        )
        if (is_transform and _get_name(node) != "_get_data_attr") or (
            node.op.startswith("call") and _get_name(node) in _STRIDED
        ):
            raise Unsupported(f"it calls {_get_name(node)}")


def _compile_around_opaque(
    captured: fx.GraphModule, compilation: Compilation
) -> Callable[..., Any]:
    pieces: dict[fx.Node, int] = {}
    piece = 0
    for node in captured.graph.nodes:
        source = node.all_input_nodes[0] if node.all_input_nodes else None
        # The odd pieces stay in PyTorch, with what unpacks their results.
        stays = is_opaque(node) or (
            isinstance(get_example(source) if source else None, tuple | list)
            and pieces.get(source) == piece
            and piece % 2
        )
        pieces[node] = piece = piece + (piece % 2 != bool(stays))
        if is_opaque(node):
            compilation.fallbacks.append(
                Fallback(
                    _get_name(node), find_place(node), "it may have its own gradient"
                )
            )
    whole = split_module(
        captured, None, pieces.__getitem__, keep_original_order=True, tuple_return=True
    )
    for node in whole.graph.find_nodes(op="call_module"):
        if int(node.target.rpartition("_")[2]) % 2 == 0:
            compiled = torch.nn.Module()
            compiled.forward = _compile_piece(
                whole.get_submodule(node.target), compilation
            )
            whole.add_module(node.target, compiled)
    return partial(whole.forward)


def compile_captured(
    captured: fx.GraphModule, inputs: Sequence[Any], compilation: Compilation
) -> Callable[..., Any]:
    own = Compilation()
    try:
        check_whole(captured, inputs)
        has_opaque = any(map(is_opaque, captured.graph.nodes))
        function = (_compile_around_opaque if has_opaque else _compile_piece)(
            captured, own
        )
    except Unsupported as reason:
        last = captured.graph.output_node().prev
        own, function = (
            Compilation([], [Fallback("a whole graph", find_place(last), str(reason))]),
            captured,
        )
    compilation.parts += own.parts
    compilation.fallbacks += own.fallbacks
    return function


def backend(
    captured: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """For `torch.compile(model, backend="sparsegrad")`.

    An op that cannot be compiled runs in PyTorch, with a warning. With
    `options={"fallback": False}` it is an error. `mode` makes no difference.
    """
    options = dict(options or {})
    may_fall_back = options.pop("fallback", True)
    if options:
        raise ValueError(f"the only option is 'fallback', but got {list(options)}")
    compilation = Compilation()
    function = compile_captured(captured, inputs, compilation)
    if compilation.fallbacks and not may_fall_back:
        raise Error("\n".join(dict.fromkeys(map(str, compilation.fallbacks))))
    for fallback in {
        each.op: each for each in reversed(compilation.fallbacks)
    }.values():
        warnings.warn(f"SparseGrad: {fallback}", stacklevel=1)
    return function


class _WithSettings:
    """A backend under which Dynamo traces sizes that depend on data, such as the
    number of edges that are no self loops, instead of ending its graph there."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.__name__ = "sparsegrad"
        self.backend_ctx_ctor = partial(
            torch._dynamo.config.patch,
            capture_dynamic_output_shape_ops=True,
            capture_scalar_outputs=True,
            specialize_float=True,
        )

    def __call__(self, captured: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        return self._function(captured, inputs)


def optimize(
    model: Any,
    function: Callable[..., Any],
    fullgraph: bool,
    dynamic: bool | None = True,
) -> Any:
    """`torch.compile` with the backend `function`, and the settings for graphs."""
    return torch._dynamo.optimize(
        _WithSettings(function), nopython=fullgraph, dynamic=dynamic
    )(model)


def call_afresh(
    model: Any,
    function: Callable[..., Any],
    fullgraph: bool,
    /,
    *args: Any,
    **named: Any,
) -> Any:
    """One call under `optimize`, which leaves no entry in the model's own cache."""

    def call(*args: Any, **named: Any) -> Any:
        return model(*args, **named)

    call.__code__ = call.__code__.replace()
    return optimize(call, function, fullgraph)(*args, **named)
