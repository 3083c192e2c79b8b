"""The table from ATen ops to their rules, and what a rule can ask."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from .._arrays import DTYPE_NAMES
from .._bridge.gpu import draw_seed
from .._bridge.private import depends_on_data, get_formula
from .._values import HALVES, Emitter, Operand, Unsupported, Value

aten = torch.ops.aten

# A rule takes a `Context` and all of the op's arguments, in its schema's order and
# with their defaults. It gives a `Value`, or a list for an op with several results.
Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)
_T = TypeVar("_T")

# By overload, or by packet for all overloads that have no row of their own.
RULES: dict[Any, Rule] = {}

_ELEMENTS = {getattr(torch, name): element for element, name in DTYPE_NAMES.items()}


def rule(*ops: Any) -> Callable[[_Rule], _Rule]:
    def add(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return add


def find_rule(op: Any) -> Rule | None:
    return RULES.get(op) or RULES.get(getattr(op, "overloadpacket", None))


def get_packet(node: Any) -> Any:
    """What a node of a graph calls, apart from the overload."""
    return getattr(node.target, "overloadpacket", node.target)


def get_element(traced: Any) -> str:
    """The type that rules compute it in, which is never a half type."""
    stored = get_stored_element(traced)
    return "f32" if stored in HALVES else stored


def get_stored_element(traced: Any) -> str:
    """The element type of a fake tensor or a symbolic number."""
    if isinstance(traced, torch.Tensor):
        if traced.dtype not in _ELEMENTS:
            raise Unsupported(f"{traced.dtype} is not supported")
        return _ELEMENTS[traced.dtype]
    if isinstance(traced, bool | torch.SymBool):
        return "i1"
    return "f64" if isinstance(traced, float | torch.SymFloat) else "index"


def get_sizes(traced: Any) -> list[Any]:
    """Those of a fake tensor, as numbers or as SymPy expressions."""
    sizes = [n if isinstance(n, int) else get_formula(n) for n in traced.shape]
    return [int(n) if isinstance(n, int) or n.is_number else n for n in sizes]


def literal(x: Operand) -> float:
    """A number for an attribute. Dynamo compiles anew if a symbolic one changes."""
    if not isinstance(x, Value):
        return float(x)
    if x.shape is not None or x.traced is None or depends_on_data(x.traced):
        raise Unsupported("one of its options depends on data")
    return float(x.traced)


class Context(Emitter):
    """An emitter that knows which op is being imported."""

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(name)
        self.device = device
        # The parameters that no node has, each with the function that makes its
        # argument from those of others.
        self.derived: dict[Value, tuple[Callable[..., Any], tuple[Value, ...]]] = {}
        # The op's traced result, or the first of several.
        self.traced: Any = None
        self.num_results = 1
        self.seed: Value | None = None
        self._num_draws = 0
        # What a rule has built for later ones to share, under a key of its own.
        self.shared: dict[Any, Any] = {}
        # For a matrix that has the columns of another in a new order: that other one,
        # and a function that reorders any matrix so.
        self.column_copies: dict[Value, tuple[Value, Callable[[Value], Value]]] = {}

    @property
    def element(self) -> str:
        return get_element(self.traced)

    def promote(self, x: Operand) -> Value:
        """`x` as a tensor with the result's element type."""
        return self.tensor(x, self.element)

    @property
    def stored_element(self) -> str:
        return get_stored_element(self.traced)

    def round(self, x: _T) -> _T:
        """A tensor of floats, rounded if the result is of a half type. A product of
        such factors runs in that type."""
        if isinstance(x, Value) and x.shape is not None and x.is_float:
            return cast(_T, x.to(self.stored_element).to(self.element))
        return x

    def require(self, condition: Value, message: str) -> None:
        self.ops("cf.assert", condition, msg=message)

    def derive(
        self, type: str, name: str, make: Callable[..., Any], *sources: Value
    ) -> Value:
        parameter = self.parameter(type, name)
        self.derived[parameter] = make, sources
        return parameter

    def next_seed(self) -> Value:
        if self.seed is None:
            self.seed = self.derive("i64", "seed", draw_seed)
        self._num_draws += 1
        return self.seed.op("sgrad.fold_seed", self.index(self._num_draws))
