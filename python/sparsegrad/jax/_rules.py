"""How the primitives are lowered that would lose something in StableHLO or `linalg`.

StableHLO has no trace of `stop_gradient` or of a custom derivative. Its scatters and
sorts have no form in `linalg`, and its gathers have one that hides the edges.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive, jaxpr_as_fun, primitives
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

_op_p = Primitive("sgrad")
_op_p.def_abstract_eval(lambda *_, result, **__: result)


def _lower_op(ctx: Any, *operands: Any, name: str, result: Any, attrs: Any) -> Any:
    ctx.module_context.context.allow_unregistered_dialects = True
    attributes = {key: mlir.ir_attribute(value) for key, value in attrs}
    element = mlir.dtype_to_ir_type(result.dtype)
    kind = ir.RankedTensorType.get(result.shape, element)
    return ir.Operation.create(f"sgrad.{name}", [kind], operands, attributes).results


mlir.register_lowering(_op_p, _lower_op)


def _op(name: str, shape: Any, dtype: Any, *operands: Any, **attrs: Any) -> Any:
    result = jax.core.ShapedArray(tuple(shape), np.dtype(dtype))
    return _op_p.bind(*operands, name=name, result=result, attrs=tuple(attrs.items()))


def _is_float(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


# ---------------------------------------------------------------------------------
# Indexing
# ---------------------------------------------------------------------------------


class _Windows:
    """The windows that a gather reads or a scatter writes, as rows of a table.

    The table is the operand with the dimensions that are indexed flattened into its
    first, so a row is as long as it can be.
    """

    def __init__(
        self,
        shape: Sequence[int],
        sizes: Sequence[int],
        indices: Any,
        indexed: Sequence[int],
        batching: dict[int, int],
    ) -> None:
        """`batching` maps dimensions of the operand to those of `indices`."""
        dims = range(len(shape))
        cut = [d for d in dims if d in indexed or d in batching or sizes[d] < shape[d]]
        self.order = [*cut, *(d for d in dims if d not in cut)]
        self.row = [shape[d] for d in self.order[len(cut) :]]
        self.height = prod(shape[d] for d in cut)
        self.shape, self.sizes, self.batch = shape, sizes, indices.shape[:-1]

        # A row for each window, and a column for each of its rows in the table.
        count, extents = prod(self.batch), [sizes[d] for d in cut]
        rows = jnp.zeros((count, 1), jnp.int64)
        fits = jnp.ones((count, 1), bool)
        for d in cut:
            start = jnp.zeros(self.batch, jnp.int64)
            if d in indexed:
                start = lax.index_in_dim(indices, indexed.index(d), -1, False)
            elif d in batching:
                start = lax.broadcasted_iota(jnp.int64, self.batch, batching[d])
            start = start.astype(jnp.int64).reshape(count, 1)
            clipped = jnp.clip(start, 0, shape[d] - sizes[d])
            rows, fits = rows * shape[d] + clipped, fits & (clipped == start)
        within = np.indices(extents).reshape(len(cut), prod(extents))
        strides = [prod(shape[d] for d in cut[k + 1 :]) for k in range(len(cut))]
        self.rows = (rows + np.array(strides, np.int64) @ within).ravel()
        self.fits = jnp.broadcast_to(fits, (count, prod(extents))).ravel()

    def to_table(self, x: Any) -> Any:
        return x.transpose(self.order).reshape(self.height, *self.row)

    def from_table(self, table: Any) -> Any:
        x = table.reshape([self.shape[d] for d in self.order])
        return x.transpose(np.argsort(self.order))

    def to_rows(self, windows: Any, window_dims: Sequence[int]) -> Any:
        windows = jnp.moveaxis(windows, window_dims, range(-len(window_dims), 0))
        windows = windows.reshape(prod(self.batch), *self.sizes)
        windows = windows.transpose(0, *(d + 1 for d in self.order))
        return windows.reshape(len(self.rows), *self.row)

    def from_rows(self, rows: Any, window_dims: Sequence[int], shape: Any) -> Any:
        windows = rows.reshape(prod(self.batch), *(self.sizes[d] for d in self.order))
        windows = windows.transpose(0, *(np.argsort(self.order) + 1))
        windows = windows.reshape(*self.batch, *shape)
        return jnp.moveaxis(windows, range(-len(window_dims), 0), window_dims)


def _take(table: Any, rows: Any) -> Any:
    return _op("gather", (len(rows), *table.shape[1:]), table.dtype, table, rows)


def _choose_rows(flags: Any, chosen: Any, other: Any) -> Any:
    return jnp.where(flags.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, other)


def _gather(
    x: Any, indices: Any, *, dimension_numbers: Any, slice_sizes: Any, **params: Any
) -> list[Any]:
    offsets, collapsed, indexed, batched, batching = dimension_numbers
    pairs = dict(zip(batched, batching, strict=True))
    windows = _Windows(x.shape, slice_sizes, indices, indexed, pairs)
    rows = _take(windows.to_table(x), windows.rows)
    if params["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
        rows = _choose_rows(windows.fits, rows, x.dtype.type(params["fill_value"]))
    kept = [n for d, n in enumerate(slice_sizes) if d not in (*collapsed, *batched)]
    return [windows.from_rows(rows, offsets, kept)]


def _combine(kind: str, table: Any, rows: Any, updates: Any) -> Any:
    if kind == "set":
        # Counted from 1, the last update of each row wins.
        ranks = jnp.arange(1, len(rows) + 1, dtype=jnp.float64)
        last = _combine("max", jnp.zeros(len(table)), rows, ranks).astype(jnp.int64)
        return _choose_rows(last > 0, _take(updates, jnp.maximum(last - 1, 0)), table)
    if kind == "sum":
        return _op("scatter_add", table.shape, table.dtype, table, rows, updates)
    if _is_float(table):
        operands = table, rows, updates
        return _op("scatter_reduce", table.shape, table.dtype, *operands, kind=kind)
    # An f64 holds these exactly, but not their products.
    if table.dtype.itemsize > 4 or kind == "prod":
        raise NotImplementedError(f"SparseGrad has no scatter-{kind} of {table.dtype}")
    wide = _combine(kind, table.astype(jnp.float64), rows, updates.astype(jnp.float64))
    return wide.astype(table.dtype)


def _scatter(
    kind: str,
    x: Any,
    indices: Any,
    updates: Any,
    *,
    dimension_numbers: Any,
    **params: Any,
) -> list[Any]:
    if kind == "set" and params["update_jaxpr"] is not None:
        raise NotImplementedError("SparseGrad has no `x.at[...].apply`")
    if not x.size or not updates.size:
        return [x]
    window_dims, inserted, indexed, batched, batching = dimension_numbers
    given = (updates.shape[d] for d in window_dims)
    sizes = [1 if d in (*inserted, *batched) else next(given) for d in range(x.ndim)]
    pairs = dict(zip(batched, batching, strict=True))
    windows = _Windows(x.shape, sizes, indices, indexed, pairs)
    rows = windows.rows
    # A further row takes the updates that are to be dropped.
    if params["mode"] != lax.GatherScatterMode.CLIP:
        rows = jnp.where(windows.fits, rows, windows.height)
    table = jnp.concatenate(
        [windows.to_table(x), jnp.zeros([1, *windows.row], x.dtype)]
    )
    table = _combine(kind, table, rows, windows.to_rows(updates, window_dims))
    return [windows.from_table(table[:-1])]


def _sort(*operands: Any, dimension: int, num_keys: int, **_: Any) -> list[Any]:
    """The sort is stable, so the least significant key goes first."""
    arrays = list(operands)
    for k in reversed(range(num_keys)):
        order = _op("argsort", arrays[k].shape, jnp.int64, arrays[k], dim=dimension)
        arrays = [jnp.take_along_axis(x, order, dimension, "clip") for x in arrays]
    return arrays


# ---------------------------------------------------------------------------------
# Derivatives
# ---------------------------------------------------------------------------------


def _stop_gradient(x: Any) -> list[Any]:
    return [_op("stop_gradient", x.shape, x.dtype, x) if _is_float(x) else x]


def _add_function(ctx: Any, name: str, body: Callable[..., Any]) -> Any:
    """A private function with the types of `ctx`."""
    inputs, outputs = (
        [ir.RankedTensorType.get(x.shape, mlir.dtype_to_ir_type(x.dtype)) for x in side]
        for side in (ctx.avals_in, ctx.avals_out)
    )
    module = ctx.module_context
    function = func.FuncOp(name, (inputs, outputs), visibility="private", ip=module.ip)
    module.symbol_table.insert(function)
    block = function.add_entry_block()
    with ir.InsertionPoint(block):
        # Constants of the caller are out of reach here.
        inner = ctx.replace(const_lowering={})
        func.ReturnOp(list(mlir.lower_fun(body)(inner, *block.arguments)))
    return function


def _lower_custom_call(primitive: Any, ctx: Any, *operands: Any, **params: Any) -> Any:
    """Calls a function whose `sgrad.gradient` is what `jax.vjp` makes of it."""
    inputs, outputs = list(ctx.avals_in), list(ctx.avals_out)
    floats = [i for i, x in enumerate(inputs) if _is_float(x)]
    # JAX gives no gradient to what the function has closed over.
    wrt = [i for i in floats if i >= params["num_consts"]]

    def pull_back(*values: Any) -> list[Any]:
        def call(*varied: Any) -> list[Any]:
            given = dict(enumerate(values[: len(inputs)]))
            given.update(zip(wrt, varied, strict=True))
            results = primitive.bind(
                *given.values(), **primitive.get_bind_params(params)
            )
            return list(filter(_is_float, results))

        _, back = jax.vjp(call, *(values[i] for i in wrt))
        found = dict(zip(wrt, back(list(values[len(inputs + outputs) :])), strict=True))
        return [found[i] if i in found else jnp.zeros_like(values[i]) for i in floats]

    primal = _add_function(ctx, "custom", jaxpr_as_fun(params["call_jaxpr"]))
    # A derivative often calls its own function, which must not lead here again.
    module = ctx.module_context
    plain = module.replace(
        lowering_parameters=replace(
            module.lowering_parameters, override_lowering_rules=_PLAIN_RULES
        ),
        lowering_cache={},
        cached_primitive_lowerings={},
    )
    backward = ctx.replace(
        module_context=plain,
        avals_in=[*inputs, *outputs, *filter(_is_float, outputs)],
        avals_out=[inputs[i] for i in floats],
    )
    gradient = _add_function(backward, "custom_gradient", pull_back)
    primal.attributes["sgrad.gradient"] = ir.FlatSymbolRefAttr.get(gradient.name.value)
    return func.CallOp(primal, list(operands)).results


def _lower_as(function: Callable[..., list[Any]]) -> Callable[..., Any]:
    def lower(ctx: Any, *operands: Any, **params: Any) -> Any:
        with jax.enable_x64(True):
            return mlir.lower_fun(partial(function, **params))(ctx, *operands)

    return lower


_PLAIN_RULES = (
    (primitives.gather_p, _lower_as(_gather)),
    (primitives.scatter_p, _lower_as(partial(_scatter, "set"))),
    (primitives.scatter_add_p, _lower_as(partial(_scatter, "sum"))),
    (primitives.scatter_max_p, _lower_as(partial(_scatter, "max"))),
    (primitives.scatter_min_p, _lower_as(partial(_scatter, "min"))),
    (primitives.scatter_mul_p, _lower_as(partial(_scatter, "prod"))),
    (primitives.sort_p, _lower_as(_sort)),
    (primitives.stop_gradient_p, _lower_as(_stop_gradient)),
)
RULES = _PLAIN_RULES + tuple(
    (primitive, partial(_lower_custom_call, primitive))
    for primitive in (primitives.custom_jvp_call_p, primitives.custom_vjp_call_p)
)
