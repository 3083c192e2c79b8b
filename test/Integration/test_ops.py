"""Runs every row of the op table in each way that it can be run."""

import functools
import re

import numpy as np
import pytest
from harness import ROOT, Draw, Tensor, assert_same, needs_harness, run
from op_table import IDS, ROWS, RULEBOOK

each_row = pytest.mark.parametrize("number", range(len(ROWS)), ids=IDS)

WITHOUT_GRADIENT = {
    *(
        "argmax",
        "fold_seed",
        "indices",
        "iota",
        "print",
        "random_normal",
        "random_uniform",
    ),
    *("rulebook_pairs", "stop_gradient", "value_and_grad", "vjp"),
}


def test_the_table_has_every_differentiable_op():
    reference = (ROOT / "docs/ops.md").read_text()
    documented = set(re.findall(r"^### `sgrad\.(\w+)`", reference, re.MULTILINE))
    internal = {"sample"}
    assert documented - WITHOUT_GRADIENT - internal == {row.op for row in ROWS}


@functools.cache
def get_cotangents(number):
    """At each result's pattern. A byproduct gets zeros: it has no gradient."""
    row, draw = ROWS[number], Draw(number)
    results = sorted(run(row.function(), row.operands).outputs.items())
    floats = [tensor for _, tensor in results if tensor.is_float]
    weights = [1] * len(floats) if row.op == "batch_norm" else [1, 0]
    return [
        Tensor(np.array(weight * draw.dense(*t.data.shape).data), t.layout, t.mask)
        for t, weight in zip(floats, weights, strict=False)
    ]


def differentiate(number, *flags, dtype=np.float64, dynamic=False, cuda=False):
    row = ROWS[number].to(dtype)
    cotangents = [cotangent.to(dtype) for cotangent in get_cotangents(number)]
    program = row.function(dynamic=dynamic)
    return run(
        program, row.operands, *flags, wrt=row.wrt, cotangents=cotangents, cuda=cuda
    )


@functools.cache
def get_checked(number):
    return differentiate(number, "--check-grad")


@each_row
def test_gradient_matches_finite_differences(number):
    assert get_checked(number).stdout.count("agrees") == len(ROWS[number].wrt)


@each_row
def test_second_derivative_matches_finite_differences(number):
    row, cotangents = ROWS[number], get_cotangents(number)
    inputs = [*row.operands, *cotangents]
    types = [value.type() for value in inputs]
    gradients = [types[i] for i in row.wrt]
    results = [t for t in row.result_types() if t != RULEBOOK]
    names = ", ".join(f"%r#{len(results) + i}" for i in range(len(gradients)))
    program = f"""{row.function("f")}
    func.func @main({", ".join(f"%a{i}: {t}" for i, t in enumerate(types))}) -> ({", ".join(gradients)}) {{
      %r:{len(results + gradients)} = sgrad.vjp @f({", ".join(f"%a{i}" for i in range(len(types)))})
          {{wrt = array<i64: {", ".join(map(str, row.wrt))}>}}
          : ({", ".join(types)}) -> ({", ".join(results + gradients)})
      return {names} : {", ".join(gradients)}
    }}"""
    wrt = [*row.wrt, len(row.operands)]
    assert run(program, inputs, "--check-grad", wrt=wrt).stdout.count("agrees") == len(
        wrt
    )


@each_row
def test_f32_with_dynamic_sizes(number):
    dtype = np.float32 if ROWS[number].same_in_f32 else np.float64
    assert_same(
        differentiate(number, dtype=dtype, dynamic=True), get_checked(number), 2e-5
    )


@each_row
def test_unoptimised(number):
    assert_same(differentiate(number, "-O0"), get_checked(number), 1e-11)


@needs_harness
@each_row
def test_cuda_harness(number):
    assert_same(
        differentiate(number, cuda=True, dynamic=number % 2), get_checked(number), 1e-11
    )
