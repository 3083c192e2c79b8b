"""Losses, pooling and dense convolutions, as PyTorch documents them."""

import numpy as np

from .registry import per_dimension, reference

REDUCE = {"none": np.asarray, "mean": np.mean, "sum": np.sum}
POINTWISE_LOSSES = {
    "l1_loss": lambda x, t: abs(x - t),
    "mse_loss": lambda x, t: (x - t) ** 2,
    "smooth_l1_loss": lambda x, t, beta=1: np.where(
        abs(x - t) < beta, (x - t) ** 2 / (2 * beta), abs(x - t) - beta / 2
    ),
    "soft_margin_loss": lambda x, t: np.log(1 + np.exp(-t * x)),
    "binary_cross_entropy": lambda x, t, weight=1: (
        -weight * (t * np.log(x).clip(-100) + (1 - t) * np.log(1 - x).clip(-100))
    ),
}


@reference(*POINTWISE_LOSSES)
def _(*operands, op, reduction="mean", **attrs):
    return REDUCE[reduction](POINTWISE_LOSSES[op](*operands, **attrs))


@reference("nll_loss", "nll_loss2d")
def _(x, target, weight=None, reduction="mean", ignore_index=-100):
    losses, weights = np.zeros(target.shape), np.zeros(target.shape)
    for place, t in np.ndenumerate(target):
        if t != ignore_index:
            weights[place] = 1 if weight is None else weight[t]
            losses[place] = -weights[place] * x[(*place[:1], t, *place[1:])]
    if reduction == "mean":
        return losses.sum() / weights.sum()
    return REDUCE[reduction](losses)


@reference("multi_margin_loss")
def _(x, target, weight=None, p=1, margin=1, reduction="mean"):
    losses = [
        np.sum((margin - row[t] + np.delete(row, t)).clip(0) ** p) / len(row)
        for row, t in zip(x, target, strict=True)
    ]
    return REDUCE[reduction](losses if weight is None else losses * weight[target])


@reference("multilabel_margin_loss")
def _(x, target, reduction="mean"):
    losses = []
    for row, labels in zip(x, target, strict=True):
        labels = labels[np.cumsum(labels < 0) == 0]
        margins = 1 - row[labels, None] + np.delete(row, labels)
        losses.append(margins.clip(0).sum() / len(row))
    return REDUCE[reduction](losses)


class Window:
    """Tap t at output position o reads input position o*stride - padding + t*dilation."""

    def __init__(self, rank, size, stride=1, padding=0, dilation=1):
        self.size, self.stride, self.padding, self.dilation = (
            per_dimension(value, rank) for value in (size, stride, padding, dilation)
        )
        self.span = self.dilation * (self.size - 1) + 1

    def count(self, image, ceil_mode=False):
        """How many windows fit along each dimension."""
        steps = (image + 2 * self.padding - self.span) / self.stride
        return tuple((np.ceil if ceil_mode else np.floor)(steps).astype(int) + 1)

    def reads(self, image, output):
        """(output position, tap, input position) for each tap that is in the image."""
        for o in np.ndindex(*output):
            for t in np.ndindex(*self.size):
                i = o * self.stride - self.padding + t * self.dilation
                if (i >= 0).all() and (i < image).all():
                    yield o, t, tuple(i)


def lay_pools(x, op, kernel_size, stride=None, ceil_mode=False, **attrs):
    rank = int(op[-2])
    window = Window(rank, kernel_size, stride or kernel_size, **attrs)
    image = x.shape[-rank:]
    output = np.array(window.count(image, ceil_mode))
    # A window may not start in the padding at the far end.
    output -= (output - 1) * window.stride >= image + window.padding
    return window, image, tuple(output), np.zeros((*x.shape[:-rank], *output))


@reference("avg_pool2d", "avg_pool3d")
def _(x, op, count_include_pad=True, **attrs):
    window, image, output, y = lay_pools(x, op, **attrs)
    for o, _, i in window.reads(image, output):
        y[(..., *o)] += x[(..., *i)]
    margin = window.padding * count_include_pad
    for o in np.ndindex(*output):
        start = o * window.stride - window.padding
        end = np.minimum(start + window.size, image + margin)
        y[(..., *o)] /= np.prod(end - np.maximum(start, -margin))
    return y


@reference("max_pool2d", "max_pool3d")
def _(x, op, **attrs):
    window, image, output, y = lay_pools(x, op, **attrs)
    y, places = y - np.inf, y.astype(np.int64)
    for o, _, i in window.reads(image, output):
        better = x[(..., *i)] > y[(..., *o)]
        y[(..., *o)][better] = x[(..., *i)][better]
        places[(..., *o)][better] = np.ravel_multi_index(i, image)
    return y, places


@reference("max_unpool2d", "max_unpool3d")
def _(x, places, output_size, stride=None, padding=None):
    leading = x.ndim - len(output_size)
    y = np.zeros((*x.shape[:leading], *output_size))
    for i, place in np.ndenumerate(places):
        y[i[:leading]].flat[place] = x[i]
    return y


def add_bias(y, bias, rank):
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


@reference("conv2d", "conv3d", "conv_dilated2d", "conv_dilated3d", "conv_depthwise2d")
def _(x, weight, bias=None, *, op, kernel_size=None, **attrs):
    rank = weight.ndim - 2
    if "depthwise" in op:
        channels = x.shape[-3]
        sources = np.eye(channels).repeat(len(weight) // channels, 0)
        weight = weight * sources[..., None, None]
    window, image = Window(rank, weight.shape[2:], **attrs), x.shape[-rank:]
    output = window.count(image)
    y = np.zeros((*x.shape[: -rank - 1], len(weight), *output))
    for o, t, i in window.reads(image, output):
        y[(..., *o)] += x[(..., *i)] @ weight[(..., *t)].T
    return add_bias(y, bias, rank)


@reference("conv_transpose2d", "conv_transpose3d")
def _(x, weight, bias=None, *, kernel_size=None, output_padding=0, **attrs):
    rank = weight.ndim - 2
    window, small = Window(rank, weight.shape[2:], **attrs), np.array(x.shape[-rank:])
    large = (small - 1) * window.stride - 2 * window.padding + window.span
    large += output_padding
    y = np.zeros((*x.shape[: -rank - 1], weight.shape[1], *large))
    for o, t, i in window.reads(large, small):
        y[(..., *i)] += x[(..., *o)] @ weight[(..., *t)]
    return add_bias(y, bias, rank)


@reference("im2col")
def _(x, kernel_size, **attrs):
    window, image = Window(2, kernel_size, **attrs), x.shape[-2:]
    output = window.count(image)
    y = np.zeros((*x.shape[:-2], *window.size, *output))
    for o, t, i in window.reads(image, output):
        y[(..., *t, *o)] = x[(..., *i)]
    return y.reshape(*x.shape[:-3], -1, np.prod(output))


@reference("col2im")
def _(x, output_size, kernel_size, **attrs):
    window = Window(2, kernel_size, **attrs)
    output = window.count(output_size)
    x = x.reshape(*x.shape[:-2], -1, *window.size, *output)
    y = np.zeros((*x.shape[:-4], *output_size))
    for o, t, i in window.reads(output_size, output):
        y[(..., *i)] += x[(..., *t, *o)]
    return y
