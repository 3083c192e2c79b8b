"""PyTorch's own samples of its ops (OpInfo), under the backend and in eager mode.

An op that is listed in opinfo_compiled.txt must be compiled. Some of its samples run in
each type: on their own values, on ties and kinks, and on NaNs and infinities. Any other
op must be left to PyTorch, and one sample of it runs. A question mark in that list
marks an op that only some versions of PyTorch hand over in a form that compiles.

SGRAD_SAMPLES is the number of f64 samples of a compiled op, or "all".
"""

import itertools
import math
import os
import random
import re
from pathlib import Path

import pytest
import torch
from sparsegrad.torch._backend import optimize
from sparsegrad.torch._division import Compilation, compile_captured
from torch.testing._internal import common_methods_invocations as opinfo
from torch.utils._pytree import tree_leaves, tree_map_only

pytestmark = pytest.mark.filterwarnings("ignore")

COMPILED = set(Path(__file__).with_name("opinfo_compiled.txt").read_text().split())
SAMPLES = os.environ.get("SGRAD_SAMPLES", "1")
OTHER_TYPES = torch.float32, torch.bfloat16, torch.int64, torch.bool
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.bfloat16: 4e-2}

# What follows are the differences that the manual lists.
# The values of these are unspecified, as are those of a compiled draw.
UNSPECIFIED = re.compile(r"empty|^resize")
# These combine infinities and NaNs in another order, so only finite results must agree.
REORDERED = re.compile(
    r"var_mean|(batch|layer|group|instance)_norm|margin_loss|interpolate|upsample|gelu"
    r"|attention"
)
# PyTorch may multiply padding by an infinity, and get NaN.
PADDED = re.compile(r"conv\w*\dd")
# An integer that is made of NaN or an infinity is unspecified.
CASTS = {"char", "short", "int", "long"}
# In f64 too, PyTorch takes the slope of this from f32.
ROUGH = {"nn.functional.hardsigmoid"}
# PyTorch 2.10 predicts other strides for this than it gives.
MISJUDGED = {"nn.functional.max_unpool2d"}
# Any of several equal elements may come first, and so get the gradient.
UNSTABLE = re.compile(r"^(topk|(arg|m)?sort|(nan)?quantile)$")


# `observe` sets the seed, since doing so in the function would end its graph.
opinfo.wrapper_set_seed = lambda op, *args, **named: op(*args, **named)


def list_tensors(tree):
    return [x for x in tree_leaves(tree) if torch.is_tensor(x)]


def list_samples(op, dtype):
    """Shuffled, but with those first whose input has dimensions and elements."""
    if dtype not in op.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    with_gradient = dtype.is_floating_point and op.supports_autograd
    samples = [
        (sample.input, tuple(sample.args), dict(sample.kwargs))
        for sample in op.sample_inputs_func(op, "cpu", dtype, with_gradient)
    ]
    random.Random(op.full_name).shuffle(samples)
    return sorted(
        samples, key=lambda s: any(x.numel() < 2 for x in list_tensors(s[0])[:1])
    )


def refill(sample, numbers, share):
    """A copy, with that share of its floats drawn from `numbers`."""
    generator = torch.Generator().manual_seed(0)

    def copy(x):
        if x.layout != torch.strided:
            return x.detach().clone().requires_grad_(x.requires_grad)
        # All of the storage, which `as_strided` can read.
        flat = x.detach().as_strided(
            [x.untyped_storage().nbytes() // x.itemsize], [1], 0
        )
        flat = flat.clone()
        if numbers and x.is_floating_point():
            picks = torch.randint(len(numbers), flat.shape, generator=generator)
            is_drawn = torch.rand(flat.shape, generator=generator) < share
            flat = torch.tensor(numbers, dtype=x.dtype)[picks].where(is_drawn, flat)
        y = flat.as_strided(x.shape, x.stride(), x.storage_offset())
        return y.detach().requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, copy, sample)


def observe(function, sample):
    torch.manual_seed(0)
    results = function(*sample)
    leaves = [x for x in list_tensors(sample) if x.requires_grad]
    used = [y for y in list_tensors(results) if y.requires_grad]
    if not (leaves and used):
        return results, []
    cotangents = [
        y.detach()
        if y.layout != torch.strided
        else torch.linspace(-1, 2, y.numel()).view(y.shape).to(y.dtype)
        for y in used
    ]
    return results, torch.autograd.grad(used, leaves, cotangents, allow_unused=True)


def describe(x):
    if not torch.is_tensor(x):
        return type(x)
    is_strided = x.layout == torch.strided and x.numel()
    strides = (
        [k for n, k in zip(x.shape, x.stride(), strict=True) if n > 1]
        if is_strided
        else None
    )
    return x.shape, x.dtype, x.requires_grad, strides


def assert_near(ours, eager, wide, tolerance, is_gradient=False):
    """`wide` is eager's result in f32 for half types, which is as right as its own."""
    if not (
        torch.is_tensor(eager) and (eager.is_floating_point() or eager.is_complex())
    ):
        if wide is None or not torch.equal(
            torch.as_tensor(ours), torch.as_tensor(wide)
        ):
            torch.testing.assert_close(ours, eager, equal_nan=True)
        return
    ours, eager = ours.detach().to_dense(), eager.detach().to_dense()
    tolerance = max(tolerance, TOLERANCES.get(eager.dtype, 1e-3))
    if wide is not None:
        is_near = torch.isclose(
            ours.double(), wide.detach().to_dense().double(), tolerance, tolerance, True
        )
        ours = eager.where(is_near, ours)
    if is_gradient:
        # Where there is no derivative, any number will do.
        ours = ours.where(eager.isfinite(), eager)
    torch.testing.assert_close(
        ours, eager, rtol=tolerance, atol=tolerance, equal_nan=True
    )


def widen(x):
    is_half = x.dtype == torch.bfloat16
    return x.detach().float().requires_grad_(x.requires_grad) if is_half else x


def is_refused_by_dynamo(function, sample, is_symbolic):
    """With a backend that compiles nothing."""
    torch.compiler.reset()
    try:
        optimize(function, lambda graph, _: graph.forward, {}, True, is_symbolic)(
            *sample
        )
    except Exception:
        return True
    return False


def check_sample(op, sample, dtype, is_symbolic):
    """Says where it ran."""

    def function(first, rest, named):
        results = op.op(first, *rest, **named)
        results = results if isinstance(results, tuple | list) else [results]
        # A view alone would be left to PyTorch.
        return [y.clone() if torch.is_tensor(y) else y for y in results]

    torch.compiler.reset()
    compilation = Compilation()
    compiled = optimize(
        function, compile_captured, {"compilation": compilation}, True, is_symbolic
    )
    fillings = {
        "its own values": ([], 0),
        "ties": ([0.0, 0.0, 0.5, -0.5, 1.0, -1.0, 2.0, 3.0, -3.0, 6.0], 1),
        "NaN and infinity": ([math.nan, math.inf, -math.inf, -math.inf], 0.3),
    }
    for name, filling in fillings.items():
        is_own, is_finite = not filling[0], all(map(math.isfinite, filling[0]))
        if op.name in CASTS and not is_finite:
            break
        if not is_own and (compilation.fallbacks or not compilation.parts):
            break
        try:
            expected, gradients = observe(function, refill(sample, *filling))
        except Exception:
            if is_own:
                return "refused by eager mode"
            continue
        wide = itertools.repeat(None), itertools.repeat(None)
        if dtype == torch.bfloat16:
            widened = tree_map_only(torch.Tensor, widen, refill(sample, *filling))
            wide = observe(function, widened)
        try:
            try:
                results, found = observe(compiled, refill(sample, *filling))
            except Exception:
                if is_refused_by_dynamo(
                    function, refill(sample, *filling), is_symbolic
                ):
                    return "not handed over"
                raise
            if op.name in MISJUDGED:
                expected = [y.contiguous() for y in expected]
                results = [y.contiguous() for y in results]
            assert list(map(describe, results)) == list(map(describe, expected))
            assert [g is None for g in found] == [g is None for g in gradients]
            sources = [part.callee.program.source for part in compilation.parts]
            if UNSPECIFIED.search(op.name) or any(b"fold_seed" in s for s in sources):
                break
            if REORDERED.search(op.name) and not is_finite:
                pairs = zip(results, expected, strict=True)
                results = [ours.where(ours.isfinite(), eager) for ours, eager in pairs]
            if PADDED.search(op.name):
                pairs = zip(results, expected, strict=True)
                results = [eager.where(eager.isnan(), ours) for ours, eager in pairs]
            if UNSTABLE.search(op.name) and (dtype != torch.float64 or not is_own):
                results, found = results[: op.name != "argsort"], []
            tolerance = max(TOLERANCES.get(dtype, 0), 1e-7 * (op.name in ROUGH))
            for pair in zip(results, expected, wide[0], strict=False):
                assert_near(*pair, tolerance)
            if is_finite:
                for pair in zip(found, gradients, wide[1], strict=False):
                    assert_near(*pair, tolerance, is_gradient=True)
        except Exception as error:
            shown = tree_map_only(
                torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", sample
            )
            raise AssertionError(
                f"{shown}, {is_symbolic=}, on {name}: {error}"
            ) from error
    if compilation.fallbacks:
        return "fell back"
    return "compiled" if compilation.parts else "not handed over"


@pytest.mark.parametrize("op", opinfo.op_db, ids=lambda op: op.full_name)
def test_op(op, record_property):
    types = torch.float64, *OTHER_TYPES
    listed = [(dtype, s) for dtype in types if (s := list_samples(op, dtype))]
    if not listed:
        pytest.skip("it has no real samples on the CPU")
    (dtype, samples), *others = listed
    first = check_sample(op, samples[0], dtype, False)
    places = [first]
    if first == "compiled":
        rng = random.Random(op.full_name)
        if SAMPLES == "all":
            cases = [(dtype, s) for s in samples[1:]]
            cases += [(kind, s) for kind, some in others for s in (some[0], some[-1])]
        else:
            cases = [
                (dtype, s) for s in rng.sample(samples, min(len(samples), int(SAMPLES)))
            ]
            cases += [
                (kind, some[0]) for kind, some in rng.sample(others, len(others[:1]))
            ]
        places += [
            check_sample(op, sample, kind, k % 3 == 0)
            for k, (kind, sample) in enumerate(cases)
        ]
    record_property("places", places)
    if f"{op.full_name}?" not in COMPILED:
        assert (first == "compiled") == (op.full_name in COMPILED), f"it {first}"
