"""Divides an ATen graph into compiled parts, and the ops between them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import fx

from .. import _torch
from .._arrays import Type
from .._program import Callee, Devices, Program
from .._torch_gpu import check_seed_can_change
from ._importer import Importer, Place, find_place, get_traced, is_free, list_arguments
from ._table import aten
from ._values import Unsupported, Value, format_type

# All parts share one pool of memory, for as long as any of them lives.
_DEVICES: WeakValueDictionary[bool, Devices] = WeakValueDictionary()


@dataclass(frozen=True)
class Fallback:
    """An op that runs in PyTorch."""

    op: str
    place: Place
    reason: str

    def __str__(self) -> str:
        file, line = self.place
        return f"{file}:{line}: {self.op} runs in PyTorch, because {self.reason}"


def draw_seed() -> int:
    """From PyTorch's generator, so that `torch.manual_seed` governs it."""
    check_seed_can_change("a compiled random op")
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())


def _describe(value: Value) -> Type:
    layout = "scalar" if value.shape is None else "dense"
    element = "i64" if value.element == "index" else value.element
    return Type(layout, element, format_type(value.shape, value.element), None)


class Part:
    """One compiled function."""

    def __init__(self, importer: Importer, outputs: list[fx.Node]) -> None:
        b = importer.b
        results = [importer.read_stored(node) for node in outputs]
        source = b.native.finish([result.raw for result in results], [], True)
        cuda = importer.device.type == "cuda"
        program = Program(source, "<graph>", cuda, 0, 0, True, False)
        parameters = [_describe(parameter) for parameter in b.parameters]
        devices = _DEVICES.setdefault(cuda, Devices(program))
        self.callee = Callee(
            "forward", program, devices, parameters, list(map(_describe, results))
        )
        self.num_ops = len(importer.imported)
        self.__name__ = "compiled"

    def __call__(self, *arguments: Any) -> list[Any]:
        return _torch.call(self.callee, list(arguments), [None] * len(arguments), False)


@dataclass
class _Run:
    """Consecutive nodes that have been imported."""

    importer: Importer
    # Those of them that others need.
    outputs: list[fx.Node] = field(default_factory=list)


def find_device(graph: fx.Graph) -> torch.device:
    devices = (getattr(get_traced(node), "device", None) for node in graph.nodes)
    return next((d for d in devices if d and d.type == "cuda"), torch.device("cpu"))


def _is_own(node: fx.Node) -> bool:
    """A call of one of SparseGrad's own functions is compiled already."""
    return getattr(node.target, "namespace", None) == "sparsegrad"


def _has_sparse_gradient(node: fx.Node) -> bool:
    """Such a lookup is a node of autograd's own. A part takes its rows, and gives
    their gradient, so that no step has the size of the table."""
    return (
        node.target is aten.embedding.default
        and list_arguments(node)[-1]
        and torch.is_grad_enabled()
    )


def _divide(graph: fx.Graph, fallbacks: list[Fallback]) -> list[_Run | fx.Node]:
    device = find_device(graph)
    steps: list[_Run | fx.Node] = []
    run, owners = None, dict[fx.Node, _Run]()

    def needs_run(node: fx.Node) -> bool:
        if is_free(node):
            return any(map(needs_run, node.all_input_nodes))
        return node in owners and owners[node] is run

    for node in graph.nodes:
        if node.op != "call_function" or is_free(node):
            continue
        if node.target is operator.getitem:
            # It goes with the op whose result it picks.
            if owner := owners.get(node.all_input_nodes[0]):
                owner.importer.add(node)
                owners[node] = owner
            continue
        if _has_sparse_gradient(node):
            if any(map(needs_run, node.all_input_nodes)):
                run = None
            # Ahead of the run in hand, which then goes on.
            steps.insert(len(steps) - (run is not None), node)
            continue
        run = run or _Run(Importer("forward", device, operator.attrgetter("name")))
        try:
            run.importer.add(node)
        except Unsupported as reason:
            if not _is_own(node):
                fallbacks.append(
                    Fallback(str(node.target), find_place(node), str(reason))
                )
            steps.append(node)
            run = None
            continue
        if len(run.importer.imported) == 1:
            steps.append(run)
        owners[node] = run

    def require(node: fx.Node) -> None:
        if owner := owners.pop(node, None):
            owner.outputs.append(node)
        elif is_free(node):
            for source in node.all_input_nodes:
                require(source)

    for step in [*steps, graph.output_node()]:
        needed = (
            step.importer.inputs if isinstance(step, _Run) else step.all_input_nodes
        )
        for node in filter(None, needed):
            require(node)
    return steps


def compile_graph(
    module: fx.GraphModule, fallbacks: list[Fallback], parts: list[Part]
) -> Callable[..., Any]:
    """Appends to the lists, and gives a function that stands for `module`."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}

    def copy(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
            # A compiled result is contiguous, whatever strides were traced.
            if node.target in (aten.view.default, aten._unsafe_view.default):
                copies[node].target = aten.reshape.default
        return copies[node]

    def pass_in(node: fx.Node | None) -> fx.Node:
        return graph.call_function(draw_seed) if node is None else copy(node)

    for node in module.graph.find_nodes(op="placeholder"):
        copy(node)
    for step in _divide(module.graph, fallbacks):
        if isinstance(step, fx.Node):
            copy(step)
            continue
        importer = step.importer
        arguments = tuple(map(pass_in, importer.inputs))
        parts.append(Part(importer, step.outputs))
        results = graph.call_function(parts[-1], arguments)
        for k, node in enumerate(step.outputs):
            copies[node] = graph.call_function(operator.getitem, (results, k))
            if not isinstance(get_traced(node), torch.Tensor):
                copies[node] = graph.call_method("item", (copies[node],))
    copy(module.graph.output_node())
    return fx.GraphModule(module, graph).forward  # type: ignore[no-any-return]
