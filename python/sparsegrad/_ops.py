"""Single sparse ops as Python functions, each compiled on first use."""

from functools import cache
from typing import Any, Literal

import numpy as np

from ._arrays import (
    between_graphs,
    constant_in_graphs,
    get_autocast_dtype,
    get_float_element,
    is_dynamo_tracing,
    is_torch,
)
from ._module import Function, compile, import_torch_graphs
from ._pattern import Sparse, check_choice, is_sparse
from ._values import format_sparse, format_type

Reduction = Literal["sum", "mean", "max", "min"]
# The layout, the number of sparse dimensions, and the rank.
_Form = tuple[str, int, int]
_Attributes = tuple[tuple[str, bool | int | float | str], ...]
# The operands whose values are ignored.
_MASKS = {"masked_matmul": 2, "attention": 0}


def matmul(a: Any, b: Any) -> Any:
    """The product of [B..., M, K] and [B..., K, N], or of a vector [B..., K].

    Either may be sparse. The result is dense unless both are. A sparse `a` of
    [M, K] serves a whole batch of a dense `b`.
    """
    left, right = _find_form(a), _find_form(b)
    result = left if left[1] and right[1] else _dense(right[2])
    return _apply("matmul", (a, b), (left, right), result)


def masked_matmul(x: Any, y: Any, mask: Any) -> Any:
    """The product of the dense `x` and `y`, at the entries of the sparse `mask`.

    The mask's values are ignored.
    """
    forms = _find_form(x), _find_form(y), _find_form(mask)
    return _apply("masked_matmul", (x, y, mask), forms, forms[2])


def aggregate(a: Any, x: Any, kind: Reduction = "sum") -> Any:
    """Row i combines `a[i, j] * x[j]` over the entries of row i, or is 0 if empty.

    `a` is [N, M], or [N, M, H] with a weight for each head. `x` is [M, F] or
    [M, H, F].
    """
    if kind not in ("sum", "mean", "max", "min"):
        check_choice("kind", kind, Reduction)
    forms = _find_form(a), _find_form(x)
    return _apply("aggregate", (a, x), forms, forms[1], (("kind", kind),))


def softmax(x: Any, dim: int = -1) -> Any:
    """The softmax along `dim`. Of a sparse array, only the entries take part."""
    form = _find_form(x)
    return _apply("softmax", (x,), (form,), form, (("dim", int(dim)),))


def attention(
    mask: Any,
    query: Any,
    key: Any,
    value: Any,
    *,
    scale: float = 1.0,
    additive: bool = False,
    negative_slope: float = 1.0,
    dropout: float = 0.0,
    seed: Any = None,
) -> Any:
    """Softmax attention along the entries of the sparse `mask` [B..., N, M].

    The score of entry (i, j) is `leaky_relu(scale * s, negative_slope)`, where s is
    `dot(query[i], key[j])`, or `query[i] + key[j]` if `additive`. `query` is
    [B..., N, H..., K] and `key` [B..., M, H..., K], without K if `additive`, and
    `value` is [B..., M, H..., F]. The mask's values are ignored.

    Each weight is dropped with probability `dropout`. Without a `seed`, one is drawn
    from PyTorch's generator if `value` is a tensor, and else from NumPy's.
    """
    if seed is None and not dropout:
        seed = 0
    elif seed is None and is_torch(value):
        import torch

        from ._bridge.gpu import draw_seed

        if is_dynamo_tracing():
            seed = torch.randint(-(2**63), 2**63 - 1, (), device="cpu")
        else:
            seed = draw_seed()
    elif seed is None:
        seed = np.random.randint(1 << 62)
    forms = tuple(_find_form(array) for array in (mask, query, key, value))
    attributes = (
        ("additive", bool(additive)),
        ("scale", float(scale)),
        ("negative_slope", float(negative_slope)),
        ("p", float(dropout)),
    )
    arrays = mask, query, key, value, seed
    return _apply("attention", arrays, forms, forms[3], attributes)


def _dense(rank: int) -> _Form:
    return "dense", 0, rank


def _find_form(array: Any) -> _Form:
    if isinstance(array, Sparse):
        count = len(array.pattern.shape)
        return "coo" if count == 1 else "csr", count, count + array.values.ndim - 1
    if not is_sparse(array):
        return _dense(array.ndim if is_torch(array) else np.ndim(array))
    if is_torch(array):
        layout, count = str(array.layout)[-3:], array.ndim - array.dense_dim()
    else:
        layout, count = array.format, array.ndim
    return (
        layout if layout in ("csr", "csc") and count > 1 else "coo",
        count,
        array.ndim,
    )


def _apply(
    op: str,
    arrays: tuple[Any, ...],
    forms: tuple[_Form, ...],
    result: _Form,
    attributes: _Attributes = (),
) -> Any:
    listed = [a.values if isinstance(a, Sparse) else a for a in arrays[: len(forms)]]
    cuda = any(is_torch(values) and values.is_cuda for values in listed)
    element = _choose_element(
        op, [v for i, v in enumerate(listed) if i != _MASKS.get(op)]
    )
    if is_dynamo_tracing():
        graphs = import_torch_graphs()
        attributes = tuple((k, graphs.specialize(v)) for k, v in attributes)
    text = _find_text(op, forms, result, element, attributes)
    return run_text(text, op, cuda, arrays, may_trace=not any(map(is_sparse, listed)))


def run_text(
    text: str, name: str, cuda: bool, arrays: tuple[Any, ...], may_trace: bool = True
) -> Any:
    """Calls the function `name` of the program `text`, which is compiled only once."""
    if may_trace and is_dynamo_tracing():
        graphs, key = import_torch_graphs(), _find_key(text, name, cuda)
        if graphs.can_trace(key, arrays):
            results = graphs.trace(key, arrays)
            return results[0] if len(results) == 1 else tuple(results)
    return _call(text, name, cuda, arrays)


def _choose_element(op: str, arrays: list[Any]) -> str:
    """Beside tensors, NumPy's arrays have no say: their f64 is often a mere default."""
    tensors = [array for array in arrays if is_torch(array)]
    elements = {
        get_float_element(getattr(array, "dtype", "float64"))
        for array in tensors or arrays
    }
    if "f64" in elements:
        return "f64"
    if tensors and (lowered := get_autocast_dtype(tensors[-1])):
        return "f32" if op == "softmax" else get_float_element(lowered)
    return elements.pop() if len(elements) == 1 else "f32"


@cache
def _compile(text: str, name: str, cuda: bool) -> Function:
    return compile(text, device="cuda" if cuda else "cpu")[name]


@between_graphs
def _call(text: str, name: str, cuda: bool, arrays: tuple[Any, ...]) -> Any:
    return _compile(text, name, cuda)(*arrays)


@constant_in_graphs
def _find_key(text: str, name: str, cuda: bool) -> str:
    return _compile(text, name, cuda)._key


@constant_in_graphs
def _find_text(*recipe: Any) -> str:
    return _write_text(*recipe)


def _format_type(form: _Form, element: str) -> str:
    layout, count, rank = form
    if layout == "dense":
        return format_type([None] * rank, element)
    return format_sparse(layout, count, [None] * rank, element)


def _format_attribute(value: bool | int | float | str) -> str:
    if isinstance(value, float):
        return f"{np.float64(value).view(np.uint64):#x} : f64"
    return f'"{value}"' if isinstance(value, str) else str(value).lower()


@cache
def _write_text(
    op: str,
    forms: tuple[_Form, ...],
    result: _Form,
    element: str,
    attributes: _Attributes,
) -> str:
    """Exported graphs name a function by a hash of its text, so that must not change."""
    types = [_format_type(form, element) for form in forms]
    results = [_format_type(result, element)]
    if op == "attention":
        types.append("i64")
        results.append(_format_type(_dense(result[2] - 1), element))
    parameters = ", ".join(f"%{i}: {kind}" for i, kind in enumerate(types))
    operands = [f"%{i}" for i in range(len(types))]
    if op == "attention":
        operands.append("%training")
        types.append("i1")
    settings = ", ".join(f"{k} = {_format_attribute(v)}" for k, v in attributes)
    return f"""func.func @{op}({parameters}) -> {results[0]} {{
      %training = arith.constant true
      %result:{len(results)} = sgrad.{op} {", ".join(operands)} {{{settings}}}
          : ({", ".join(types)}) -> ({", ".join(results)})
      return %result#0 : {results[0]}
    }}"""
