"""Sparse convolution and pooling, on tensors [N, D, H, W, C]."""

from dataclasses import dataclass

import numpy as np

from .networks import Window
from .registry import at, declared_shape, reference


@dataclass
class Rulebook:
    inputs: np.ndarray
    outputs: np.ndarray
    window: Window
    # (tap, input site, output site), where a site is (n, d, h, w).
    pairs: list


def make_rulebook(x, window, ceil_mode=False, subm=False):
    image = x.mask.shape[1:]
    output = window.count(image, ceil_mode)
    pairs = [
        (t, (n, *i), (n, *o))
        for o, t, i in window.reads(image, output)
        for n, mask in enumerate(x.mask)
        if mask[i] and (not subm or mask[o])
    ]
    sites = np.zeros((len(x.mask), *output), bool)
    for _, _, o in pairs:
        sites[o] = True
    return Rulebook(x.mask, sites, window, pairs)


def convolve(x, kernel, rulebook, bias=0, groups=1, reversed=False):
    sites = rulebook.inputs if reversed else rulebook.outputs
    y = np.zeros((*sites.shape, kernel.shape[-1]))
    for t, *ends in rulebook.pairs:
        i, o = ends[:: -1 if reversed else 1]
        parts = zip(
            np.split(x.data[i], groups), np.split(kernel[t], groups, 1), strict=True
        )
        y[o] += np.concatenate([features @ weights for features, weights in parts])
    return at(sites, y + bias)


reference("rulebook_conv")(convolve)


@reference("sparse_conv3d")
def _(
    x, kernel, bias=0, stride=1, padding=0, dilation=1, groups=1, subm=False, **attrs
):
    size = np.array(kernel.shape[:3])
    window = Window(
        3, size, stride, size // 2 * dilation if subm else padding, dilation
    )
    rulebook = make_rulebook(x, window, subm=subm, **attrs)
    return convolve(x, kernel, rulebook, bias, groups), rulebook


@reference("sparse_conv_transpose3d")
def _(x, kernel, rulebook, bias=0):
    return convolve(x, kernel, rulebook, bias, reversed=True)


@reference("sparse_conv_generative3d")
def _(x, kernel, bias=0, output_padding=0, groups=1, **attrs):
    window = Window(3, np.array(kernel.shape[:3]), **attrs)
    image = np.array(x.mask.shape[1:])
    output = (image - 1) * window.stride - 2 * window.padding + window.span
    output += output_padding
    pairs = [
        (t, (n, *i), (n, *o))
        for i, t, o in window.reads(output, image)
        for n, mask in enumerate(x.mask)
        if mask[i]
    ]
    sites = np.zeros((len(x.mask), *output), bool)
    for _, _, o in pairs:
        sites[o] = True
    rulebook = Rulebook(x.mask, sites, window, pairs)
    return convolve(x, kernel, rulebook, bias, groups), rulebook


@reference("sparse_max_pool3d", "sparse_pool3d")
def _(x, op, kernel_size, stride=None, ceil_mode=False, kind="mean", **attrs):
    window = Window(3, kernel_size, stride or kernel_size, **attrs)
    rulebook = make_rulebook(x, window, ceil_mode)
    combine = getattr(np, "max" if "max" in op else kind)
    y = np.zeros((*rulebook.outputs.shape, x.data.shape[-1]))
    for site in map(tuple, np.argwhere(rulebook.outputs)):
        y[site] = combine([x.data[i] for _, i, o in rulebook.pairs if o == site], 0)
    return at(rulebook.outputs, y), rulebook


def number(mask):
    """Each stored site's row among the values."""
    return mask.cumsum().reshape(mask.shape) - 1


@reference("rulebook_pairs")
def _(rulebook):
    inputs, outputs = number(rulebook.inputs), number(rulebook.outputs)
    pairs = [
        (np.ravel_multi_index(t, rulebook.window.size), inputs[i], outputs[o])
        for t, i, o in rulebook.pairs
    ]
    return np.array(sorted(pairs)).T


@reference("global_pool")
def _(x, kind="mean"):
    y = np.zeros((len(x.data), x.data.shape[-1]))
    for n, mask in enumerate(x.mask):
        if mask.any():
            y[n] = getattr(np, kind)(x.data[n][mask], 0)
    return y


@reference("voxelize")
def _(points, features, samples, origin, voxel_size, *sizes, out, kind="mean"):
    shape = declared_shape(out, sizes)
    cells = np.floor((points - origin) / voxel_size).astype(int)
    inside = ((cells >= 0) & (cells < shape[1:4])).all(1)
    sites = (samples[inside], *cells[inside].T)
    sums, counts = np.zeros(shape), np.zeros(shape[:4])
    np.add.at(sums, sites, features[inside])
    np.add.at(counts, sites, 1)
    rows = np.full(len(points), -1)
    rows[inside] = number(counts > 0)[sites]
    return at(counts > 0, sums / counts[..., None] if kind == "mean" else sums), rows
