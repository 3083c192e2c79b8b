"""Recognises a softmax over each node's edges, as PyG spells it:

    shifted = x - scatter_max(x.detach(), index)[index]
    result = exp(shifted) / (scatter_sum(exp(shifted), index) + 1e-16)[index]

As one op, it has a gradient of two passes over the edges instead of five.
"""

from .._values import Value

# The sum is at least 1, and adding less than this to it changes nothing in f64.
_NEGLIGIBLE = 2.0**-53
# As in PyTorch, a softmax over nothing but -inf is NaN.
UNSAFE = {"sgrad.safe": False}


def _get_number(x: Value) -> float | None:
    if origin := x.match("sgrad.broadcast"):
        x = origin.operands[0]
    origin = x.match("arith.constant")
    return origin and origin.attributes["value"]


def _match_scatter(x: Value, name: str, indices: Value, dim: int) -> Value | None:
    """The slices, if `x` reduces them by `indices` alone."""
    origin = x.match(name)
    if (
        not origin
        or origin.operands[1] is not indices
        or origin.attributes["dim"] != dim
    ):
        return None
    options = origin.attributes
    if name == "sgrad.scatter_add":
        ignores_base = _get_number(origin.operands[0]) == 0
    else:
        ignores_base = options["kind"] == "max" and not options["include_self"]
    return origin.operands[2] if ignores_base else None


def match_softmax(powers: Value, divisor: Value) -> Value | None:
    exp, spread = powers.match("sgrad.exp"), divisor.match("sgrad.gather")
    if not exp or not spread or not (shift := exp.operands[0].match("sgrad.sub")):
        return None
    sums, indices = spread.operands
    dim = spread.attributes["dim"] % sums.rank
    if guard := sums.match("sgrad.add"):
        margin = _get_number(guard.operands[1])
        if margin is None or not 0 <= margin < _NEGLIGIBLE:
            return None
        sums = guard.operands[0]
    x, largest = shift.operands[0], shift.operands[1].match("sgrad.gather")
    if (
        not largest
        or largest.operands[1] is not indices
        or largest.attributes["dim"] % x.rank != dim
    ):
        return None
    compared = _match_scatter(largest.operands[0], "sgrad.scatter_reduce", indices, dim)
    if compared is not None and (stop := compared.match("sgrad.stop_gradient")):
        compared = stop.operands[0]
    if (
        compared is not x
        or _match_scatter(sums, "sgrad.scatter_add", indices, dim) is not powers
    ):
        return None
    count = x.b.index(sums.size(dim))
    return x.op("sgrad.segment_softmax", indices, count, dim=dim, **UNSAFE)
