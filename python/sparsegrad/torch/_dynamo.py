"""Teaches Dynamo what graph models need, in the frames that it traces for SparseGrad.

Dynamo refuses `torch.sparse` tensors. Here one enters a graph as its dense parts, each
call on it becomes a call on those, and a node assembles it again for whoever needs the
real tensor. It also ends its graph at `torch.autograd.grad`, which here becomes a node.
Functions that branch on data are traced through their equivalents.

None of this is a public interface of PyTorch.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import torch
from torch import fx
from torch._dynamo import (
    eval_frame,
    exc,
    guards,
    source,
    symbolic_convert,
    types,
    variables,
)
from torch._dynamo.variables import builder

from .._arrays import between_graphs
from .._bridge import private
from . import _gradients, _sparse
from ._einsum import einsum
from ._index_types import redirect_member
from ._sparse import Entries


def mark_as_ours(x: Any) -> None:
    x.is_sparsegrad = True


def _is_marked(x: Any) -> bool:
    return hasattr(x, "is_sparsegrad")


def _is_ours(tx: Any) -> bool:
    # Each of PyTorch's wrappers copies the attributes of what it wraps.
    backend = tx.output.compiler_fn
    return _is_marked(getattr(backend, "compiler_fn", backend))


def _add_node(tx: Any, function: Callable[..., Any], *args: Any) -> Any:
    proxy = tx.output.create_proxy("call_function", function, args, {})
    return builder.wrap_fx_proxy(tx, proxy)


def _break_graph(what: str) -> NoReturn:
    exc.unimplemented(
        gb_type=f"SparseGrad cannot trace {what}",
        context="",
        explanation="PyTorch runs it between two graphs.",
        hints=[],
    )
    raise AssertionError("Dynamo goes on after a graph break")


# ---------------------------------------------------------------------------------
# Sparse tensors
# ---------------------------------------------------------------------------------


def _make_variable(tx: Any, entries: Entries) -> Any:
    """`entries` holds proxies. The variable's example is a dense tensor that has them."""
    variable = _add_node(tx, _sparse.assemble, *entries)
    variable.layout = entries.layout
    variable.is_sparse = entries.layout == torch.sparse_coo
    variable.requires_grad = entries.values.node.meta["example_value"].requires_grad
    variable.as_proxy().node.meta["example_value"].entries = entries
    return variable


def _find_entries(node: fx.Node) -> Entries | None:
    return getattr(node.meta.get("example_value"), "entries", None)


class _Input:
    """A value of the traced frame, and how the guards and the graph get it."""

    def __init__(self, tx: Any, value: Any, origin: Any) -> None:
        self._tx, self.value, self._origin = tx, value, origin

    def get(self, name: str) -> "_Input":
        origin = source.AttrSource(self._origin, name)
        return _Input(self._tx, getattr(self.value, name), origin)

    def call(self, name: str) -> "_Input":
        method = self.get(name)
        origin = source.CallFunctionNoArgsSource(method._origin)
        return _Input(self._tx, method.value(), origin)

    def fix(self) -> Any:
        """The value, which the graph then depends on."""
        guards.install_guard(self._origin.make_guard(guards.GuardBuilder.ID_MATCH))
        return self.value

    def wrap(self) -> Any:
        return builder.VariableBuilder(self._tx, self._origin)(self.value).realize()

    def wrap_size(self, dim: int) -> Any:
        origin = source.GetItemSource(self.get("shape")._origin, dim)
        size = _Input(self._tx, self.value.shape[dim], origin).wrap()
        # As with a dense tensor, a graph serves either the sizes 0 and 1 or the others.
        if isinstance(size, variables.SymNodeVariable) and size.sym_num < 2:
            return variables.ConstantVariable.create(int(size.sym_num))
        return size

    def wrap_part(self) -> Any:
        """For a view of a sparse tensor, on which Dynamo would fail."""
        part = self.call("clone" if self.get("requires_grad").fix() else "detach")
        # The one source that may give a new tensor whenever it is read.
        origin = source.NumpyTensorSource(part._origin)
        return _Input(self._tx, part.value, origin).wrap()


def _wrap_sparse(tx: Any, tensor: _Input) -> Any:
    layout, is_coalesced = tensor.get("layout").fix(), True
    needs_gradient = tensor.get("requires_grad").fix()
    if layout != torch.sparse_coo:
        names = _sparse.INDICES[layout]
    elif needs_gradient:
        # Only the values of a coalesced tensor have a gradient.
        tensor, names = tensor.call("coalesce"), ("indices",)
    else:
        is_coalesced, names = tensor.call("is_coalesced").fix(), ("_indices",)
    indices = tuple(tensor.call(name).wrap_part().as_proxy() for name in names)
    values = tensor.call("values" if is_coalesced else "_values").wrap_part().as_proxy()
    dims = range(tensor.get("ndim").fix())
    shape = [tensor.wrap_size(dim).as_proxy() for dim in dims]
    outline = _add_node(tx, _sparse.make_outline, values, shape).as_proxy()
    return _make_variable(tx, Entries(layout, is_coalesced, outline, indices, values))


def _wrap_input(original: Any, self: Any, value: Any) -> Any:
    if type(value) in (torch.Tensor, torch.nn.Parameter) and _is_ours(self.tx):
        tensor = _Input(self.tx, value, self.source)
        if _sparse.can_list(value):
            # In a subgraph, its nodes would be out of reach of the later uses.
            with _at_the_root(self.tx.output):
                variable = _wrap_sparse(self.tx, tensor)
            variable.source = self.source
            return variable
        if value._base is not None and value._base.layout != torch.strided:
            return tensor.wrap_part()
    elif any(value is each for each in _sparse.STAND_INS) and _is_ours(self.tx):
        stand_in = _sparse.STAND_INS[_Input(self.tx, value, self.source).fix()]
        return variables.TorchInGraphFunctionVariable(stand_in, source=self.source)
    elif isinstance(value, eval_frame.OptimizedModule) and _is_marked(type(value)):
        # As Dynamo does for its own class, under any backend.
        module = _Input(self.tx, value, self.source)
        module.fix()
        return module.get("_orig_mod").wrap()
    return original(self, value)


@contextmanager
def _at_the_root(output: Any) -> Iterator[None]:
    tracers, output.tracers = output.tracers, output.tracers[:1]
    try:
        yield
    finally:
        output.tracers = tracers


def _can_reach(tracer: Any, proxy: fx.Proxy) -> bool:
    return bool(tracer) and (proxy.tracer is tracer or _can_reach(tracer.parent, proxy))


def _lower(tx: Any, node: fx.Node) -> Any:
    """Replaces `node` with a call of its rule on dense tensors."""
    target, arguments = node.target, (node.args, node.kwargs)
    if target is getattr:
        target, arguments = node.args[1], (node.args[:1], {})
    if not (rule := _sparse.find_rule(target)):
        _break_graph(f"{getattr(target, '__name__', target)} of a sparse tensor")
    tracer = tx.output.current_tracer

    def take_apart(argument: fx.Node) -> Any:
        entries = _find_entries(argument)
        if entries and not _can_reach(tracer, entries.values):
            _break_graph("a sparse result of a checkpoint")
        # A named tuple would be a node, at which no compiled function could begin.
        return tuple(entries) if entries else fx.Proxy(argument, tracer)

    call = _sparse.Call(rule)
    args, named = fx.map_arg(arguments, take_apart)
    node.graph.erase_node(node)
    proxy = tx.output.create_proxy("call_function", call.run, tuple(args), dict(named))
    result = _ORIGINAL_WRAP_NODE(variables.TensorVariable, tx, proxy)
    if call.form:
        outline, *indices, values = (item.as_proxy() for item in result.items)
        return _make_variable(tx, Entries(*call.form, outline, tuple(indices), values))
    if call.answer is not None:
        proxy.node.graph.erase_node(proxy.node)
        return variables.ConstantVariable.create(call.answer)
    return result


def _wrap_node(
    original: Any, kind: Any, tx: Any, proxy: fx.Proxy, *args: Any, **named: Any
) -> Any:
    node = proxy.node
    is_sparse = node.target is not _sparse.assemble and (
        _sparse.is_constructor(node.target)
        or any(map(_find_entries, node.all_input_nodes))
    )
    if _is_ours(tx):
        if is_sparse:
            return _lower(tx, node)
        redirect_member(node)
        if node.target is torch.einsum and isinstance(node.args[0], str):
            node.target = einsum
    return original(kind, tx, proxy, *args, **named)


# ---------------------------------------------------------------------------------
# Gradients
# ---------------------------------------------------------------------------------


def _get_example(variable: Any) -> Any:
    return variable.as_proxy().node.meta["example_value"]


def _can_differentiate(tx: Any) -> bool:
    is_in_subgraph = tx.output.current_tracer.parent is not None
    return _is_ours(tx) and not (is_in_subgraph or private.are_transforms_active())


def _is_plain(variable: Any) -> bool:
    if not isinstance(variable, variables.TensorVariable):
        return False
    x = _get_example(variable)
    is_dense = type(x) is private.FakeTensor and not hasattr(x, "entries")
    return is_dense and bool(x.is_floating_point())


def _is_constant(variable: Any, value: Any) -> bool:
    return variable.is_python_constant() and variable.as_python_constant() is value


def _list_items(variable: Any) -> list[Any]:
    is_list = isinstance(variable, (variables.ListVariable, variables.TupleVariable))
    return [item.realize() for item in (variable.items if is_list else [variable])]


def _make_leaf(tx: Any, x: Any) -> bool:
    """Whether it has traced `x.requires_grad_()`."""
    if not _can_differentiate(tx) or not _is_plain(x) or _get_example(x).requires_grad:
        return False
    arguments = (x.as_proxy(),)
    tx.output.create_proxy("call_function", _gradients.require_gradient, arguments, {})
    _get_example(x).requires_grad_()
    x.requires_grad = True
    return True


def _call_method(
    original: Any, x: Any, tx: Any, name: str, args: Any, kwargs: Any
) -> Any:
    if name == "requires_grad_":
        flags = *args, *kwargs.values()
        if all(_is_constant(flag, True) for flag in flags) and _make_leaf(tx, x):
            return x
    return original(x, tx, name, args, kwargs)


def _call_builtin(original: Any, self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    if self.as_python_constant() is setattr and len(args) == 3:
        x, name, value = args
        if (
            name.is_python_constant()
            and name.as_python_constant() == "requires_grad"
            and _can_differentiate(tx)
            and _is_constant(value, True)
            and _is_plain(x := x.realize())
            and (_make_leaf(tx, x) or _get_example(x).is_leaf)
        ):
            return value
    return original(self, tx, args, kwargs)


def _has_own_history(tx: Any, outputs: list[Any], inputs: list[Any]) -> bool:
    """Whether all that lies between those examples is in the graph, as guards then
    ensure. The caller may have computed one argument from another, or hooked it."""
    edges, wanted = (
        _gradients.list_edges(outputs),
        set(map(_gradients.get_edge, inputs)),
    )
    reached = {
        edge: _Input(tx, node.meta["grapharg"].example, node.meta["grapharg"].source)
        for node in tx.output.graph.find_nodes(op="placeholder")
        if torch.is_tensor(x := node.meta.get("example_value"))
        and (edge := _gradients.get_edge(x)) in edges
    }
    given = wanted.intersection(reached)
    return (
        wanted <= edges
        and all(reached[edge].get("_backward_hooks").fix() is None for edge in given)
        and all(
            type(x.value) is torch.nn.Parameter or x.get("is_leaf").fix()
            for edge, x in reached.items()
            if given - {edge}
        )
    )


def _have_one_shape(x: torch.Tensor, y: torch.Tensor) -> bool:
    """A size that depends on data is checked at run time."""
    return x.ndim == y.ndim and all(
        private.get_hint(m - n) is None or m == n
        for m, n in zip(x.shape, y.shape, strict=True)
    )


def _trace_grad(tx: Any, args: Any, named: Any) -> Any:
    """None for a call that is left to PyTorch, which includes every mistake."""
    try:
        given = inspect.signature(torch.autograd.grad).bind(*args, **named).arguments
    except TypeError:
        return None
    given = {name: variable.realize() for name, variable in given.items()}
    outputs, inputs = (
        _list_items(given.pop("outputs")),
        _list_items(given.pop("inputs")),
    )
    seeds = given.pop("grad_outputs", None)
    cotangents: list[Any] = [None] * len(outputs)
    if seeds is not None and not _is_constant(seeds, None):
        cotangents = [None if _is_constant(g, None) else g for g in _list_items(seeds)]
    tensors = [x for x in (*outputs, *inputs, *cotangents) if x is not None]
    if not (
        inputs
        and len(cotangents) == len(outputs) > 0
        and all(map(_is_plain, tensors))
        and all(flag.is_python_constant() for flag in given.values())
    ):
        return None
    flags = {name: flag.as_python_constant() for name, flag in given.items()}
    ends, starts = list(map(_get_example, outputs)), list(map(_get_example, inputs))
    have_cotangents = all(
        private.is_known(y.numel() == 1)
        if g is None
        else _have_one_shape(_get_example(g), y)
        for y, g in zip(ends, cotangents, strict=True)
    )
    if (
        flags.get("is_grads_batched")
        or not have_cotangents
        or not all(x.requires_grad for x in (*ends, *starts))
        or not _has_own_history(tx, ends, starts)
    ):
        return None
    creates, retains = bool(flags.get("create_graph")), flags.get("retain_graph")
    proxies = [
        [None if x is None else x.as_proxy() for x in group]
        for group in (outputs, cotangents, inputs)
    ]
    options = creates, creates if retains is None else retains
    return _add_node(tx, _gradients.take_gradients, *proxies, *options)


def _call(original: Any, tx: Any, function: Any, args: Any, named: Any) -> Any:
    target = getattr(function, "fn", getattr(function, "value", None))
    if target is _gradients.depends_on_others:
        x, leaves = _get_example(args[0]), list(map(_get_example, _list_items(args[1])))
        return tx.push(variables.ConstantVariable.create(target(x, leaves)))
    is_ours = target is torch.autograd.grad and _can_differentiate(tx)
    if is_ours and (gradients := _trace_grad(tx, args, named)) is not None:
        return tx.push(gradients)
    return original(tx, function, args, named)


# ---------------------------------------------------------------------------------
# Equivalents
# ---------------------------------------------------------------------------------


def get_equivalents() -> dict[Any, Callable[..., Any] | None]:
    if "torch_geometric" not in sys.modules:
        return {}
    from ._pyg import EQUIVALENTS

    return EQUIVALENTS


def _never_trace(code: Any) -> None:
    skip = types.FrameAction.SKIP
    eval_frame.set_code_exec_strategy(code, types.FrameExecStrategy(skip, skip))


def _inline(original: Any, tx: Any, function: Any, *args: Any, **named: Any) -> Any:
    code = function.get_code()
    if code is private.grad_and_value.__code__ and _can_differentiate(tx):
        function = variables.UserFunctionVariable(_gradients.grad_and_value)
    elif _is_ours(tx) and code in get_equivalents():
        if (equivalent := get_equivalents()[code]) is None:
            _never_trace(code)
            _break_graph(code.co_name)
        # An equivalent leaves the cases that it does not cover to its original.
        elif tx.f_code is not equivalent.__code__:
            function = variables.UserFunctionVariable(equivalent)
    return original(tx, function, *args, **named)


def _extend(owner: Any, name: str, extension: Callable[..., Any]) -> None:
    original = partial(extension, getattr(owner, name))
    setattr(owner, name, lambda *args, **named: original(*args, **named))


_ORIGINAL_WRAP_NODE = builder._wrap_fx_proxy
_extend(builder.VariableBuilder, "_wrap", _wrap_input)
_extend(builder, "_wrap_fx_proxy", _wrap_node)
_extend(
    symbolic_convert.InstructionTranslatorBase, "inline_user_function_return", _inline
)
_extend(symbolic_convert.InstructionTranslatorBase, "call_function", _call)
_extend(variables.TensorVariable, "call_method", _call_method)
# On PyTorch 2.10, `setattr` has no class of its own.
_SETTER = getattr(
    variables.builtin, "SetAttrBuiltinVariable", variables.BuiltinVariable
)
_extend(_SETTER, "call_function", _call_builtin)
# All such wrappers share their code, which Dynamo would trace again for each.
_never_trace(between_graphs(_never_trace).__code__)
