"""The dense network ops beside PyTorch, over seeded shapes and attributes.

Values are multiples of 1/4, so that many lie exactly at a kink or tie. The NumPy
references are checked here too.
"""

import os

import numpy as np
import oracle
import pytest
import torch
from harness import Tensor, assert_close, run
from op_table import SEED, Row, dense

F = torch.nn.functional

TRIALS = int(os.environ.get("SGRAD_TRIALS", 2))
CASES = {}


class Random:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def values(self, *shape, low=-3, high=3):
        shape = shape or self.ints(self.int(1, 3), 2, 9)
        return np.array(self.random.integers(4 * low, 4 * high + 1, shape) / 4)

    def classes(self, count, *shape):
        return np.array(self.random.integers(count, size=shape))

    def maybe(self, *operands):
        return list(operands) if self.int(0, 1) else []

    def image(self, rank, channels, least=1):
        return self.values(
            *self.maybe(self.int(1, 3)), channels, *self.ints(rank, least, least + 4)
        )

    def reduction(self):
        return self.pick("none", "mean", "sum")


def case(*names):
    """A case takes a `Random` and the op's name, and gives the operands, the
    attributes, PyTorch's function, and how many leading operands it differentiates."""
    return lambda make: CASES.update(dict.fromkeys(names, make))


@case(
    "relu",
    "sigmoid",
    "tanh",
    "abs",
    "neg",
    "square",
    "sqrt",
    "rsqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
)
def _(r, name):
    return [r.values()], {}, getattr(torch, name), 1


@case("sin", "sinh", "tan", "asin", "asinh", "atan", "atanh")
def _(r, name):
    return [r.values(low=-2, high=2)], {}, getattr(torch, name), 1


@case("log_sigmoid")
def _(r, name):
    return [r.values()], {}, F.logsigmoid, 1


@case("pow")
def _(r, name):
    exponent = r.pick(0.0, 0.5, 1.0, 2.0, 3.0, 2.5, -1.0)
    return [r.values(low=0)], {"exponent": exponent}, lambda x: x**exponent, 1


@case("elu")
def _(r, name):
    attrs = {key: r.pick(0.5, 1.0, 1.75) for key in ("alpha", "scale", "input_scale")}
    return [r.values()], attrs, lambda x: torch.ops.aten.elu(x, *attrs.values()), 1


@case("hardtanh", "leaky_relu", "softplus", "softshrink")
def _(r, name):
    attrs = {
        "hardtanh": {"min_val": r.pick(-1.0, 0.25), "max_val": r.pick(0.5, 2.0)},
        "leaky_relu": {"negative_slope": r.pick(0.01, -0.5, 2.0)},
        "softplus": {"beta": r.pick(0.5, 2.0), "threshold": r.pick(1.0, 20.0)},
        "softshrink": {"lambd": r.pick(0.0, 0.5, 1.25)},
    }[name]
    return [r.values()], attrs, lambda x: getattr(F, name)(x, **attrs), 1


@case("glu")
def _(r, name):
    dim = r.pick(0, -1)
    return (
        [r.values(*[2 * n for n in r.ints(2, 1, 5)])],
        {"dim": dim},
        lambda x: F.glu(x, dim),
        1,
    )


@case("rrelu_with_noise")
def _(r, name):
    def reference(x):
        return F.rrelu(x, 0.25, 0.5), torch.where(x > 0, 1, 0.375).double()

    return [r.values(), SEED], {"lower": 0.25, "upper": 0.5}, reference, 1


@case("max", "min", "softmax", "log_softmax")
def _(r, name):
    dim = r.int(-2, 1)
    attrs = {"dims": [dim]} if len(name) == 3 else {"dim": dim}
    function = getattr(torch, f"a{name}" if len(name) == 3 else name)
    return [r.values(*r.ints(2, 1, 50))], attrs, lambda x: function(x, dim), 1


@case("l1_loss", "mse_loss", "smooth_l1_loss", "soft_margin_loss")
def _(r, name):
    x, attrs = r.values(), {"reduction": r.reduction()}
    return (
        [x, r.values(*x.shape)],
        attrs,
        lambda *a: getattr(F, name)(*a, **attrs),
        1 + ("soft" not in name),
    )


@case("binary_cross_entropy")
def _(r, name):
    x, attrs = r.values(low=0, high=1), {"reduction": r.reduction()}
    operands = [x, r.values(*x.shape, low=0, high=1), *r.maybe(r.values(x.shape[-1]))]
    return operands, attrs, lambda *a: F.binary_cross_entropy(*a, **attrs), 1


@case("nll_loss", "nll_loss2d")
def _(r, name):
    count, rest = r.int(2, 6), r.ints(2, 1, 4) if name == "nll_loss2d" else []
    batch = r.int(3, 9)
    attrs = {"reduction": r.reduction(), "ignore_index": r.pick(-100, 1)}
    operands = [
        r.values(batch, count, *rest),
        r.classes(count, batch, *rest),
        *r.maybe(r.values(count, low=1)),
    ]
    return operands, attrs, lambda *a: F.nll_loss(*a, **attrs), 1


@case("multi_margin_loss")
def _(r, name):
    batch, count = r.ints(2, 1, 7)
    attrs = {"reduction": r.reduction(), "p": r.int(1, 2), "margin": r.pick(0.5, 1.0)}
    operands = [
        r.values(batch, count),
        r.classes(count, batch),
        *r.maybe(r.values(count)),
    ]
    return (
        operands,
        attrs,
        lambda x, t, w=None: F.multi_margin_loss(x, t, weight=w, **attrs),
        1,
    )


@case("multilabel_margin_loss")
def _(r, name):
    shape, attrs = r.ints(2, 1, 7), {"reduction": r.reduction()}
    operands = [r.values(*shape), r.classes(shape[1] + 1, *shape) - 1]
    return operands, attrs, lambda *a: F.multilabel_margin_loss(*a, **attrs), 1


@case("avg_pool2d", "avg_pool3d", "max_pool2d", "max_pool3d")
def _(r, name):
    rank = int(name[-2])
    size = r.ints(rank, 1, 3)
    attrs = {
        "kernel_size": size,
        "stride": r.ints(rank, 1, 3),
        "ceil_mode": r.pick(False, True),
    }
    attrs["padding"] = [r.int(0, k // 2) for k in size]
    if "avg" in name:
        attrs["count_include_pad"] = r.pick(False, True)
    else:
        attrs["dilation"] = r.ints(rank, 1, 2)
    more = {"return_indices": True} if "max" in name else {}
    return (
        [r.image(rank, r.int(1, 3), 5)],
        attrs,
        lambda x: getattr(F, name)(x, **attrs, **more),
        1,
    )


@case("max_unpool2d", "max_unpool3d")
def _(r, name):
    rank = int(name[-2])
    image = torch.tensor(r.image(rank, r.int(1, 3), 3))
    # Overlapping windows, which repeat positions.
    pooled, places = getattr(F, f"max_pool{rank}d")(image, 2, 1, return_indices=True)
    size = list(image.shape[-rank:])
    return (
        [pooled.numpy(), places.numpy()],
        {"output_size": size},
        lambda *a: getattr(F, name)(*a, 2, 1),
        1,
    )


@case(
    "conv2d",
    "conv3d",
    "conv_dilated2d",
    "conv_dilated3d",
    "conv_depthwise2d",
    "conv_transpose2d",
    "conv_transpose3d",
)
def _(r, name):
    rank, (inputs, outputs) = int(name[-2]), r.ints(2, 1, 5)
    attrs, more = {"stride": r.ints(rank, 1, 3), "padding": r.ints(rank, 0, 2)}, {}
    if "_" in name:
        attrs["dilation"] = r.ints(rank, 1, 2)
    filters = (outputs, inputs)
    if "transpose" in name:
        filters = (inputs, outputs)
        attrs["output_padding"] = [
            r.int(0, max(pair) - 1)
            for pair in zip(attrs["stride"], attrs["dilation"], strict=True)
        ]
    elif "depthwise" in name:
        outputs, more = inputs * r.int(1, 2), {"groups": inputs}
        filters = (outputs, 1)
    function = getattr(F, name if "transpose" in name else f"conv{rank}d")
    operands = [
        r.image(rank, inputs, 5),
        r.values(*filters, *r.ints(rank, 1, 3)),
        *r.maybe(r.values(outputs)),
    ]
    return operands, attrs, lambda *a: function(*a, **attrs, **more), len(operands)


@case("im2col", "col2im")
def _(r, name):
    attrs = {
        "kernel_size": r.ints(2, 1, 3),
        "dilation": r.ints(2, 1, 2),
        "padding": r.ints(2, 0, 2),
        "stride": r.ints(2, 1, 3),
    }
    image = r.image(2, r.int(1, 3), 5)
    if name == "im2col":
        return [image], attrs, lambda x: F.unfold(x, **attrs), 1
    columns = r.values(*F.unfold(torch.tensor(image), **attrs).shape)
    attrs["output_size"] = list(image.shape[-2:])
    return [columns], attrs, lambda x: F.fold(x, **attrs), 1


def compare(name, operands, attrs, function, count, r, dtype, tolerance):
    arrays = [x for x in operands if isinstance(x, np.ndarray)]
    inputs = [torch.tensor(x, requires_grad=i < count) for i, x in enumerate(arrays)]
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    weights = r.values(*outputs[0].shape, 1)[..., 0] + 0.125
    gradients = torch.autograd.grad(outputs[0], inputs[:count], torch.tensor(weights))

    results = [dense(y.ndim, None if y.is_floating_point() else "i64") for y in outputs]
    row = Row(
        name,
        [Tensor(x) if isinstance(x, np.ndarray) else x for x in operands],
        results,
        attrs,
    )
    for y, expected in zip(oracle.evaluate(row), outputs, strict=True):
        assert_close(y.data, expected.detach().numpy(), 1e-11, f"NumPy with {attrs}")
    row = row.to(dtype)
    cotangents = [np.array(weights, dtype) for y in outputs if y.is_floating_point()]
    ours = run(
        row.function(dynamic=r.int(0, 1)),
        row.operands,
        wrt=range(count),
        cotangents=cotangents,
    )
    for prefix, expected in (("result", outputs), ("grad", gradients)):
        for i, tensor in enumerate(expected):
            assert_close(
                ours[f"{prefix}{i}"],
                tensor.detach().numpy(),
                tolerance,
                f"{prefix}{i} with {attrs}",
            )


@pytest.mark.parametrize("trial", range(TRIALS))
@pytest.mark.parametrize("name", CASES)
def test_op(name, trial):
    r = Random([trial, *name.encode()])
    compare(
        name,
        *CASES[name](r, name),
        r,
        *((np.float32, 2e-5) if trial % 2 else (np.float64, 1e-11)),
    )


@pytest.mark.parametrize(
    "name",
    [
        "relu",
        "tanh",
        "sigmoid",
        "log_sigmoid",
        "elu",
        "hardtanh",
        "leaky_relu",
        "softplus",
        "softshrink",
        "abs",
        "log1p",
        "asinh",
    ],
)
def test_extreme_arguments(name):
    r = Random(0)
    _, attrs, function, _ = CASES[name](r, name)
    magnitudes = np.array([0, 1e-300, 1e-20, 1e-8, 30, 800, 1e100, np.inf])
    x = np.concatenate([magnitudes, -magnitudes, [np.nan]] * 3)
    x = torch.tensor(x, requires_grad=True)
    y = function(x)
    y.sum().backward()
    row = Row(name, [Tensor(x.detach().numpy())], [dense(1)], attrs)
    ours = run(row.function(), row.operands, wrt=[0], cotangents=[np.ones(len(x))])
    np.testing.assert_allclose(ours["result0"], y.detach(), rtol=1e-13, atol=1e-320)
    # PyTorch's vector and scalar loops disagree on the gradient at NaN.
    numbers = ~x.isnan().numpy()
    np.testing.assert_allclose(
        ours["grad0"][numbers], x.grad[numbers], rtol=1e-13, atol=1e-15
    )
