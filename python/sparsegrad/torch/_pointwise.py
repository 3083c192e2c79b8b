"""Rules for the ops on each element, and for arithmetic on sizes."""

import math
import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import torch

from .._bridge.private import symbolic_sqrt
from .._values import Operand, Unsupported, Value
from ._softmax import match_softmax
from ._table import (
    RULES,
    Context,
    Rule,
    aten,
    get_element,
    get_stored_element,
    literal,
    rule,
)


def _unary(name: str) -> Rule:
    return lambda b, x: b.promote(x).op(name)


def _rounding(name: str) -> Rule:
    return lambda b, x: x.op(name) if x.is_float else x


def _binary(name: str) -> Rule:
    return lambda b, x, y: b.binary(name, b.promote(x), b.promote(y))


def _comparison(name: str) -> Rule:
    def compare(b: Context, x: Value, y: Operand) -> Value:
        other = y.traced if isinstance(y, Value) else y
        other = {torch.SymInt: 0, torch.SymFloat: 0.0}.get(type(other), other)
        dtype = torch.result_type(x.traced, other)
        common = torch.empty(0, dtype=dtype, device="meta")
        element, stored = get_element(common), get_stored_element(common)
        # A number must be rounded to a half type, or it would equal no element.
        pair = (b.tensor(side, element).to(stored).to(element) for side in (x, y))
        return b.compare(name, *pair)

    return compare


def _scaled(b: Context, x: Operand, factor: Operand) -> Value:
    return b.promote(x) if factor == 1 else b.promote(x) * b.promote(factor)


def _math(name: str) -> Rule:
    return lambda b, x, y: b.op(name, *b.broadcast(b.promote(x), b.promote(y)))


def absolute(x: Value) -> Value:
    return x.op("sgrad.abs" if x.is_float else "math.absi")


@rule(aten.div, aten.true_divide)
def _divide(b: Context, x: Operand, y: Operand, rounding: str | None = None) -> Value:
    x, y = b.promote(x), b.promote(y)
    if rounding is None and (softmax := match_softmax(x, y)) is not None:
        return softmax
    if rounding == "floor" and not x.is_float:
        return x // y
    if rounding == "floor":
        # As in Python, the remainder decides, and not the rounded quotient.
        rest = b.binary("rem", x, y)
        is_below = rest.differs(0) & b.compare("ne", rest < 0, y < 0)
        whole = ((x - rest) / y).op("math.round")
        return b.where(y.equals(0), x / y, b.where(is_below, whole - 1, whole)).detach()
    return (x / y).op("math.trunc").detach() if rounding and x.is_float else x / y


@rule(aten.pow.Tensor_Scalar)
def power(b: Context, x: Value, exponent: Operand) -> Value:
    x, count = b.promote(x), literal(exponent)
    if x.is_float:
        return x.op("sgrad.pow", exponent=count)
    if not 0 <= count <= 64:
        raise Unsupported(f"an integer is raised to the power {exponent}")
    ones = b.full(x.sizes, 1, x.element)
    return reduce(operator.mul, [x] * int(count), ones)


@cache
def passes_gradient_at_bound() -> bool:
    """Older versions of PyTorch give it all to the clamped tensor. Newer ones give it
    none beside a number, and half beside a tensor."""
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), requires_grad=True, device="cpu")
        return bool(torch.autograd.grad(x.clamp(min=0), x)[0])


@rule(aten.clamp)
def _clamp(b: Context, x: Value, low: Operand | None, high: Operand | None) -> Value:
    passes = passes_gradient_at_bound()
    are_tensors = any(isinstance(y, Value) and y.shape is not None for y in (low, high))
    x = result = b.promote(x)
    for bound, extremum, beyond in ((low, "max", "l"), (high, "min", "g")):
        if bound is None:
            continue
        limit = b.promote(bound)
        if are_tensors and not passes:
            result = b.binary(extremum, result, limit)
        else:
            is_beyond = b.compare(beyond + ("t" if passes else "e"), result, limit)
            result = b.where(is_beyond | limit.differs(limit), limit, result)
    if not are_tensors or low is None or high is None:
        return result
    # Equal bounds have a convention of their own.
    low = b.promote(low)
    pinned = b.where(x < low, low.detach() if passes else low, x)
    return b.where(low.equals(b.promote(high)) & (x <= low), pinned, result)


@rule(aten.lerp)
def _lerp(b: Context, start: Value, end: Value, weight: Operand) -> Value:
    """From the nearer end, which is then met exactly."""
    weight, span = b.promote(weight), end - start
    return b.where(
        absolute(weight) < 0.5, start + weight * span, end - (1 - weight) * span
    )


@rule(aten.gelu)
def _gelu(b: Context, x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
        return 0.5 * x * (1 + inner.op("sgrad.tanh"))
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).op("math.erf"))


@rule(aten.xlogy)
def _xlogy(b: Context, x: Operand, y: Operand) -> Value:
    x, y = b.promote(x), b.promote(y)
    return x * b.where(x.equals(0) & ((y <= 0) | y.equals(math.inf)), 1, y).op(
        "sgrad.log"
    )


@rule(aten.nan_to_num)
def _nan_to_num(b: Context, x: Value, *numbers: float | None) -> Value:
    if not x.is_float:
        return x
    limits = torch.finfo(x.traced.dtype)
    tests = x.differs(x), x.equals(math.inf), x.equals(-math.inf)
    for test, number, default in zip(
        tests, numbers, (0, limits.max, limits.min), strict=True
    ):
        x = b.where(test, default if number is None else number, x)
    return x


def _activation(name: str, *attributes: str) -> Rule:
    def build(b: Context, x: Value, *numbers: Operand) -> Value:
        named: dict[str, Any] = dict(
            zip(attributes, map(literal, numbers), strict=True)
        )
        return x.op(f"sgrad.{name}", **named)

    return build


_SGRAD = (
    "asin asinh atan atanh exp expm1 log log1p rsqrt sigmoid sin sinh sqrt tan tanh"
)
_MATH = "acos acosh cos cosh erf erfc exp2 log10 log2"
RULES.update({getattr(aten, op): _unary(f"sgrad.{op}") for op in _SGRAD.split()})
RULES.update({getattr(aten, op): _unary(f"math.{op}") for op in _MATH.split()})
RULES.update(
    {
        aten.abs: lambda b, x: absolute(x),
        aten.add: lambda b, x, y, alpha: b.promote(x) + _scaled(b, y, alpha),
        aten.addcdiv: lambda b, x, y, z, factor: (
            b.promote(x) + _scaled(b, y, factor) / b.promote(z)
        ),
        aten.addcmul: lambda b, x, y, z, factor: (
            b.promote(x) + _scaled(b, y, factor) * b.promote(z)
        ),
        aten.atan2: _math("math.atan2"),
        aten.bitwise_and: _binary("and"),
        aten.bitwise_not: lambda b, x: ~x,
        aten.bitwise_or: _binary("or"),
        aten.bitwise_xor: _binary("xor"),
        aten.ceil: _rounding("math.ceil"),
        aten.celu: lambda b, x, alpha: x.op(
            "sgrad.elu", alpha=literal(alpha), input_scale=1 / literal(alpha)
        ),
        aten.clamp_max: lambda b, x, high: _clamp(b, x, None, high),
        aten.clamp_min: lambda b, x, low: _clamp(b, x, low, None),
        aten.elu: _activation("elu", "alpha", "scale", "input_scale"),
        aten.eq: _comparison("eq"),
        aten.floor: _rounding("math.floor"),
        aten.floor_divide: lambda b, x, y: _divide(b, x, y, "floor"),
        aten.fmod: _binary("rem"),
        aten.ge: _comparison("ge"),
        aten.glu: lambda b, x, dim: x.op("sgrad.glu", dim=dim),
        aten.gt: _comparison("gt"),
        aten.hardsigmoid: lambda b, x: (
            (x + 3).op("sgrad.hardtanh", min_val=0.0, max_val=6.0) / 6
        ),
        aten.hardswish: lambda b, x: x * RULES[aten.hardsigmoid](b, x),
        aten.hardtanh: _activation("hardtanh", "min_val", "max_val"),
        aten.isinf: lambda b, x: absolute(x.to("f64")).equals(math.inf),
        aten.isnan: lambda b, x: x.differs(x),
        aten.le: _comparison("le"),
        aten.leaky_relu: _activation("leaky_relu", "negative_slope"),
        aten.log_sigmoid_forward: lambda b, x: [x.op("sgrad.log_sigmoid"), None],
        aten.logical_and: lambda b, x, y: x.to("i1") & y.to("i1"),
        aten.logical_not: lambda b, x: ~x.to("i1"),
        aten.logical_or: lambda b, x, y: x.to("i1") | y.to("i1"),
        aten.logical_xor: lambda b, x, y: x.to("i1") ^ y.to("i1"),
        aten.lt: _comparison("lt"),
        aten.masked_fill: lambda b, x, mask, y: b.where(mask, b.promote(y), x),
        aten.maximum: _binary("max"),
        aten.minimum: _binary("min"),
        aten.mish: lambda b, x: x * x.op("sgrad.softplus").op("sgrad.tanh"),
        aten.mul: _binary("mul"),
        aten.ne: _comparison("ne"),
        aten.neg: lambda b, x: -x,
        aten.pow: _math("math.powf"),
        aten._prelu_kernel: lambda b, x, slope: b.where(x > 0, x, x * slope),
        aten.reciprocal: lambda b, x: 1 / b.promote(x),
        aten.relu: lambda b, x: (
            x.op("sgrad.relu") if x.is_float else b.binary("max", x, 0)
        ),
        aten.remainder: lambda b, x, y: b.promote(x) % b.promote(y),
        aten.round.default: _rounding("math.roundeven"),
        aten.rsub: lambda b, x, y, alpha: b.promote(y) - _scaled(b, x, alpha),
        aten.sgn: lambda b, x: RULES[aten.sign](b, x),
        aten.sign: lambda b, x: b.promote(x > 0) - b.promote(x < 0),
        aten.silu: lambda b, x: x * x.op("sgrad.sigmoid"),
        aten.softplus: _activation("softplus", "beta", "threshold"),
        aten.softshrink: _activation("softshrink", "lambd"),
        aten.sub: lambda b, x, y, alpha: b.promote(x) - _scaled(b, y, alpha),
        aten.threshold: lambda b, x, limit, y: b.where(x <= limit, y, x),
        aten._to_copy: lambda b, x, *options: b.promote(x),
        aten.trunc: _rounding("math.trunc"),
        aten.where.self: lambda b, mask, x, y: b.where(
            mask, b.promote(x), b.promote(y)
        ),
    }
)


def _scalar(function: Callable[..., Value]) -> Rule:
    return lambda b, *operands: function(*(b.scalar(x, b.element) for x in operands))


def _scalar_comparison(name: str) -> Rule:
    return lambda b, x, y: b.compare(name, x, y)


_ARITHMETIC = "add and_ floordiv invert mod mul neg or_ sub truediv"
_OPERATORS = [getattr(operator, name) for name in _ARITHMETIC.split()]
RULES.update({op: _scalar(op) for op in _OPERATORS})
RULES.update(
    {
        getattr(operator, op): _scalar_comparison(op)
        for op in ["eq", "ge", "gt", "le", "lt", "ne"]
    }
)
RULES.update(
    {
        aten._assert_async.msg: lambda b, x, message: b.require(
            x.to("i1").reshape([]).op("tensor.extract"), message
        ),
        aten._assert_scalar: lambda b, condition, message: b.require(
            b.scalar(condition, "i1"), message
        ),
        aten._assert_tensor_metadata: lambda b, *arguments: None,
        aten.sym_constrain_range_for_size: lambda b, *arguments: None,
        aten._local_scalar_dense: lambda b, x: (
            x.detach().reshape([]).op("tensor.extract").to(b.element)
        ),
        math.ceil: lambda b, x: x.op("math.ceil").to("index"),
        math.floor: lambda b, x: x.op("math.floor").to("index"),
        math.trunc: lambda b, x: x.to("index"),
        operator.pow: lambda b, x, y: (
            b.scalar(x, "f64").op("math.powf", b.scalar(y, "f64")).to(b.element)
        ),
        torch.sym_float: lambda b, x: x.to("f64"),
        torch.sym_int: lambda b, x: x.to("index"),
        torch.sym_ite: lambda b, condition, x, y: b.where(condition, x, y),
        torch.sym_max: lambda b, x, y: b.binary("max", x, y),
        torch.sym_min: lambda b, x, y: b.binary("min", x, y),
        torch.sym_not: lambda b, x: ~x,
        symbolic_sqrt: lambda b, x: x.to("f64").op("math.sqrt"),
        torch.sym_sum: lambda b, terms: b.index(sum(terms)),
    }
)
