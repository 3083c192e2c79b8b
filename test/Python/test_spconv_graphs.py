"""sparsegrad.spconv's layers under torch.compile."""

import copy
from functools import partial

import numpy as np
import pytest
import sparsegrad
import sparsegrad.spconv as spconv
import sparsegrad.torch
import torch
from sparsegrad.torch._backend import optimize
from sparsegrad.torch._division import Compilation, compile_captured
from spconv_support import (
    differentiate,
    get_arguments,
    make_cloud,
    make_model,
)

close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch.compiler.reset()


class Flat(torch.nn.Module):
    """Every kind of layer, in two dimensions."""

    def __init__(self):
        super().__init__()
        self.left = spconv.SparseConv2d(4, 6, 3, 2, 1, groups=2, indice_key="k")
        self.right = spconv.SparseSequential(
            spconv.SparseAvgPool2d(3, 2, 1), spconv.SubMConv2d(4, 6, 1)
        )
        self.rest = spconv.SparseSequential(
            torch.nn.BatchNorm1d(6),
            spconv.SparseInverseConv2d(6, 3, 3, "k"),
            spconv.SparseConvTranspose2d(3, 2, 2, 2),
            spconv.SparseMaxPool2d(3, 2),
        )

    def forward(self, *arguments):
        x = spconv.SparseConvTensor(*arguments)
        y = self.rest(self.left(x) + self.right(x))
        return y.dense().flatten(2) + spconv.SparseGlobalAvgPool()(y)[..., None]


def assert_matches_eager(model, compile, clouds):
    twin = copy.deepcopy(model)
    compiled = compile(twin)
    for x in clouds:
        arguments = get_arguments(x)
        expected = differentiate(model(*arguments), model, x.features)
        close(differentiate(compiled(*arguments), twin, x.features), expected)
    close(twin.state_dict(), model.state_dict())


def test_a_network_becomes_one_function():
    model, shape = make_model("unet")
    compilation = Compilation()
    backend = partial(compile_captured, compilation=compilation)
    clouds = [make_cloud(shape, density=density) for density in (0.1, 0.3)]
    assert_matches_eager(model, lambda m: optimize(m, backend, {}, True), clouds)
    (part,) = compilation.parts
    assert not compilation.fallbacks
    # Each of the five windows is searched once, and the first again if sites repeat.
    source = part.callee.program.source.decode()
    assert source.count("sgrad.sparse_conv3d") == 6


@pytest.mark.parametrize(
    "settings",
    [
        {"backend": "sparsegrad", "options": {"fallback": False}},
        {"backend": "aot_eager"},
    ],
)
def test_every_layer_compiles(settings):
    assert_matches_eager(
        Flat().double(),
        lambda model: torch.compile(model, fullgraph=True, **settings),
        [make_cloud([7, 8])],
    )


def test_sparse_tensors_enter_and_leave_a_graph():
    down = spconv.SparseConv1d(4, 4, 3, 2, 1, indice_key="k").double()
    up = spconv.SparseInverseConv1d(4, 4, 3, "k").double()
    x = make_cloud([30])
    expected = up(down(x)).features
    close(up(torch.compile(down, backend="sparsegrad")(x)).features, expected)
    close(torch.compile(up, backend="sparsegrad")(down(x)).features, expected)


def test_compiled_code_checks_the_sites():
    layer = spconv.SubMConv1d(1, 1, 3)
    compiled = sparsegrad.torch.compile(
        lambda *arguments: layer(spconv.SparseConvTensor(*arguments, [9], 1)).features
    )
    sites = torch.tensor([[0, 5], [0, 1], [0, 2]])
    compiled(torch.ones(3, 1), sites)
    for cell in (-1, 9):
        sites.numpy()[0, 1] = cell
        with pytest.raises(sparsegrad.Error, match=f"{cell} of entry 0 is outside"):
            compiled(torch.ones(3, 1), sites)


def test_a_network_is_exported(tmp_path):
    model, shape = make_model("backbone")
    x = make_cloud(shape)
    path = sparsegrad.torch.export(model.eval(), get_arguments(x), tmp_path)
    main = sparsegrad.compile(path).main
    other = make_cloud(shape, density=0.1)
    named = {file.stem: np.load(file) for file in tmp_path.glob("*.npy")}
    named |= {"features": other.features.detach(), "sites": other.indices}
    close(main(**named), model(*get_arguments(other)))


def with_features(x, features):
    """How detection frameworks tell spconv 2 from spconv 1."""
    assert "replace_feature" in x.__dir__()
    return x.replace_feature(features)


class Detector(torch.nn.Module):
    def __init__(self, grid):
        super().__init__()
        self.grid = grid
        self.first = spconv.SubMConv3d(2, 2, 3, indice_key="first")
        self.norm = torch.nn.BatchNorm1d(2)
        self.down = spconv.SparseConv3d(2, 4, 3, stride=2)

    def forward(self, batch):
        features, sites = batch["features"], batch["sites"]
        grid = (sites[:, 1:].amax(0) + 1).tolist() if self.grid is None else self.grid
        x = spconv.SparseConvTensor(features, sites, grid, sites[:, 0].max().item() + 1)
        y = self.first(x)
        y = with_features(y, (self.norm(y.features) + x.features).relu())
        batch.update(levels={"first": y}, dense=self.down(y).dense())
        return batch


@pytest.mark.parametrize("grid", [np.array([9, 9, 9]), None], ids=["NumPy", "computed"])
def test_a_detector_is_one_graph(grid):
    torch.compiler.reset()
    model = Detector(grid)
    compiled = sparsegrad.torch.compile(
        model, fullgraph=True, options={"fallback": False}
    )
    for count in 40, 70:
        sites = torch.randint(9, (count, 4), dtype=torch.int32)
        sites[:, 0] %= 2
        batch = {"features": torch.randn(count, 2), "sites": sites}
        found, expected = compiled(dict(batch)), model(dict(batch))
        torch.testing.assert_close(found["dense"], expected["dense"])
        torch.testing.assert_close(
            *(each["levels"]["first"].features for each in (found, expected))
        )
    if grid is None:
        with pytest.raises(sparsegrad.Error):
            compiled({"features": batch["features"], "sites": sites % 2})
