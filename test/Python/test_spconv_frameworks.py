"""What detection frameworks ask of spconv: its names, voxels and 4-D layers."""

import itertools
import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import sparsegrad
import sparsegrad.spconv as spconv
import sparsegrad.torch
import torch
from spconv_support import differentiate, get_arguments, make_cloud

close = torch.testing.assert_close
SHAPE = [5, 4, 6, 5]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_frameworks_find_their_version():
    assert spconv.__version__ >= "2.0.0" and float(spconv.__version__[2:]) >= 2.2
    assert spconv.constants.SPCONV_USE_DIRECT_TABLE


def test_the_voxel_generator_takes_any_array():
    points = np.float32([[0.5, 1.5, 2.5], [3.5, 0.5, 0.5], [0.75, 1, 2], [9, 0, 0]])
    points.flags.writeable = False
    generator = spconv.utils.Point2VoxelCPU3d([1, 1, 1], [0, 0, 0, 4, 4, 4], 3, 9, 2)
    generator = pickle.loads(pickle.dumps(generator))
    view = SimpleNamespace(numpy_view=lambda: points)
    for given in (points, torch.tensor(points), view):
        voxels, cells, counts = generator.point_to_voxel(given)
        assert cells.numpy().tolist() == [[2, 1, 0], [0, 0, 3]]
        assert counts.numpy_view().tolist() == [2, 1]
        assert voxels[1].tolist() == [[3.5, 0.5, 0.5], [0, 0, 0]]
    voxels, *_ = generator.point_to_voxel_empty_mean(points)
    assert voxels[1].tolist() == [[3.5, 0.5, 0.5]] * 2
    with pytest.raises(ValueError, match="takes 2 voxel sizes"):
        spconv.utils.Point2VoxelCPU2d([1, 1, 1], [0, 0, 0, 4, 4, 4], 3, 9, 2)


def list_pairs(layer, x, shape):
    """The output sites, and each pair's tap, input row and output row."""
    pairs, padding, stride = [], layer.padding, layer.stride
    if layer.subm:
        padding = np.array(layer.kernel_size) // 2 * layer.dilation
    for k, tap in enumerate(itertools.product(*map(range, layer.kernel_size))):
        shift = np.array(tap) * layer.dilation - padding
        for row, (sample, *site) in enumerate(x.indices.tolist()):
            site = np.array(site)
            at = site * stride + shift if layer.transposed else (site - shift) / stride
            if ((at % 1 == 0) & (at >= 0) & (at < shape)).all():
                pairs.append((k, row, (sample, *map(int, at))))
    sites = sorted({site for *_, site in pairs})
    sites = list(map(tuple, x.indices.tolist())) if layer.subm else sites
    rows = {site: row for row, site in enumerate(sites)}
    pairs = [(k, row, rows[site]) for k, row, site in pairs if site in rows]
    return list(map(list, sites)), *torch.tensor(pairs).T


def convolve_pairs(layer, features, taps, inputs, outputs, count):
    weight = layer.weight.flatten(1, 4).unflatten(0, (layer.groups, -1))[:, :, taps]
    rows = features[inputs].unflatten(1, (layer.groups, -1))
    terms = torch.einsum("gopc,pgc->pgo", weight, rows).flatten(1)
    return layer.bias.expand(count, -1).index_add(0, outputs, terms)


@pytest.mark.parametrize(
    "make",
    [
        lambda: spconv.SubMConv4d(4, 3, 3),
        lambda: spconv.SubMConv4d(4, 6, (3, 1, 1, 1), dilation=2, groups=2),
        lambda: spconv.SubMConv4d(4, 6, 1, groups=2),
        lambda: spconv.SparseConv4d(4, 6, (3, 2, 3, 1), 2, (1, 0, 1, 0), groups=2),
        lambda: spconv.SparseConv4d(4, 3, (2, 1, 1, 1), (3, 1, 1, 1), 0, 2),
        lambda: spconv.SparseConvTranspose4d(4, 2, (3, 2, 1, 2), 2, (1, 0, 0, 0)),
    ],
)
def test_a_4d_convolution_matches_its_definition(make):
    layer, x = make().double(), make_cloud(SHAPE, density=0.08)
    y = layer(x)
    sites, *pairs = list_pairs(layer, x, y.spatial_shape)
    assert y.indices.tolist() == sites and y.indices.dtype == torch.int32
    expected = convolve_pairs(layer, x.features, *pairs, len(sites))
    close(*(differentiate(z, layer, x.features) for z in (y.features, expected)))


def test_a_4d_pool_and_its_inverse_match_their_definitions():
    pool = spconv.SparseMaxPool4d((3, 2, 2, 1), 2, (1, 0, 0, 0), indice_key="k")
    up = spconv.SparseInverseConv4d(4, 6, (3, 2, 2, 1), "k", groups=2).double()
    x = make_cloud(SHAPE, density=0.1)
    y = pool(x)
    sites, taps, inputs, outputs = list_pairs(pool, x, y.spatial_shape)
    assert y.indices.tolist() == sites and y.spatial_shape == [3, 2, 3, 3]
    pooled = x.features.new_full((len(sites), 4), -math.inf).scatter_reduce(
        0, outputs[:, None].expand(-1, 4), x.features[inputs], "amax"
    )
    expected = convolve_pairs(up, pooled, taps, outputs, inputs, len(x.indices))
    z = up(y)
    assert z.indices.equal(x.indices)
    close(*(differentiate(rows, up, x.features) for rows in (z.features, expected)))
    with pytest.raises(ValueError, match="other sites"):
        y.indices[0, 1:] = y.indices[1, 1:]
        up(y)


class Sequence(torch.nn.Module):
    def __init__(self, library=spconv):
        super().__init__()
        self.layers = library.SparseSequential(
            library.SubMConv4d(4, 5, 3),
            library.SparseConv4d(5, 6, 3, 2, 1, indice_key="k"),
            library.SparseInverseConv4d(6, 2, 3, "k"),
        )
        self.wrap = library.SparseConvTensor

    def forward(self, *arguments):
        return self.layers(self.wrap(*arguments)).features


def test_4d_layers_compile():
    model = Sequence().double()
    compiled = sparsegrad.torch.compile(model, fullgraph=True)
    x = make_cloud(SHAPE, density=0.1)
    results = (m(*get_arguments(x)) for m in (compiled, model))
    close(*(differentiate(y, model, x.features) for y in results))
    x.indices[3, 1] = SHAPE[0]
    with pytest.raises(sparsegrad.Error, match="outside"):
        compiled(*get_arguments(x))
    with pytest.raises(ValueError, match="row 3 of the indices"):
        model(*get_arguments(x))


def test_4d_layers_take_no_sites_and_sum_repeated_ones():
    model = Sequence().double()
    assert model(*get_arguments(make_cloud(SHAPE, density=0))).shape == (0, 2)
    features, indices, *grid = get_arguments(make_cloud(SHAPE, density=0.1))
    first = model.layers[0]
    with torch.inference_mode():
        x = spconv.SparseConvTensor(features, indices, *grid)
        first(x)
    twice = spconv.SparseConvTensor(
        features.repeat(2, 1) / 2, indices.repeat(2, 1), *grid
    )
    close(first(twice).features, first(x).features.repeat(2, 1))


@pytest.mark.full
def test_a_4d_checkpoint_of_spconv_gives_its_outputs():
    import spconv.pytorch as theirs

    models = Sequence(), Sequence(theirs)
    models[0].load_state_dict(models[1].state_dict())
    x = make_cloud(SHAPE, density=0.1, dtype=torch.float32)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.no_grad():
        results = [model(*get_arguments(x)) for model in models]
    torch.set_num_threads(threads)
    close(*results)
