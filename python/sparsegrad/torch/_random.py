"""Rules for random draws. Each op folds its own number into the call's one seed."""

from collections.abc import Sequence
from typing import Any

from .._values import Operand, Size, Unsupported, Value
from ._table import RULES, Context, aten, literal, rule


def _draw(
    b: Context, kind: str, sizes: Sequence[Size], element: str | None = None
) -> Value:
    op = f"sgrad.random_{kind}"
    draws = b.sized(op, [b.next_seed()], sizes, element or b.stored_element)
    return draws.to(element or b.element)


def _draw_integers(b: Context, low: Size, high: Size, sizes: Sequence[Size]) -> Value:
    is_static = isinstance(high, int) and isinstance(low, int)
    # So `sparsegrad.attention` draws its seed, which then need not be read back.
    if is_static and high - low == 2**64 - 1 and not sizes:
        return b.next_seed().expand([])
    # An f64 draw has 53 bits, which leaves such a range even to 2^-13.
    limit = 2**40
    if is_static and high - low > limit:
        raise Unsupported("its range is over 2^40")
    span = b.index(high - low)
    b.require(
        (span > 0) & (span <= limit), "the range of random integers must hold 1 to 2^40"
    )
    offsets = (_draw(b, "uniform", sizes, "f64") * span).to("i64")
    return b.promote(offsets + low)


def _draw_flags(b: Context, sizes: Sequence[Size], chance: Operand) -> Value:
    draws = _draw(b, "uniform", sizes, "f64" if b.element == "f64" else "f32")
    return b.promote(draws < b.tensor(chance, draws.element))


@rule(aten.native_dropout)
def _dropout(b: Context, x: Value, chance: Operand, training: bool | None) -> list[Any]:
    if training is False:
        return [x, None]
    return [x.op("sgrad.dropout", b.next_seed(), p=literal(chance)), None]


RULES.update(
    {
        aten.bernoulli.default: lambda b, x, *_: _draw_flags(b, x.sizes, x),
        aten.bernoulli.p: lambda b, x, chance, *_: _draw_flags(b, x.sizes, chance),
        aten.normal_functional: lambda b, x, mean, deviation, *_: (
            _draw(b, "normal", x.sizes) * deviation + mean
        ),
        aten.rand.default: lambda b, sizes, *_: _draw(b, "uniform", sizes),
        aten.rand_like.default: lambda b, x, *_: _draw(b, "uniform", x.sizes),
        aten.randint.default: lambda b, high, sizes, *_: _draw_integers(
            b, 0, high, sizes
        ),
        aten.randint.low: lambda b, low, high, sizes, *_: _draw_integers(
            b, low, high, sizes
        ),
        aten.randint_like.default: lambda b, x, high, *_: _draw_integers(
            b, 0, high, x.sizes
        ),
        aten.randint_like.low_dtype: lambda b, x, low, high, *_: _draw_integers(
            b, low, high, x.sizes
        ),
        aten.randn.default: lambda b, sizes, *_: _draw(b, "normal", sizes),
        aten.randn_like.default: lambda b, x, *_: _draw(b, "normal", x.sizes),
        aten.randperm.default: lambda b, count, *_: b.promote(
            _draw(b, "uniform", [count], "f64").op("sgrad.argsort")
        ),
        aten.uniform.default: lambda b, x, low, high, *_: (
            _draw(b, "uniform", x.sizes) * (high - low) + low
        ),
    }
)
