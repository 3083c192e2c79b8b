"""What public models do with spconv, run on it and on sparsegrad.spconv."""

from collections import OrderedDict

import numpy as np
import pytest
import sparsegrad.spconv as ours
import torch
from spconv_support import get_arguments, make_cloud

nn = torch.nn


def block(sp, convolution):
    norm = nn.BatchNorm1d(convolution.out_channels)
    return sp.SparseSequential(OrderedDict(conv=convolution, norm=norm, act=nn.ReLU()))


def decode_with_skips(sp, x):
    """A detector's U-Net, whose halvings drop edge sites."""
    fine = block(sp, sp.SubMConv3d(4, 8, 3, padding=1, indice_key="subm"))(x)
    coarse = block(sp, sp.SparseConv3d(8, 16, 3, 2, (0, 1, 1), indice_key="down"))(fine)
    up = block(sp, sp.SparseInverseConv3d(16, 8, 3, indice_key="down", bias=False))
    y = up(coarse)
    y = y.replace_feature(torch.cat([y.features, fine.features], 1))
    reduced = y.features.view(len(y.features), 8, -1).sum(2)
    return sp.SubMConv3d(16, 8, 3, indice_key="subm")(y) + reduced


def segment_a_room(sp, x):
    """A wide stem, and pointwise layers with padding."""
    return sp.SparseSequential(
        block(sp, sp.SubMConv3d(4, 32, 5, padding=1, indice_key="stem")),
        block(sp, sp.SparseConv3d(32, 64, 2, 2, indice_key="down")),
        sp.SparseSequential(nn.Identity(), sp.Identity()),
        block(sp, sp.SubMConv3d(64, 96, 3, padding=1, indice_key="subm")),
        block(sp, sp.SparseInverseConv3d(96, 48, 2, "down")),
        sp.SubMConv3d(48, 5, 1, padding=1),
    )(x)


def use_flat_kernels(sp, x):
    """Asymmetric blocks, and a halving that keeps the height."""
    x = sp.SparseConvTensor(x.features, x.indices, np.array(x.spatial_shape), 2)
    left = sp.SubMConv3d(4, 6, (1, 3, 3), padding=(0, 1, 1))(x)
    right = sp.SubMConv3d(4, 6, (3, 1, 1), padding=(1, 0, 0))(x)
    y = left.replace_feature(left.features * right.features.sigmoid())
    y = sp.SparseConv3d(6, 6, 3, (2, 2, 1), 1, indice_key="pool")(y)
    return sp.SparseInverseConv3d(6, 2, 3, "pool")(y)


def merge_scales_into_a_map(sp, x):
    """It edits indices in place, assigns them, and goes on in two dimensions."""
    fine = sp.SubMConv3d(4, 4, 3, indice_key="subm")(x)
    coarse = sp.SparseConv3d(4, 4, 2, 2)(fine)
    coarse.indices[:, 1:] *= 2
    fine = fine.replace_feature(torch.cat([fine.features, coarse.features]))
    fine.indices = torch.cat([fine.indices, coarse.indices])
    sites, rows = fine.indices[:, [0, 2, 3]].unique(dim=0, return_inverse=True)
    sums = torch.zeros(len(sites), 4).index_add(0, rows, fine.features)
    flat = sp.SparseConvTensor(sums, sites, fine.spatial_shape[1:], 2)
    return sp.SparseSequential(
        block(sp, sp.SparseConv2d(4, 8, 3, 1, 1, indice_key="map")),
        sp.SparseMaxPool2d(3, 2, 1),
        sp.SparseConvTranspose2d(8, 3, 4, 2, 1),
    )(flat)


def subclass_a_layer(sp, x):
    class Pointwise(sp.SparseConv3d):
        def forward(self, x):
            matrix = self.weight.view(self.out_channels, self.in_channels)
            y = sp.SparseConvTensor(x.features @ matrix.T, *get_arguments(x)[1:])
            y.indice_dict, y.grid = x.indice_dict, x.grid
            return y

    model = sp.SparseSequential(
        sp.SparseConv3d(4, 6, 2, 2, indice_key="down", algo=sp.ConvAlgo.Native),
        Pointwise(6, 7, kernel_size=1),
        sp.SparseInverseConv3d(7, 2, 2, "down"),
    )
    assert all(map(sp.modules.is_spconv_module, model))
    assert isinstance(model[-1], sp.conv.SparseConvolution)
    return model(x)


def pool_by_the_pairs(sp, x):
    y = sp.SparseConv3d(4, 4, 3, 2, 1, indice_key="down")(x)
    data = y.indice_dict["down"]
    inputs, outputs = data.indice_pairs.long()
    assert (inputs >= 0).sum(1).tolist() == data.indice_pair_num.tolist()
    taps = torch.arange(27)[:, None].expand_as(inputs)[inputs >= 0]
    terms = x.features[inputs[inputs >= 0]] * taps[:, None]
    return y.replace_feature(y.features.index_add(0, outputs[outputs >= 0], terms))


@pytest.mark.full
@pytest.mark.parametrize(
    "model",
    [
        decode_with_skips,
        segment_a_room,
        use_flat_kernels,
        merge_scales_into_a_map,
        subclass_a_layer,
        pool_by_the_pairs,
    ],
)
def test_it_agrees_with_spconv(model):
    import spconv.pytorch as theirs

    def run(library):
        torch.manual_seed(0)
        cloud = make_cloud([11, 12, 14], density=0.1, dtype=torch.float32)
        return model(library, library.SparseConvTensor(*get_arguments(cloud))).dense()

    threads = torch.get_num_threads()
    # spconv's threads race.
    torch.set_num_threads(1)
    try:
        torch.testing.assert_close(run(ours), run(theirs), atol=1e-4, rtol=1e-4)
    finally:
        torch.set_num_threads(threads)
