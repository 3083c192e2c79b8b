"""Layers on repeated sites and on very few, eagerly and compiled."""

import copy
import itertools

import pytest
import sparsegrad.spconv as spconv
import sparsegrad.torch
import torch
from spconv_support import differentiate, get_arguments

close = torch.testing.assert_close
nn = torch.nn
SHAPE = [5, 6]


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def make_tensor(sites, shape=SHAPE, dtype=torch.float64):
    sites = torch.as_tensor(sites, dtype=torch.int32).view(-1, 1 + len(shape))
    features = torch.randn(len(sites), 4, dtype=dtype, requires_grad=True)
    return spconv.SparseConvTensor(features, sites, shape, 2)


def draw(count, shape=SHAPE, dtype=torch.float64):
    """Sites drawn with replacement."""
    axes = [torch.randint(size, [count]) for size in (2, *shape)]
    return make_tensor(torch.stack(axes, 1), shape, dtype)


def list_pairs(layer, inputs, outputs):
    """(tap, input row, output row), by trying each tap on each two rows."""
    taps = list(itertools.product(*map(range, layer.kernel_size)))
    stride, padding, dilation = layer.stride, layer.padding, layer.dilation
    if layer.subm:
        padding = [k // 2 * d for k, d in zip(layer.kernel_size, dilation, strict=True)]
    for (k, tap), (i, a), (o, b) in itertools.product(
        *map(enumerate, (taps, inputs, outputs))
    ):
        fine, (sample, *cell) = (b, a) if layer.transposed else (a, b)
        axes = zip(cell, stride, padding, tap, dilation, strict=True)
        if fine != [sample, *(c * s - p + t * d for c, s, p, t, d in axes)]:
            continue
        later = i if a > b else o
        if not layer.subm or (i == o if a == b else inputs.index(max(a, b)) == later):
            yield k, i, o


def run_plainly(layer, x, y, inverted=None):
    """The features that `layer` must give at the sites of `y`."""
    inputs, outputs = x.indices.tolist(), y.indices.tolist()
    if inverted:
        pairs = [(k, o, i) for k, i, o in list_pairs(inverted, outputs, inputs)]
    else:
        pairs = list(list_pairs(layer, inputs, outputs))
    rows = []
    for row in range(len(outputs)):
        terms = [(k, i) for k, i, o in pairs if o == row]
        if isinstance(layer, spconv.SparseMaxPool2d):
            rows.append(x.features[[i for _, i in terms]].amax(0))
        elif isinstance(layer, spconv.SparseAvgPool2d):
            rows.append(
                x.features[list({inputs.index(inputs[i]) for _, i in terms})].mean(0)
            )
        else:
            groups = layer.weight.flatten(1, -2).chunk(layer.groups)
            weight = [torch.block_diag(*(w[:, k] for w in groups)) for k, _ in terms]
            products = (
                w @ x.features[i] for w, (_, i) in zip(weight, terms, strict=True)
            )
            rows.append(sum(products, layer.bias))
    return torch.stack(rows)


LAYERS = {
    "submanifold": lambda sp: sp.SubMConv2d(4, 3, 3),
    "dilated": lambda sp: sp.SubMConv2d(4, 3, (5, 3), dilation=(1, 2)),
    "strided": lambda sp: sp.SparseConv2d(4, 3, 3, 2, 1),
    "transposed": lambda sp: sp.SparseConvTranspose2d(4, 3, (3, 2), 2),
    "max": lambda sp: sp.SparseMaxPool2d(3, 2, 1),
}
OWN_LAYERS = {
    "grouped": lambda sp: sp.SubMConv2d(4, 6, 3, groups=2),
    "mean": lambda sp: sp.SparseAvgPool2d(3, 2, 1),
}


@pytest.mark.parametrize("name", LAYERS | OWN_LAYERS)
@pytest.mark.parametrize("count", [2, 40])
def test_a_layer_follows_its_pairs(name, count):
    layer = (LAYERS | OWN_LAYERS)[name](spconv).double()
    x = draw(count) if count > 2 else make_tensor([[1, 2, 3]] * 2)
    y = layer(x)
    distinct = layer(make_tensor(x.indices.unique(dim=0))).indices
    assert y.indices.equal(x.indices if layer.subm else distinct)
    results = y.features, run_plainly(layer, x, y)
    close(*(differentiate(z, layer, x.features) for z in results))


def test_an_inverse_layer_gives_every_row():
    down = spconv.SparseConv2d(4, 4, 3, 2, 1, indice_key="k").double()
    up, x = spconv.SparseInverseConv2d(4, 3, 3, "k").double(), draw(40)
    coarse = down(x)
    y = up(coarse)
    assert y.indices.equal(x.indices)
    expected = run_plainly(up, coarse, y, inverted=down)
    close(
        differentiate(up(down(x)).features, up, x.features),
        differentiate(expected, up, x.features),
    )


def test_pointwise_layers_keep_rows_apart():
    x = draw(40)
    for layer in (spconv.SubMConv2d(4, 6, 1), spconv.SparseConv2d(4, 6, 1, groups=2)):
        alone = [layer.double()(x.select_by_index([i])).features for i in range(40)]
        close(layer(x).features, torch.cat(alone))


def test_the_last_row_is_made_dense_and_all_are_added():
    features = torch.tensor([[torch.inf], [2], [4], [8]], requires_grad=True)
    sites = torch.tensor([[0, 1], [0, 2], [0, 1], [0, 2]])
    x = spconv.SparseConvTensor(features, sites, [3], 1)
    assert x.dense().tolist() == [[[0, 4, 8]]] == x.dense(False).mT.tolist()
    x.dense().sum().backward()
    assert features.grad.tolist() == [[0], [0], [1], [1]]
    assert (x + x).features.equal(2 * features)
    assert spconv.functional.sparse_add(x, x).features.tolist() == [[torch.inf], [20]]


@pytest.mark.parametrize("name", ["submanifold", "strided"])
def test_the_pairs_list_every_row(name):
    layer, x = LAYERS[name](spconv).double(), draw(40)
    layer.indice_key = "k"
    y = layer(x)
    table = y.indice_dict["k"].indice_pairs.permute(1, 2, 0).tolist()
    found = [(k, i, o) for k, pairs in enumerate(table) for i, o in pairs if i >= 0]
    assert sorted(found) == list(
        list_pairs(layer, x.indices.tolist(), y.indices.tolist())
    )


def test_repeats_under_transforms():
    model = spconv.SparseSequential(
        spconv.SubMConv1d(4, 2, 3),
        spconv.SparseConv1d(2, 2, 2, 2, indice_key="k"),
        spconv.SparseInverseConv1d(2, 1, 2, "k"),
    ).double()
    x = draw(9, [4])

    def function(features):
        return model(x.replace_feature(features)).dense().sin()

    assert torch.autograd.gradgradcheck(function, x.features)
    expected = torch.autograd.functional.jacobian(function, x.features)
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        x.indices = x.indices.clone()
        close(transform(function)(x.features), expected)


@pytest.mark.full
@pytest.mark.parametrize("name", [*LAYERS, "inverse", "dense", "add"])
def test_repeats_agree_with_spconv(name):
    import spconv.pytorch as theirs
    from spconv.pytorch import functional

    def run(sp, add):
        torch.manual_seed(0)
        features, *rest = get_arguments(draw(60, dtype=torch.float32))
        # Its maximum is at least 0.
        x = sp.SparseConvTensor(features.abs(), *rest)
        if name == "inverse":
            x = sp.SparseConv2d(4, 4, 3, 2, 1, indice_key="k")(x)
            x = sp.SparseInverseConv2d(4, 3, 3, "k")(x)
        elif name in LAYERS:
            x = LAYERS[name](sp)(x)
        x = add(x, x) if name == "add" else x
        return x.dense(), x.features if x.indices.equal(rest[0]) else None

    threads = torch.get_num_threads()
    # spconv's threads race.
    torch.set_num_threads(1)
    try:
        with torch.no_grad():
            close(
                run(spconv, spconv.functional.sparse_add),
                run(theirs, functional.sparse_add),
            )
    finally:
        torch.set_num_threads(threads)


class EveryLayer(nn.Module):
    """Each kind of layer reads the listed sites, and some read what a pool left."""

    def __init__(self):
        super().__init__()
        self.first = nn.ModuleList(
            make(spconv) for make in (LAYERS | OWN_LAYERS).values()
        )
        # It misses the sites with an odd coordinate.
        self.down = spconv.SparseConv2d(4, 4, 1, 2, indice_key="k")
        self.coarse = spconv.SparseSequential(
            spconv.SubMConv2d(4, 4, 3), nn.BatchNorm1d(4).eval(), nn.LayerNorm(4)
        )
        self.up = spconv.SparseInverseConv2d(4, 4, 1, "k")
        self.last = nn.ModuleList(
            [spconv.SparseConvTranspose2d(4, 2, 2, 2), spconv.SparseMaxPool2d(2)]
        )

    def forward(self, *arguments):
        x = spconv.SparseConvTensor(*arguments)
        coarse = self.down(x)
        coarse = coarse + self.coarse(coarse)
        tensors = [layer(x) for layer in self.first] + [self.up(coarse) + x]
        tensors += [layer(coarse) for layer in self.last]
        results = [y.features for y in tensors] + [x.dense(), coarse.dense(False)]
        results += [spconv.SparseGlobalMaxPool()(y) for y in (x, coarse)]
        results += [spconv.SparseGlobalAvgPool()(y) for y in (x, coarse)]
        return torch.cat([y.flatten() for y in results])


BACKENDS = [
    {"backend": "sparsegrad", "options": {"fallback": False}},
    {"backend": "aot_eager"},
]
NONE_LEFT = [[0, 1, 1], [1, 3, 2], [0, 1, 1]]
ONE_LEFT = [[0, 2, 2], [1, 3, 2], [0, 2, 2]]


@pytest.mark.parametrize("settings", BACKENDS)
def test_compiled_layers_take_any_sites(settings):
    model = EveryLayer().double()
    compiled = torch.compile(model, fullgraph=True, **settings)
    distinct = make_tensor(draw(30).indices.unique(dim=0).flip(0))
    clouds = [
        draw(40),
        distinct,
        make_tensor(NONE_LEFT),
        make_tensor(ONE_LEFT),
        draw(90),
    ]
    torch._dynamo.mark_dynamic(clouds[0].features, 0)
    torch._dynamo.mark_dynamic(clouds[0].indices, 0)
    for x in clouds:
        results = (f(*get_arguments(x)) for f in (compiled, model))
        close(*(differentiate(y, model, x.features) for y in results))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_repeats_in_half_precision(dtype):
    model = spconv.SparseSequential(
        spconv.SubMConv2d(4, 8, 3),
        spconv.SparseConv2d(8, 8, 2, 2),
        nn.BatchNorm1d(8),
        spconv.ToDense(),
    )
    x = draw(60, dtype=torch.float32)
    expected = differentiate(model(x), model[1], x.features)[:3]
    for function in (model, sparsegrad.torch.compile(model, fullgraph=True)):
        with torch.autocast("cpu", dtype):
            y = function(x)
        assert y.dtype == dtype
        found = differentiate(y, model[1], x.features)[:3]
        for result, exact in zip(found, expected, strict=True):
            assert (result - exact).norm() < 4 * torch.finfo(dtype).eps * exact.norm()


@pytest.mark.parametrize("sites", [[], [[1, 2, 4]]])
def test_a_compiled_network_takes_fewer_than_two_sites(sites):
    model = spconv.SparseSequential(
        spconv.SubMConv2d(4, 4, 3),
        spconv.SparseConv2d(4, 4, 2, 2, indice_key="k"),
        spconv.SparseInverseConv2d(4, 2, 2, "k"),
        spconv.ToDense(),
    ).double()
    x = make_tensor(sites)
    results = sparsegrad.torch.compile(model, fullgraph=True)(x), model(x)
    close(*(differentiate(y, model, x.features) for y in results))


@pytest.mark.parametrize("settings", BACKENDS)
def test_compiled_batch_norm_trains_as_it_does_eagerly(settings):
    model = spconv.SparseSequential(
        spconv.SparseConv2d(4, 4, 1, 2), nn.BatchNorm1d(4), spconv.ToDense()
    ).double()
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, fullgraph=True, **settings)
    # PyTorch's own kernel, which aot_eager calls, refuses an empty batch.
    empty = [NONE_LEFT] if settings["backend"] == "sparsegrad" else []
    for sites in ([[0, 2, 2], [1, 4, 2], [0, 1, 1]], *empty):
        x = make_tensor(sites)
        close(
            differentiate(compiled(x), twin, x.features),
            differentiate(model(x), model, x.features),
        )
        close(twin.state_dict(), model.state_dict())
    for function in (model, compiled):
        with pytest.raises(Exception, match="more than 1 value per channel"):
            function(make_tensor(ONE_LEFT))


@pytest.mark.filterwarnings("ignore:.*jit.script")
def test_batch_norm_on_known_sizes_is_untouched():
    x, layer = torch.randn(3, 4), nn.BatchNorm1d(4)
    # The newest PyTorch has no TorchScript.
    scripted = getattr(torch.jit, "script", copy.copy)(layer)
    for function in (layer, scripted, torch.compile(layer, backend="aot_eager")):
        close(function(x), (x - x.mean(0)) / (x.var(0, correction=0) + 1e-5).sqrt())
    with pytest.raises(ValueError, match="got input size"):
        layer(x[:1])


def test_a_branch_on_the_number_of_sites_is_followed():
    layer = spconv.SparseConv2d(4, 4, 1, 2).double()

    def function(x):
        y = layer(x).features
        return y.sum() if y.shape[0] > 1 else y.sum() + 7

    compiled = sparsegrad.torch.compile(function)
    for sites in ([[0, 2, 2], [1, 4, 2], [0, 1, 1]], ONE_LEFT, NONE_LEFT):
        x = make_tensor(sites)
        close(compiled(x), function(x))
