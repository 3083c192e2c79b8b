"""sparsegrad.spconv's layers, run eagerly."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
import sparsegrad.spconv as spconv
import torch
from spconv_support import (
    MODELS,
    ROOT,
    densely,
    differentiate,
    get_arguments,
    make_cloud,
    make_model,
    read,
    to_dense,
    to_mask,
)

close = torch.testing.assert_close
F, nn = torch.nn.functional, torch.nn
SHAPES = {1: [23], 2: [7, 10], 3: [6, 7, 8]}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_matches_dense(model, x):
    y = model.double()(x)
    with densely():
        expected = model(x)
    assert y.spatial_shape == expected.spatial_shape
    assert y.indices.tolist() == expected.indices.tolist()
    close(*(differentiate(z.features, model, x.features) for z in (y, expected)))


def there_and_back(ndim, size, *window, groups=1):
    down, up = (getattr(spconv, f"Sparse{n}Conv{ndim}d") for n in ("", "Inverse"))
    return spconv.SparseSequential(
        down(4, 6, size, *window, indice_key="k"), up(6, 2, size, "k", groups=groups)
    )


@pytest.mark.parametrize(
    ("ndim", "make"),
    [
        (1, lambda: spconv.SubMConv1d(4, 3, 5, stride=2, padding=7)),
        (2, lambda: spconv.SubMConv2d(4, 6, (1, 3), dilation=2, groups=2)),
        (3, lambda: spconv.SubMConv3d(4, 4, 3, groups=4, bias=False)),
        (3, lambda: spconv.SubMConv3d(4, 3, 1)),
        (3, lambda: spconv.SparseConv3d(4, 6, 1, groups=2)),
        (1, lambda: spconv.SparseConv1d(4, 3, 4, 3, 2)),
        (2, lambda: spconv.SparseConv2d(4, 3, 1, 2)),
        (3, lambda: spconv.SparseConv3d(4, 5, (3, 1, 2), (2, 1, 3), (0, 1, 1), 2)),
        (1, lambda: spconv.SparseConvTranspose1d(4, 3, 4, 2, 1)),
        (2, lambda: spconv.SparseConvTranspose2d(4, 6, 2, 3, groups=2)),
        (3, lambda: spconv.SparseConvTranspose3d(4, 2, 3, (2, 1, 2), (1, 0, 1))),
        (1, lambda: there_and_back(1, 2, 2)),
        (2, lambda: there_and_back(2, 3, 2, 1, groups=2)),
        (3, lambda: there_and_back(3, (3, 2, 1), (1, 2, 2), 0, (2, 1, 1))),
    ],
)
def test_a_convolution_matches_the_dense_one(ndim, make):
    assert_matches_dense(make(), make_cloud(SHAPES[ndim]))


@pytest.mark.parametrize("name", MODELS)
def test_a_network_matches_the_dense_one(name):
    model, shape = make_model(name)
    x = make_cloud(shape, density=0.05)
    actual = differentiate(model(*get_arguments(x)), model, x.features)
    with densely():
        close(actual, differentiate(model(*get_arguments(x)), model, x.features))


@pytest.mark.full
@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint_of_spconv_gives_its_outputs(name):
    (ours, shape), (theirs, _) = make_model(name), make_model(name, "spconv.pytorch")
    close(ours.state_dict(), theirs.state_dict())
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict(), strict=True)
    x = make_cloud(shape, dtype=torch.float32)
    close(*(m.float()(*get_arguments(x)) for m in (ours, theirs)), atol=1e-4, rtol=1e-4)


def test_a_pointwise_weight_is_read_as_spconv_reads_it():
    layer = spconv.SubMConv2d(2, 3, 1, bias=False)
    layer.load_state_dict({"weight": torch.arange(6.0).view(3, 1, 1, 2)})
    x = spconv.SparseConvTensor(torch.eye(2), torch.eye(2, 3).int(), [2, 2], 2)
    assert layer(x).features.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_dilation_does_not_widen_a_transposed_grid():
    layer, x = spconv.SparseConvTranspose1d(4, 2, 3, 2, dilation=2), make_cloud([9])
    y = layer.double()(x)
    with densely():
        expected = layer(x)
    assert y.spatial_shape == [19]
    close(y.dense(), expected.dense()[..., :19])


@pytest.mark.parametrize("ndim", SHAPES)
@pytest.mark.parametrize("kind", ["Max", "Avg"])
def test_a_pool_matches_the_dense_one(kind, ndim):
    dilation = 2 if kind == "Max" else 1
    pool = getattr(spconv, f"Sparse{kind}Pool{ndim}d")(3, 2, 1, dilation, "k")
    x = make_cloud(SHAPES[ndim], density=0.4)
    y, dense, mask = pool(x), to_dense(x), to_mask(x)
    largest, mean = (getattr(F, f"{name}_pool{ndim}d") for name in ("max", "avg"))
    if kind == "Max":
        pooled = largest(dense.where(mask > 0, -torch.inf), 3, 2, 1, dilation)
    else:
        pooled = mean(dense, 3, 2, 1) / mean(mask, 3, 2, 1).clamp(min=1e-9)
    close(to_mask(y), largest(mask, 3, 2, 1, dilation))
    rows = y.features, read(pooled, y.indices)
    close(*(differentiate(z, pool, x.features) for z in rows))
    up = getattr(spconv, f"SparseInverseConv{ndim}d")(4, 1, 3, "k").double()
    assert up(y).indices.equal(x.indices)


def test_the_pools_of_any_rank_and_their_ties():
    features = torch.tensor([[2.0], [2], [5]], requires_grad=True)
    x = spconv.SparseConvTensor(
        features, torch.tensor([[0, 1], [0, 0], [0, 2]]), [3], 1
    )
    assert spconv.pool.SparseAvgPool(1, 2)(x).features.tolist() == [[2], [3.5]]
    spconv.pool.SparseMaxPool(1, 2, 2)(x).features.backward()
    assert features.grad.tolist() == [[0], [1], [0]]


def test_global_pools():
    features = torch.tensor([[-1.0, 0], [5, 6], [-3, -4]], requires_grad=True)
    x = spconv.SparseConvTensor(
        features, torch.tensor([[2, 1], [0, 0], [2, 0]]), [2], 3
    )
    assert spconv.SparseGlobalAvgPool()(x).tolist() == [[5, 6], [0, 0], [-2, -2]]
    largest = spconv.SparseGlobalMaxPool()(x)
    assert largest.tolist() == [[5, 6], [0, 0], [-1, 0]]
    largest.sum().backward()
    assert features.grad.tolist() == [[1, 1], [1, 1], [0, 0]]


def test_second_derivatives_and_forward_mode():
    model, x = there_and_back(1, 3, 2, 1).double(), make_cloud([9], density=0.4)

    def function(features):
        return model(x.replace_feature(features)).features.sin()

    assert torch.autograd.gradgradcheck(function, x.features)
    expected = torch.autograd.functional.jacobian(function, x.features)
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        x.indices = x.indices.clone()
        close(transform(function)(x.features), expected)


def test_dense_forms_sums_and_tables():
    x, other = make_cloud([5, 6]), make_cloud([5, 6])
    close(x.dense(), to_dense(x))
    assert x.dense().is_contiguous()
    close(spconv.SparseConvTensor.from_dense(x.dense(False)).dense(), x.dense())
    close((x.features + x + x).dense(), 3 * x.dense())
    total = spconv.functional.sparse_add(x, other, x)
    close(total.dense(), 2 * x.dense() + other.dense())
    close(to_mask(total), to_mask(x).maximum(to_mask(other)))
    with pytest.raises(ValueError, match="same sites in the same order"):
        x + x.select_by_index(torch.arange(len(x.indices)).flip(0))

    both = spconv.ConcatTable().add(spconv.Identity()).add(spconv.SparseReLU())
    parts = x.dense(), x.dense().relu()
    tables = {spconv.AddTable: sum(parts), spconv.JoinTable: torch.cat(parts, 1)}
    for table, expected in tables.items():
        model = spconv.SparseSequential(both, table(), spconv.ToDense(), last=nn.Tanh())
        close(model(x), expected.tanh())
    assert len(model) == 4 and model[-1] is model.last


@pytest.mark.parametrize("name", MODELS)
def test_no_sites_give_zero_gradients(name):
    model, shape = make_model(name)
    x = make_cloud(shape, density=0)
    for result in differentiate(model(*get_arguments(x)), model):
        assert not result.any()


def test_int64_indices_and_numpy_sizes():
    x, layer = (
        make_cloud([6, 6]),
        spconv.SparseConv2d(4, 2, np.array([3, 2]), np.int64(2)),
    )
    wide = spconv.SparseConvTensor(
        x.features, x.indices.long(), np.array([6, 6]), torch.tensor(2)
    )
    y, expected = layer.double()(wide), layer(x)
    assert (y.indices.dtype, expected.indices.dtype) == (torch.int64, torch.int32)
    close(y.dense(), expected.dense())


@pytest.mark.parametrize(
    "use",
    [
        spconv.SubMConv2d(1, 1, 3),
        spconv.SubMConv2d(1, 1, 1),
        spconv.SparseMaxPool2d(2),
        spconv.SparseGlobalAvgPool(),
        spconv.ToDense(),
        spconv.functional.sparse_add,
    ],
)
@pytest.mark.parametrize(
    ("sites", "message"),
    [
        (
            [[0, 1, 2], [0, -1, 0], [0, 0, 0]],
            r"row 1 .* \[0, -1, 0\], which is outside",
        ),
        ([[0, 1, 2], [0, 0, 0], [0, 1, 4]], r"row 2 .* spatial shape \[3, 4\]"),
        ([[1, 1, 2], [0, 0, 0], [0, 1, 3]], r"row 0 .* the batch size 1"),
        ([[0, 1, 2], [0, 0, 0]], r"features must be \[2, channels\]"),
        ([[0, 1], [0, 0], [0, 2]], r"indices must be \[sites, 3\]"),
    ],
)
def test_bad_sites_are_named(use, sites, message):
    with pytest.raises(ValueError, match=message):
        use(spconv.SparseConvTensor(torch.ones(3, 1), torch.tensor(sites), [3, 4], 1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: spconv.SubMConv2d(4, 4, 2), "must be odd"),
        (lambda: spconv.SubMConv2d(4, 3, 3, groups=2), "into 2 groups"),
        (lambda: spconv.SubMConv2d(4, 4, (3, 3, 3)), "kernel_size must be one number"),
        (lambda: spconv.SubMConv2d(5, 4, 3), "takes 5 channels, but got 4"),
        (lambda: spconv.SubMConv3d(4, 4, 3), "takes 3 spatial dimensions"),
        (lambda: spconv.SparseConv2d(4, 4, 7), r"shape \[3, 3\] to \[-3, -3\]"),
        (lambda: spconv.SparseInverseConv2d(4, 4, 2, "j"), r"only the keys \['k'\]"),
        (lambda: spconv.SparseInverseConv2d(4, 4, 3, "k"), r"inverts has \[2, 2\]"),
    ],
)
def test_bad_layers_are_named(make, message):
    x = spconv.SparseMaxPool2d(2, indice_key="k")(make_cloud([6, 6]))
    with pytest.raises(ValueError, match=message):
        make().double()(x)


def test_a_reused_key_gives_no_wrong_number():
    model = spconv.SparseSequential(
        spconv.SubMConv2d(4, 4, 3, indice_key="k"),
        spconv.SubMConv2d(4, 4, (1, 5), indice_key="k"),
        spconv.SparseConv2d(4, 4, 2, 2, indice_key="k"),
        spconv.SubMConv2d(4, 4, 3, dilation=2, indice_key="k"),
    )
    x = make_cloud([12, 12])
    assert_matches_dense(model, x)
    y, up = model(x), spconv.SparseInverseConv2d(4, 1, 2, "k").double()
    rows = torch.randperm(len(y.indices))
    shuffled, fewer = y.select_by_index(rows), y.select_by_index(rows[1:])
    shuffled.indice_dict = fewer.indice_dict = y.indice_dict
    close(up(shuffled).features, up(y).features)
    with pytest.raises(ValueError, match="key 'k' got other sites"):
        up(fewer)


def test_a_change_of_the_sites_is_noticed():
    layer, x = spconv.SubMConv2d(4, 4, 3).double(), make_cloud([6, 6], density=0.5)
    x = layer(x)
    x = x.replace_feature(x.features.detach().requires_grad_())
    x.indices.numpy()[:, 1] *= 2
    with pytest.raises(ValueError, match="outside"):
        layer(x)
    x.spatial_shape = [12, 6]
    assert_matches_dense(layer, x)
    x.indices.data[:, 2] = 5 - x.indices[:, 2]
    assert_matches_dense(layer, x)


def test_layers_share_rulebooks_which_die_with_their_tensors():
    model = spconv.SparseSequential(*(spconv.SubMConv2d(4, 4, 3) for _ in range(3)))
    gc.disable()
    try:
        y = model(make_cloud([6, 6], dtype=torch.float32))
        anew = model(spconv.SparseConvTensor(*get_arguments(y)))
        assert anew._sites is y._sites and len(y._sites._searches) == 1
        sites = weakref.ref(y._sites)
        del y, anew
        assert sites() is None
    finally:
        gc.enable()


def test_half_precision_and_autocast():
    model, shape = make_model("unet")
    x = make_cloud(shape, dtype=torch.float32)
    expected = model.float()(*get_arguments(x))
    with torch.autocast("cpu", torch.bfloat16):
        y = model(x.features.bfloat16(), *get_arguments(x)[1:])
    assert (y - expected).norm() < 0.05 * expected.norm()
    y, *gradients = differentiate(y, model, x.features)
    assert y.dtype == torch.bfloat16
    assert all(g.dtype == torch.float32 for g in gradients)

    layer, x = spconv.SubMConv3d(4, 4, 3).half(), x.replace_feature(x.features.half())
    y = layer(x).features
    with pytest.raises(TypeError, match=r"weights of torch\.float32"):
        layer.float()(x)
    assert y.equal(layer(x.replace_feature(x.features.float())).features.half())


def test_copies_and_pickles():
    model = there_and_back(2, 3, 2, 1).double()
    with torch.no_grad():
        y = model[0](make_cloud([6, 6]))
    for duplicate in (copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
        close(duplicate(model)[1](duplicate(y)).dense(), model[1](y).dense())


def test_the_number_of_voxels_is_recorded():
    layer = spconv.SparseConv1d(
        4, 1, 2, algo=spconv.ConvAlgo.Native, record_voxel_count=True
    )
    counts = [len(layer.double()(make_cloud([n])).indices) for n in (40, 9)]
    assert layer.state_dict()["max_num_voxels_during_training"].tolist() == counts[:1]


@pytest.mark.parametrize("limit", [0, 7, 1000])
def test_points_to_voxels(limit):
    points = torch.rand(300, 4) * 6 - 1
    points[5, 0], points[6, 1] = torch.nan, torch.inf
    grid = spconv.utils.PointToVoxel([1, 2, 0.5], [0, -1, 0, 4, 3, 2.3], 4, limit, 3)
    assert grid.grid_size == [5, 2, 4]
    found, ids = {}, []
    for x, y, z, extra in points.tolist():
        cell = z // 0.5, (y + 1) // 2, x // 1
        is_inside = all(0 <= c < n for c, n in zip(cell, grid.grid_size, strict=True))
        if is_inside and (cell in found or len(found) < limit):
            found.setdefault(cell, []).append([x, y, z, extra])
        ids.append(list(found).index(cell) if cell in found else -1)

    voxels, cells, counts, owners = grid.generate_voxel_with_id(points)
    assert cells.tolist() == list(map(list, found)) and owners.tolist() == ids
    assert counts.tolist() == [min(len(held), 3) for held in found.values()]
    assert voxels.tolist() == [(held + [[0] * 4] * 2)[:3] for held in found.values()]
    close(grid(points, empty_mean=True)[0].mean(1), voxels.sum(1) / counts[:, None])
    gathered = spconv.utils.gather_features_by_pc_voxel_id(
        torch.arange(len(cells)), owners, -1
    )
    assert gathered.tolist() == ids


def test_data_loader_workers_run_layers():
    layer = spconv.SparseConv2d(4, 2, 3, 2, 1).double().requires_grad_(False)
    clouds = [make_cloud([6, 6]) for _ in range(3)]
    clouds = [x.replace_feature(x.features.detach()) for x in clouds]
    expected = [layer(x).dense() for x in clouds]
    loader = torch.utils.data.DataLoader(clouds, None, num_workers=1, collate_fn=layer)
    close([y.dense() for y in loader], expected)


DISTRIBUTED = """
import torch
from spconv_support import differentiate, get_arguments, make_cloud, make_model

torch.distributed.init_process_group("gloo")
model, shape = make_model("unet")
# The second process has no site at all.
clouds = [get_arguments(make_cloud(shape, density=d)) for d in (0.2, 0)]
alone = torch.autograd.grad(model(*clouds[0]).sum() / 2, list(model.parameters()))
shared = torch.nn.parallel.DistributedDataParallel(model)
shared(*clouds[torch.distributed.get_rank()]).sum().backward()
torch.testing.assert_close([p.grad for p in model.parameters()], list(alone))
torch.distributed.destroy_process_group()
"""


def test_distributed_data_parallel(tmp_path):
    (script := tmp_path / "script.py").write_text(DISTRIBUTED)
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr=127.0.0.1", "--nproc-per-node=2", script]
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)


def test_the_example_learns(tmp_path):
    picture = tmp_path / "prediction.png"
    command = [sys.executable, ROOT / "examples/unet/train_torch.py", "--steps=30"]
    printed = subprocess.check_output([*command, "--picture", picture], text=True)
    majority, learnt = (
        float(line.split("mean IoU ")[1].split()[0])
        for line in printed.splitlines()
        if "mean IoU" in line
    )
    assert majority < 0.3 and learnt > 0.7
    assert picture.read_bytes().startswith(b"\x89PNG")
