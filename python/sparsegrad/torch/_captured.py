"""The graph that Dynamo captured, and pieces of it.

Its nodes are the calls that the user's code makes. A node that is not compiled runs as
it stands, so it behaves exactly as in eager mode.
"""

import operator
import os
import re
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx

from .._bridge import private
from ._gradients import require_gradient, take_gradients

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_DEVICE_TYPES = "cpu", "cuda"
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# The last is how `torch.fx` names the code that it generates.
_LIBRARIES = (
    *map(sysconfig.get_path, ["purelib", "stdlib"]),
    _PACKAGE,
    "<eval_with_key>",
)
_GENERATED = re.compile(r"_(propagate|edge_updater)_\w{8}\.py$")
_SWITCHES = re.compile("set_grad_enabled|inference_mode|autocast")
# These see the links in autograd's graph that lead to their arguments.
_OBSERVERS = re.compile("register_hook|retain_grad|^grad$|^backward$")
# Whose functions do nothing that a trace of their ATen ops would lose.
_TRANSPARENT = (
    "torch.",
    "_operator.",
    "math.",
    "builtins.",
    "sparsegrad.torch.",
    # Its wrappers take the place of torch.index_select and torch.select.
    "torch_geometric.hash_tensor.",
)
# The ops of `sparsegrad.distributed`, which call torch.distributed.
_COLLECTIVES = "torch._ops.sparsegrad_distributed"

# A key of `GraphModule.meta`.
IS_CHECKPOINTED = "sparsegrad_is_checkpointed"

Place = tuple[str, int]


def get_example(node: fx.Node) -> Any:
    if node.op == "get_attr" and "example_value" not in node.meta:
        return operator.attrgetter(node.target)(node.graph.owning_module)
    return node.meta.get("example_value")


def get_name(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _get_module(node: fx.Node) -> str:
    return getattr(node.target, "__module__", None) or "torch"


def find_place(node: fx.Node) -> Place:
    trace = node.meta.get("stack_trace") or ""
    return choose_place(re.findall(r'File "(.*)", line (\d+)', trace))


def choose_place(frames: Sequence[tuple[str, Any]]) -> Place:
    """The innermost line of the user's own code, or else of any."""
    # PyG writes `propagate` to a file with a random name, which would spoil the cache.
    frames = [frame for frame in frames if not _GENERATED.search(frame[0])]
    own = [frame for frame in frames if not frame[0].startswith(_LIBRARIES)]
    file, line = (own or frames or [("<graph>", 0)])[-1]
    return file, int(line)


def is_passable(node: fx.Node) -> bool:
    """Whether its value can enter or leave a compiled function."""
    example = get_example(node)
    is_sparse = hasattr(example, "entries")
    return isinstance(example, (torch.Tensor, int, float, *SYMBOLIC)) and not is_sparse


def as_target(function: Callable[..., Any]) -> Callable[..., Any]:
    """A graph can call only what has a module and a name."""

    def compiled(*arguments: Any) -> Any:
        return function(*arguments)

    return compiled


def list_doubtful_sizes(x: torch.Tensor, dim: Any = None) -> list[torch.SymInt]:
    """Those that depend on data, and that Dynamo takes `x.squeeze(dim)` to leave."""
    dims = range(x.ndim) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    sizes = [x.shape[k] for k in dims if x.ndim]
    return [
        size
        for size in sizes
        if private.get_hint(size) is None and not private.is_known(size != 1)
    ]


def guesses_a_rank(module: fx.GraphModule) -> bool:
    for node in module.graph.nodes:
        if node.op.startswith("call") and get_name(node) in ("squeeze", "squeeze_"):
            x, *dims = fx.map_arg((*node.args, *node.kwargs.values()), get_example)
            if list_doubtful_sizes(x, dims if dims[1:] else next(iter(dims), None)):
                return True
    return False


def evaluate(node: fx.Node, values: dict[fx.Node, Any]) -> Any:
    args, named = fx.map_arg((node.args, node.kwargs), values.__getitem__)
    if node.op == "call_method":
        return getattr(args[0], node.target)(*args[1:], **named)
    return node.target(*args, **named)


@dataclass(frozen=True)
class Fallback:
    """An op that runs in PyTorch."""

    op: str
    place: Place
    reason: str

    def __str__(self) -> str:
        file, line = self.place
        return f"{file}:{line}: {self.op} runs in PyTorch, because {self.reason}"


@dataclass
class Obstacles:
    """Why some nodes cannot be one compiled function."""

    refused: dict[fx.Node, Fallback] = field(default_factory=dict)
    # These belong in PyTorch, at no cost that a user would want to hear of.
    left: set[fx.Node] = field(default_factory=set)
    # A new function must start at each of these.
    cuts: set[fx.Node] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.refused or self.left or self.cuts)

    def refuse(self, node: fx.Node, reason: str, op: object = None) -> None:
        name = get_name(node) if op is None else str(op)
        self.refused.setdefault(node, Fallback(name, find_place(node), reason))


class Modes(NamedTuple):
    """The settings of a thread that decide what an op does."""

    grad: bool
    inference: bool
    autocast: tuple[tuple[bool, torch.dtype], ...]

    @staticmethod
    def get() -> "Modes":
        autocast = tuple(
            (torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind))
            for kind in _DEVICE_TYPES
        )
        inference = torch.is_inference_mode_enabled()
        return Modes(torch.is_grad_enabled() and not inference, inference, autocast)

    def set(self) -> None:
        """All but inference mode, which is the same throughout a piece."""
        torch.set_grad_enabled(self.grad)
        for kind, (is_on, dtype) in zip(_DEVICE_TYPES, self.autocast, strict=True):
            torch.set_autocast_enabled(kind, is_on)
            torch.set_autocast_dtype(kind, dtype)


@contextmanager
def keeping_modes() -> Iterator[None]:
    before = Modes.get()._replace(grad=torch.is_grad_enabled())
    try:
        yield
    finally:
        before.set()


class Captured:
    def __init__(self, module: fx.GraphModule) -> None:
        self.module = module
        # The nodes that only join compiled code to PyTorch.
        self.glue: set[fx.Node] = set()
        # The inputs that are a module's parameters and buffers, with their tensors.
        self.owned: dict[fx.Node, Any] = {}
        # As a checkpoint does, whose arguments nobody may change afterwards.
        self.caller_saves_arguments = bool(module.meta.get(IS_CHECKPOINTED))
        # For each node that calls something and is no switch, in their order.
        self.modes: dict[fx.Node, Modes] = {}
        with keeping_modes():
            values: dict[fx.Node, Any] = {}
            for node in module.graph.nodes:
                if node.op == "call_function" and _SWITCHES.search(get_name(node)):
                    values[node] = evaluate(node, values)
                elif node.op.startswith("call"):
                    self.modes[node] = Modes.get()
        observers = [node for node in self.modes if _OBSERVERS.search(get_name(node))]
        self._is_observed = bool(observers)
        self._exposed = {
            id(get_example(source))
            for node in (*observers, module.graph.output_node())
            for source in node.all_input_nodes
        } | {
            id(get_example(node))
            for node in module.graph.nodes
            if node not in self.modes
        }
        self._detached = {
            id(get_example(node.args[0]))
            for node in self.modes
            if get_name(node) in ("detach_", "requires_grad_")
        }

    def is_exposed(self, node: fx.Node) -> bool:
        """Whether the user can hook its tensor, or ask for the gradient of that."""
        return id(get_example(node)) in self._exposed

    def is_used_before(self, source: fx.Node, first: fx.Node) -> bool:
        """Whether a node before `first` computes anything from that tensor."""
        x = get_example(source)
        return any(
            node.target is not require_gradient
            and not isinstance(get_example(node), (int, torch.Size, *SYMBOLIC))
            and any(get_example(operand) is x for operand in node.all_input_nodes)
            for node in self.modes
            if node < first
        )

    def may_need_gradient(self, node: fx.Node) -> bool:
        """An example shows how its tensor ends, so one that was detached may have."""
        x = get_example(node)
        return torch.is_tensor(x) and (
            x.requires_grad or (id(x) in self._detached and x.is_floating_point())
        )

    def find_obstacles(self) -> Obstacles:
        """Those that show without tracing."""
        obstacles, last = Obstacles(), None
        for node, modes in self.modes.items():
            if node in self.glue or _get_module(node) == _COLLECTIVES:
                obstacles.left.add(node)
            elif _OBSERVERS.search(get_name(node)) or (
                self._is_observed and node.target is take_gradients
            ):
                obstacles.refuse(node, "it works on autograd's graph")
            elif _is_opaque(node):
                obstacles.refuse(node, "it may have its own gradient")
            elif not (node.all_input_nodes or is_passable(node)):
                # It is there for an effect, such as a change of stream.
                obstacles.left.add(node)
            if last and last.inference != modes.inference:
                obstacles.cuts.add(node)
            last = modes
        return obstacles


def find_whole_obstacle(module: fx.GraphModule, inputs: Sequence[Any]) -> str | None:
    """Why none of the graph can be compiled, if so."""
    plain = torch.Tensor, torch.nn.Parameter, private.FakeTensor
    for x in filter(torch.is_tensor, inputs):
        if type(x) not in plain or x.layout != torch.strided:
            return f"it takes a {type(x).__name__} that is no plain tensor"
    for node in module.graph.nodes:
        if (
            _get_module(node).startswith(private.TRANSFORM_MODULES)
            and node.target is not private.get_data
        ):
            return f"it calls {get_name(node)}"
    return None


def _is_opaque(node: fx.Node) -> bool:
    if node.op != "call_function":
        return bool(node.op == "call_module")
    return isinstance(
        node.target, private.HigherOrderOperator
    ) or not f"{_get_module(node)}.".startswith(_TRANSPARENT)


class Piece:
    """Consecutive calls of a captured graph, without the switches among them."""

    def __init__(self, captured: Captured, nodes: list[fx.Node]) -> None:
        self.captured, self.nodes = captured, nodes
        inside = set(nodes)
        read = (source for node in nodes for source in node.all_input_nodes)
        self.inputs = [node for node in dict.fromkeys(read) if node not in inside]
        self.outputs = [node for node in nodes if not inside.issuperset(node.users)]
        self.records = any(captured.modes[node].grad for node in nodes)

    def split(self, obstacles: Obstacles) -> list["Piece"]:
        """The smaller pieces between the obstacles."""
        runs: list[list[fx.Node]] = [[]]
        for node in self.nodes:
            if node in obstacles.refused or node in obstacles.left:
                runs.append([])
            elif node in obstacles.cuts:
                runs.append([node])
            else:
                runs[-1].append(node)
        return [Piece(self.captured, run) for run in runs if run]

    def run_eagerly(self, *arguments: Any) -> list[Any]:
        values = dict(zip(self.inputs, arguments, strict=True))
        with keeping_modes():
            for node in self.nodes:
                self.captured.modes[node].set()
                values[node] = evaluate(node, values)
        return [values[node] for node in self.outputs]
