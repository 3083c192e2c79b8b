"""Clouds, models and a dense reference for the tests of sparsegrad.spconv."""

from pathlib import Path
from unittest import mock

import sparsegrad.spconv as spconv
import torch
import torch.nn.functional as F

ROOT = Path(__file__).parents[2]
MODELS = {
    "backbone": ("bench/programs/second.py", "Backbone", 2, [25, 9, 12]),
    "unet": ("examples/unet/residual_unet.py", "UNet", (3, 4, 6), [8, 9, 12]),
}


def make_cloud(shape, channels=4, density=0.2, batch=2, dtype=torch.float64):
    """Its sites are shuffled, and its features require a gradient."""
    sites = (torch.rand(batch, *shape) < density).nonzero().int()
    features = torch.randn(len(sites), channels, dtype=dtype, requires_grad=True)
    return spconv.SparseConvTensor(
        features, sites[torch.randperm(len(sites))], shape, batch
    )


def make_model(name, library="sparsegrad.spconv"):
    """The model in f64, and its grid."""
    path, model, widths, shape = MODELS[name]
    names = {}
    exec((ROOT / path).read_text().replace("sparsegrad.spconv", library), names)
    torch.manual_seed(0)
    return names[model](4, widths).double(), shape


def get_arguments(x):
    return x.features, x.indices, x.spatial_shape, x.batch_size


def to_dense(x, features=None):
    features = x.features if features is None else features
    dense = features.new_zeros(x.batch_size, *x.spatial_shape, features.shape[1])
    return dense.index_put(x.indices.long().unbind(1), features).movedim(-1, 1)


def to_mask(x):
    return to_dense(x, x.features.new_ones(len(x.indices), 1))


def read(dense, sites):
    return dense.movedim(1, -1)[sites.long().unbind(1)]


def convolve_densely(layer, x):
    """What a convolution must give, by PyTorch's dense ones."""
    ndim, weight, groups = layer.ndim, layer.weight.movedim(-1, 1), layer.groups
    size, sites = layer.kernel_size, None
    window = {k: getattr(layer, k) for k in ("stride", "padding", "dilation")}
    if layer.subm:
        centre = [k // 2 * d for k, d in zip(size, layer.dilation, strict=True)]
        window, sites = {"padding": centre, "dilation": layer.dilation}, x.indices
    if max(size) == max(window.get("stride", [1])) == 1:
        sites = x.indices
        if groups == 1:
            weight = layer.weight.view(layer.in_channels, -1).T.reshape(weight.shape)
    if layer.inverse:
        sites, shape, window = x.indice_dict[layer.indice_key]
        spare = [stride - 1 for stride in window["stride"]]
        options = {**window, "output_padding": spare}
    else:
        options = window

    name = "conv_transpose" if layer.transposed or layer.inverse else "conv"
    convolve = getattr(F, f"{name}{ndim}d")
    if name != "conv":
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    dense = convolve(to_dense(x), weight, layer.bias, groups=groups, **options)
    if sites is None:
        ones = weight.new_ones(1, 1, *size)
        sites = convolve(to_mask(x), ones, **options)[:, 0].nonzero().int()
    keys = dict(x.indice_dict)
    if not layer.inverse:
        shape = dense.shape[2:]
        keys[layer.indice_key] = x.indices, x.spatial_shape, window
    return spconv.SparseConvTensor(
        read(dense, sites), sites, shape, x.batch_size, indice_dict=keys
    )


def densely():
    """A context in which every convolution is its reference."""
    return mock.patch.object(spconv.conv.SparseConvolution, "forward", convolve_densely)


def differentiate(y, model, *inputs):
    """`y`, and its gradients for a fixed cotangent."""
    cotangent = torch.arange(y.numel()).view(y.shape).to(y.dtype).sin()
    leaves = [*inputs, *model.parameters()]
    return y.detach(), *torch.autograd.grad(y, leaves, cotangent)
