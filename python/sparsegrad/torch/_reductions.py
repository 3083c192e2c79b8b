"""Rules for reductions, products, normalisation and losses."""

import math
from typing import Any

from .._bridge.private import get_hint, is_known
from .._values import Operand, Size, Unsupported, Value, product, replace
from ._indexing import take_along
from ._pointwise import absolute
from ._rows import Rows
from ._softmax import UNSAFE
from ._table import RULES, Context, Rule, aten, literal, rule

Dims = int | list[int] | None

FIRST_WINS: dict[str, Any] = {"sgrad.first_wins": True}
# For each head of attention. We store them, and PyTorch does not.
_MOST_SCORES = 256 * 256


def _list_dims(x: Value, dims: Dims) -> list[int]:
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted(dim % x.rank for dim in listed) if x.rank else []


def _count(x: Value, dims: Dims) -> Size:
    return product([x.size(dim) for dim in _list_dims(x, dims)])


def _sum(b: Context, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    if x.is_float:
        return x.reduce("sum", dims, keep)
    for dim in reversed(_list_dims(x, dims)):
        zeros = b.full(replace(x.sizes, dim, 1), 0, x.element)
        x = zeros.op("sgrad.scatter_add", b.full([x.size(dim)], 0, "i32"), x, dim=dim)
        x = x if keep else x.squeeze(dim)
    return x


def _any(b: Context, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    # Here an empty list means no dimension.
    return x.to("i1") if dims == [] else _sum(b, x.to("i1").to("f32"), dims, keep) > 0


def _extremum(name: str) -> Rule:
    def build(b: Context, x: Value, dims: Dims = None, keep: bool = False) -> Value:
        return b.promote(
            (x.to("i8") if x.element == "i1" else x).reduce(name, dims, keep)
        )

    return build


def _find_extremum(x: Value, dim: int | None, keep: bool, is_largest: bool) -> Value:
    x = x.to("i8") if x.element == "i1" else x
    x = x if is_largest else -x if x.is_float else ~x
    if dim is None or x.rank == 0:
        return x.flatten().op("sgrad.argmax").reshape([1] * x.rank if keep else [])
    return x.op("sgrad.argmax", dim=dim, keep_dims=keep)


def _pick_extremum(
    b: Context, x: Value, dim: int, keep: bool, is_largest: bool
) -> list[Value]:
    """Unlike in `amax`, the first of a tie gets all of the gradient."""
    positions = _find_extremum(x, dim, True, is_largest)
    if x.rank == 0:
        return [x, positions]
    name = "max" if is_largest else "min"
    if x.is_float:
        positions = positions if keep else positions.squeeze(dim)
        return [x.reduce(name, dim, keep, **FIRST_WINS), positions]
    pair = [_extremum(name)(b, x, dim, True), positions]
    return pair if keep else [part.squeeze(dim) for part in pair]


def _sort(
    b: Context, x: Value, dim: int, descending: bool, count: Size | None = None
) -> list[Value]:
    counts = [] if count is None else [b.index(count)]
    order = x.op("sgrad.argsort", *counts, dim=dim, descending=descending)
    return [take_along(b, x, dim, order), order]


def _root(b: Context, x: Value, degree: float = 2) -> Value:
    """With the gradient 0 at 0, which PyTorch gives its norms."""
    is_zero = x.equals(0)
    return b.where(
        is_zero, 0, b.where(is_zero, 1, x).op("sgrad.pow", exponent=1 / degree)
    )


@rule(aten.linalg_vector_norm)
def _norm(
    b: Context, x: Value, order: Operand, dims: Dims, keep: bool, *_: Any
) -> Value:
    x, degree = b.promote(x), literal(order)
    if math.isinf(degree):
        return absolute(x).reduce("max" if degree > 0 else "min", dims, keep)
    if degree < 1:
        raise Unsupported("its order is below 1")
    terms = (x if degree == 2 else absolute(x)).op("sgrad.pow", exponent=degree)
    return _root(b, terms.reduce("sum", dims, keep), degree)


@rule(aten.var.correction)
def _variance(
    b: Context, x: Value, dims: Dims, correction: Operand | None, keep: bool
) -> Value:
    squares = (x - x.reduce("mean", dims, True)).op("sgrad.square")
    freedom = b.promote(_count(x, dims)) - (1 if correction is None else correction)
    return squares.reduce("sum", dims, keep) / b.binary("max", freedom, 0)


@rule(aten.logsumexp.default)
def _logsumexp(b: Context, x: Value, dims: Dims, keep: bool) -> Value:
    x = b.promote(x)
    top = x.detach().reduce("max", dims, True)
    top = b.where(absolute(top).equals(math.inf), 0, top)
    total = (x - top).op("sgrad.exp").reduce("sum", dims, keep)
    return total.op("sgrad.log") + top.reshape(total.sizes)


# ---------------------------------------------------------------------------------
# Products
# ---------------------------------------------------------------------------------


def _list_columns(x: Value, least: int) -> list[Value]:
    """The parts that were joined side by side, if on average they are that wide."""
    origin = x.match("sgrad.concat")
    if not origin or origin.attributes["dim"] not in (1, -1):
        return [x]
    width = x.size(1)
    if not isinstance(width, int) or width < least * len(origin.operands):
        return [x]
    return [column for part in origin.operands for column in _list_columns(part, least)]


def apply_linear(bias: Value, x: Value, weights: Value) -> Value:
    """Wide parts are multiplied where they lie, since adding up their products moves
    fewer bytes than joining them."""
    width = weights.size(1)
    parts = _list_columns(x, 2 * width) if isinstance(width, int) else [x]
    if not parts[1:]:
        return bias.op("sgrad.addmm", x, weights)
    begin: Size = 0
    for part in parts:
        end = begin + part.size(1)
        bias, begin = bias.op("sgrad.addmm", part, weights.slice(0, begin, end)), end
    return bias


def _find_lookup(x: Value) -> tuple[Value, Value] | None:
    """A table and indices, if `x` is a matrix of that table for each index."""
    if origin := x.match("sgrad.gather"):
        table, indices = origin.operands
        return (table, indices) if origin.attributes["dim"] % x.rank == 0 else None
    source, order = x.split_transpose()
    if source is not x and order[0] == 0 and (found := _find_lookup(source)):
        return found[0].permute(order), found[1]
    if (origin := x.match("sgrad.cast")) and (
        found := _find_lookup(origin.operands[0])
    ):
        return found[0].to(x.element), found[1]
    return None


@rule(aten.bmm.default)
def _batched_product(b: Context, x: Value, y: Value) -> Value:
    """Vectors that each look up their matrix make a product by segments."""
    if x.size(1) == 1 and (found := _find_lookup(y)):
        return x.squeeze(1).op("sgrad.segment_matmul", *found).unsqueeze(1)
    if y.size(2) == 1 and (found := _find_lookup(x.permute([0, 2, 1]))):
        return y.squeeze(2).op("sgrad.segment_matmul", *found).unsqueeze(2)
    return x.op("sgrad.matmul", y)


def attend(
    b: Context,
    query: Value,
    key: Value,
    value: Value,
    dropout: Operand,
    is_causal: bool,
    mask: Value | None,
    scale: Operand | None,
) -> list[Value | None]:
    queries, keys = query.traced.shape, key.traced.shape
    # A length that depends on data is that of a padded batch of small graphs.
    if (get_hint(queries[2] * keys[2]) or 0) > _MOST_SCORES:
        raise Unsupported("its own kernel needs less memory for such long sequences")
    if not all(is_known(queries[k] == keys[k]) for k in (0, 1)):
        raise Unsupported("its heads share their keys")
    factor = b.promote(query.size(3)).op("sgrad.rsqrt") if scale is None else scale
    scores = query.op("sgrad.matmul", key.permute([0, 1, 3, 2])) * factor
    if mask is not None:
        scores += mask
    if is_causal:
        is_seen = b.iota(key.size(2)) <= b.iota(query.size(2)).unsqueeze(1)
        scores = b.where(is_seen, scores, -math.inf)
    weights = scores.op("sgrad.softmax", dim=3)
    if chance := literal(dropout):
        weights = weights.op("sgrad.dropout", b.next_seed(), p=chance)
    return [weights.op("sgrad.matmul", value), *[None] * (b.num_results - 1)]


@rule(aten._scaled_dot_product_flash_attention_for_cpu.default)
def _attend_on_cpu(
    b: Context,
    query: Value,
    key: Value,
    value: Value,
    dropout: Operand,
    is_causal: bool,
    mask: Value | None,
    scale: Operand | None,
) -> list[Value | None]:
    if literal(dropout):
        # Given dropout, `scaled_dot_product_attention` does not come here.
        raise Unsupported("PyTorch's kernel refuses dropout")
    return attend(b, query, key, value, dropout, is_causal, mask, scale)


@rule(aten.linalg_cross)
def _cross(b: Context, x: Value, y: Value, dim: int) -> Value:
    def pick(vectors: Value, k: int) -> Value:
        return vectors.slice(dim, k % 3, k % 3 + 1)

    parts = [
        pick(x, k + 1) * pick(y, k + 2) - pick(x, k + 2) * pick(y, k + 1)
        for k in range(3)
    ]
    return b.concat(parts, dim)


@rule(aten._linalg_det)
def _determinant(b: Context, x: Value) -> list[Value | None]:
    """For the volume of a cell."""
    if x.size(-1) != 3:
        raise Unsupported("its matrices are not 3 x 3")
    first, second, third = (x.slice(x.rank - 2, k, k + 1) for k in range(3))
    volume = first * _cross(b, second, third, x.rank - 1)
    return [volume.reduce("sum", [x.rank - 2, x.rank - 1]), None, None]


@rule(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def _add_product(
    b: Context, base: Value, x: Value, y: Value, beta: Operand, alpha: Operand
) -> Value:
    if (beta, alpha, x.rank, y.rank) == (1, 1, 2, 2):
        return apply_linear(base, x, y)
    result = x.op("sgrad.matmul", y) * alpha
    return result if literal(beta) == 0 else result + base * beta


# ---------------------------------------------------------------------------------
# Normalisation
# ---------------------------------------------------------------------------------


def _standardize(x: Value, dims: list[int], eps: float) -> list[Value]:
    """Also gives the mean and the inverse of the deviation."""
    mean = x.reduce("mean", dims, True)
    centred = x - mean
    scale = (centred.op("sgrad.square").reduce("mean", dims, True) + eps).op(
        "sgrad.rsqrt"
    )
    return [centred * scale, mean, scale]


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@rule(aten.native_layer_norm)
def _layer_norm(
    b: Context,
    x: Value,
    sizes: list[Size],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> list[Value]:
    if len(sizes) == 1 and (rows := Rows.find(x, -1)):
        results = _layer_norm(b, rows.flatten(x), sizes, weight, bias, eps)
        return list(map(rows.restore, results))
    result, *statistics = _standardize(x, list(range(-len(sizes), 0)), eps)
    return [_affine(result, weight, bias), *statistics]


@rule(aten.native_group_norm)
def _group_norm(
    b: Context,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    eps: float,
) -> list[Value]:
    grouped = x.reshape([batch, groups, product([channels // groups, area])])
    result, *statistics = _standardize(grouped, [2], eps)
    column = [channels, *[1] * (x.rank - 2)]
    weight, bias = (p if p is None else p.reshape(column) for p in (weight, bias))
    return [
        _affine(result.reshape(x.sizes), weight, bias),
        *(s.squeeze(2) for s in statistics),
    ]


@rule(aten._native_batch_norm_legit_functional)
def _batch_norm(
    b: Context,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Value | None]:
    weight = b.full([x.size(1)], 1, x.element) if weight is None else weight
    bias = b.full([x.size(1)], 0, x.element) if bias is None else bias
    options: dict[str, Any] = {"eps": literal(eps), "channel_dim": 1}
    rows = Rows.find(x, 1)
    x = rows.flatten(x) if rows else x
    restore = rows.restore if rows else lambda y: y
    if not training:
        assert running_mean is not None and running_variance is not None
        statistics = running_mean, running_variance
        result = x.op(
            "sgrad.batch_norm_inference", weight, bias, *statistics, **options
        )
        return [restore(result), None, None, *statistics]
    result, mean, variance = b.ops("sgrad.batch_norm", x, weight, bias, **options)
    results: list[Value | None] = [
        restore(result),
        mean,
        (variance + eps).op("sgrad.rsqrt"),
    ]
    if running_mean is not None and running_variance is not None:
        count = b.promote(product(replace(x.sizes, 1)))
        for old, new in (
            (running_mean, mean),
            (running_variance, variance * (count / (count - 1))),
        ):
            updated = old * (1 - momentum) + new.detach() * momentum
            results.append(b.where(count > 0, updated, old))
    return results


# ---------------------------------------------------------------------------------
# Losses
# ---------------------------------------------------------------------------------

_REDUCTIONS = "none", "mean", "sum"


def _loss(
    name: str, x: Value, *others: Value | None, reduction: int, **options: Any
) -> Value:
    kind = f"#sgrad.reduction<{_REDUCTIONS[reduction]}>".encode()
    operands = [other for other in others if other is not None]
    return x.op(f"sgrad.{name}", *operands, reduction=kind, **options)


def _pointwise_loss(name: str, *attributes: str) -> Rule:
    def build(
        b: Context, x: Value, target: Value, reduction: int, *numbers: Operand
    ) -> Value:
        options: dict[str, Any] = dict(
            zip(attributes, map(literal, numbers), strict=True)
        )
        pair = b.broadcast(b.promote(x), b.promote(target))
        return _loss(name, *pair, reduction=reduction, **options)

    return build


def _nll_loss(name: str) -> Rule:
    return lambda b, x, target, weight, reduction, ignored: [
        _loss(name, x, target, weight, reduction=reduction, ignore_index=ignored),
        None,
    ]


@rule(aten.binary_cross_entropy_with_logits)
def _logistic_loss(
    b: Context,
    x: Value,
    target: Value,
    weight: Value | None,
    positive: Value | None,
    reduction: int,
) -> Value:
    target, log = b.promote(target), b.promote(x).op("sgrad.log_sigmoid")
    if positive is not None:
        log *= (b.promote(positive) - 1) * target + 1
    losses = (1 - target) * b.promote(x) - log
    losses = losses if weight is None else losses * b.promote(weight)
    return losses.reduce(_REDUCTIONS[reduction]) if reduction else losses


def _softmax(name: str, **attributes: Any) -> Rule:
    return lambda b, x, dim, *_: b.promote(x).op(f"sgrad.{name}", dim=dim, **attributes)


RULES.update(
    {
        aten.all: lambda b, x, *options: ~_any(b, ~x.to("i1"), *options),
        aten.amax: _extremum("max"),
        aten.amin: _extremum("min"),
        aten.any: _any,
        aten.argmax: lambda b, x, dim, keep: _find_extremum(x, dim, keep, True),
        aten.argmin: lambda b, x, dim, keep: _find_extremum(x, dim, keep, False),
        aten.binary_cross_entropy: lambda b, x, target, weight, reduction: _loss(
            "binary_cross_entropy", x, target, weight, reduction=reduction
        ),
        aten.cumsum.default: lambda b, x, dim, dtype: b.promote(x).op(
            "sgrad.cumsum", dim=dim
        ),
        aten.dot: lambda b, x, y: _sum(b, x * y),
        aten.huber_loss: lambda b, x, target, reduction, delta: (
            RULES[aten.smooth_l1_loss](b, x, target, reduction, delta) * delta
        ),
        aten._log_softmax: _softmax("log_softmax"),
        aten.max.default: _extremum("max"),
        aten.max.dim: lambda b, x, dim, keep: _pick_extremum(b, x, dim, keep, True),
        aten.mean.default: lambda b, x, dtype: b.promote(x).reduce("mean"),
        aten.mean.dim: lambda b, x, dims, keep, dtype: b.promote(x).reduce(
            "mean", dims, keep
        ),
        aten.min.default: _extremum("min"),
        aten.min.dim: lambda b, x, dim, keep: _pick_extremum(b, x, dim, keep, False),
        aten.mm.default: lambda b, x, y: x.op("sgrad.matmul", y),
        aten.mse_loss: _pointwise_loss("mse_loss"),
        aten.mv: lambda b, x, y: x.op("sgrad.matmul", y),
        aten._native_batch_norm_legit.no_stats: lambda b, x, weight, bias, *options: (
            _batch_norm(b, x, weight, bias, None, None, *options)
        ),
        aten._native_batch_norm_legit_no_training: lambda b, x, weight, bias, mean, variance, *options: (
            _batch_norm(b, x, weight, bias, mean, variance, False, *options)
        ),
        aten.nll_loss2d_forward: _nll_loss("nll_loss2d"),
        aten.nll_loss_forward: _nll_loss("nll_loss"),
        aten._safe_softmax: _softmax("softmax"),
        aten.smooth_l1_loss: _pointwise_loss("smooth_l1_loss", "beta"),
        aten.soft_margin_loss: _pointwise_loss("soft_margin_loss"),
        aten._softmax: _softmax("softmax", **UNSAFE),
        aten.sort.default: _sort,
        aten.sort.stable: lambda b, x, stable, dim, descending: _sort(
            b, x, dim, descending
        ),
        aten.std.correction: lambda b, *arguments: _root(b, _variance(b, *arguments)),
        aten.sum.default: lambda b, x, dtype: _sum(b, b.promote(x)),
        aten.sum.dim_IntList: lambda b, x, dims, keep, dtype: _sum(
            b, b.promote(x), dims, keep
        ),
        aten.topk: lambda b, x, count, dim, largest, is_sorted: _sort(
            b, x, dim, largest, count
        ),
        aten.var_mean.correction: lambda b, x, dims, correction, keep: [
            _variance(b, x, dims, correction, keep),
            x.reduce("mean", dims, keep),
        ],
    }
)
