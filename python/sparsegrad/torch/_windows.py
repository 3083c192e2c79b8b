"""Rules for convolutions and pooling."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from .._bridge.private import is_known
from .._values import Size, Unsupported, Value, product, replace
from ._indexing import take_along
from ._reductions import FIRST_WINS, apply_linear
from ._rows import Rows
from ._table import RULES, Context, aten, literal, rule

# Each group is a convolution of its own, so many small ones are left to PyTorch.
_MAX_GROUPS = 8


def _get_lists(**lists: Sequence[Size]) -> dict[str, Any]:
    """An empty list stands for the default."""
    return {
        name: [int(literal(number)) for number in numbers]
        for name, numbers in lists.items()
        if numbers
    }


def _multiply_rows(
    b: Context, rows: Rows, x: Value, weight: Value, bias: Value | None
) -> Value:
    matrix = b.round(rows.flatten(x))
    weights = b.round(weight.reshape(weight.sizes[:2]).permute([1, 0]))
    if bias is None:
        return rows.restore(b.round(matrix.op("sgrad.matmul", weights)))
    return rows.restore(b.round(apply_linear(b.round(bias), matrix, weights)))


def _convolve(
    x: Value,
    weight: Value,
    bias: Value | None,
    groups: int,
    options: dict[str, Any],
) -> Value:
    is_transposed = "output_padding" in options
    biases = [] if bias is None else [bias]
    if groups == 1:
        name = "conv_transpose" if is_transposed else "conv_dilated"
        return x.op(f"sgrad.{name}{x.rank - 2}d", weight, *biases, **options)
    if x.rank == 4 and weight.size(1) == 1 and not is_transposed:
        return x.op("sgrad.conv_depthwise2d", weight, *biases, **options)
    if groups > _MAX_GROUPS:
        raise Unsupported(f"it has over {_MAX_GROUPS} groups")

    def pick(tensor: Value, dim: int, group: int) -> Value:
        size = tensor.size(dim) // groups
        return tensor.slice(dim, size * group, size * (group + 1))

    parts = [
        _convolve(
            pick(x, 1, k),
            pick(weight, 0, k),
            None if bias is None else pick(bias, 0, k),
            1,
            options,
        )
        for k in range(groups)
    ]
    return x.b.concat(parts, 1)


@rule(aten.convolution)
def _convolution(
    b: Context,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[Size],
    padding: list[Size],
    dilation: list[Size],
    is_transposed: bool,
    output_padding: list[Size],
    groups: Size,
) -> Value:
    if not x.is_float:
        raise Unsupported("its elements are integers")
    options = _get_lists(
        stride=stride,
        padding=padding,
        dilation=dilation,
        output_padding=output_padding if is_transposed else [],
    )
    groups = int(literal(groups))
    ones = [groups, *weight.sizes[2:], *options["stride"]]
    if not is_transposed and not any(options["padding"]) and all(n == 1 for n in ones):
        # Among wider windows, an image is better left as it lies.
        rows = Rows.find(x, 1) or (Rows.along(x, 1) if x.rank == 3 else None)
        if rows:
            return _multiply_rows(b, rows, x, weight, bias)
    x, weight, bias = b.round(x), b.round(weight), b.round(bias)
    if x.rank > 3:
        return b.round(_convolve(x, weight, bias, groups, options))
    options = {k: [int(not k.endswith("padding")), *v] for k, v in options.items()}
    image = _convolve(x.unsqueeze(2), weight.unsqueeze(2), bias, groups, options)
    return b.round(image.squeeze(2))


# ---------------------------------------------------------------------------------
# Pooling
# ---------------------------------------------------------------------------------


def _max_pool(
    rank: int,
    b: Context,
    x: Value,
    size: list[Size],
    stride: list[Size],
    padding: list[Size],
    dilation: list[Size],
    ceil_mode: bool,
) -> list[Value]:
    lists = _get_lists(
        kernel_size=size, stride=stride, padding=padding, dilation=dilation
    )
    return b.ops(f"sgrad.max_pool{rank}d", x, ceil_mode=ceil_mode, **lists)


def _average_pool(
    rank: int,
    b: Context,
    x: Value,
    size: list[Size],
    stride: list[Size],
    padding: list[Size],
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Value:
    lists = _get_lists(kernel_size=size, stride=stride, padding=padding)
    means = x.op(
        f"sgrad.avg_pool{rank}d",
        ceil_mode=ceil_mode,
        count_include_pad=counts_padding or divisor is not None,
        **lists,
    )
    if divisor is None:
        return means
    # In ceil_mode, the last window may end beyond the padding.
    for dim in range(-rank, 0):
        window, step, margin = (
            (numbers * rank)[dim] for numbers in (size, stride or size, padding)
        )
        room = x.size(dim) + 2 * margin - b.iota(means.size(dim)) * step
        lengths = b.binary("min", room, window).to(means.element)
        means = means * lengths.reshape([means.size(dim), *[1] * (-dim - 1)])
    return means / divisor


def _split_windows(
    b: Context, x: Value, dim: int, count: Size, is_even: bool
) -> tuple[Value, Value | None]:
    """Makes [count, longest window] of `dim`. Shorter windows repeat their last
    element, and a mask says which elements are no such repeats."""
    size = x.size(dim)
    if is_even:
        return x.reshape(replace(x.sizes, dim, count, size // count)), None
    longest = (size + count - 1) // count + 1
    bounds = (b.iota(count) * size).unsqueeze(1)
    places = bounds // count + b.iota(longest)
    lasts = (bounds + (size - 1)) // count
    windows = x.gather(dim, b.binary("min", places, lasts).flatten())
    mask = (places <= lasts).reshape([count, longest, *[1] * (x.rank - dim - 1)])
    return windows.reshape(replace(x.sizes, dim, count, longest)), mask


def _list_adaptive(x: Value, counts: list[Size]) -> list[tuple[int, Size, bool]]:
    """From the last dimension: its number of windows, and whether all are as long."""
    pooled = []
    for dim, count in enumerate(counts, x.rank - len(counts)):
        known = count if isinstance(count, int) else count.traced
        if not is_known(known > 0):
            raise Unsupported("its result may be empty")
        pooled.append((dim, count, is_known(x.traced.shape[dim] % known == 0)))
    return pooled[::-1]


@rule(aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d)
def _adaptive_average_pool(b: Context, x: Value, counts: list[Size]) -> Value:
    for dim, count, is_even in _list_adaptive(x, counts):
        windows, mask = _split_windows(b, x, dim, count, is_even)
        if mask is None:
            x = windows.reduce("mean", dim + 1)
        else:
            lengths = mask.to(x.element).reduce("sum", 1)
            x = b.where(mask, windows, 0).reduce("sum", dim + 1) / lengths
    return x


@rule(aten.adaptive_max_pool2d, aten.adaptive_max_pool3d)
def _adaptive_max_pool(b: Context, x: Value, counts: list[Size]) -> list[Value]:
    """The first maximum of the first row that has one is the first of all. Of several
    NaNs, PyTorch names the last."""
    extents = x.sizes[-len(counts) :]
    places = b.iota(product(extents)).reshape(extents).expand(x.sizes)
    for dim, count, is_even in _list_adaptive(x, counts):
        if count == 1:
            windows, candidates, along = x, places, dim
        else:
            windows, candidates = (
                _split_windows(b, y, dim, count, is_even)[0] for y in (x, places)
            )
            along = dim + 1
        winners = windows.op("sgrad.argmax", dim=along, keep_dims=True)
        x = windows.reduce("max", along, count == 1, **FIRST_WINS)
        firsts = take_along(b, candidates, along, winners).reshape(x.sizes)
        nans = b.where(windows.differs(windows), candidates, -1)
        places = b.where(x.differs(x), nans.reduce("max", along, count == 1), firsts)
    return [x, places]


RULES.update(
    {
        aten.avg_pool2d: partial(_average_pool, 2),
        aten.avg_pool3d: partial(_average_pool, 3),
        aten.max_pool2d_with_indices: partial(_max_pool, 2),
        aten.max_pool3d_with_indices: partial(_max_pool, 3),
    }
)
