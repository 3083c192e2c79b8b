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
