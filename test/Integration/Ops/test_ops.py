"""Runs every row of the op table in each way that it can be run."""

import functools
import re

import numpy as np
import oracle
import pytest
from harness import (
    ROOT,
    Draw,
    Run,
    Tensor,
    assert_same,
    assert_tangents_match,
    needs_harness,
    run,
)
from op_table import ROWS, ROWS_WITHOUT_GRADIENT, RULEBOOK


def get_ids(rows):
    return [f"{i}-{row.op}" for i, row in enumerate(rows)]


each_row = pytest.mark.parametrize("number", range(len(ROWS)), ids=get_ids(ROWS))


def test_the_table_has_every_op():
    reference = (ROOT / "docs/reference/ops.md").read_text()
    documented = set(re.findall(r"^### `sgrad\.(\w+)`", reference, re.MULTILINE))
    tested_elsewhere = {"jvp", "print", "value_and_grad", "vjp"}
    tabled = {row.op for row in ROWS + ROWS_WITHOUT_GRADIENT}
    assert documented - tested_elsewhere == tabled == set(oracle.REFERENCES)


@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [
        (0, 0, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        (2**128 - 1, 2**64 - 1, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            0x03707344_13198A2E_85A308D3_243F6A88,
            0x299F31D0_A4093822,
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_the_reference_philox_gives_the_published_answers(counter, key, words):
    assert oracle.draws.philox(counter, key) == [int(w, 16) for w in words.split()]


def assert_matches_reference(outputs, row):
    expected = {f"result{i}": y for i, y in enumerate(oracle.evaluate(row))}
    results = {name: y for name, y in outputs.items() if name.startswith("result")}
    tolerance = 2e-5 if outputs["result0"].data.dtype == np.float32 else 1e-11
    assert_same(Run(0, "", "", results), Run(0, "", "", expected), tolerance)
    for name, y in results.items():
        assert y.is_float or np.array_equal(y.data, expected[name].data), name


@functools.cache
def get_results(number):
    return run(ROWS[number].function(), ROWS[number].operands).outputs


@each_row
def test_values_match_the_reference(number):
    """Both alone and beside the gradients, which are compiled differently."""
    assert_matches_reference(get_results(number), ROWS[number])
    assert_matches_reference(get_checked(number).outputs, ROWS[number])


@pytest.mark.parametrize("cuda", [False, pytest.param(True, marks=needs_harness)])
@pytest.mark.parametrize(
    "row", ROWS_WITHOUT_GRADIENT, ids=get_ids(ROWS_WITHOUT_GRADIENT)
)
def test_values_without_a_gradient_match_the_reference(row, cuda):
    assert_matches_reference(run(row.function(), row.operands, cuda=cuda).outputs, row)


@functools.cache
def get_cotangents(number):
    """At each result's pattern. A byproduct gets zeros: it has no gradient."""
    row, draw = ROWS[number], Draw(number)
    results = sorted(get_results(number).items())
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
def test_forward_mode_matches_reverse_mode(number):
    row, draw = ROWS[number], Draw(number)
    tangents = [draw.dense(*row.operands[i].data.shape) for i in row.wrt]
    program = row.function(dynamic=number % 2)
    forward = run(program, row.operands, wrt=row.wrt, tangents=tangents)
    assert_tangents_match(
        forward, tangents, get_checked(number), get_cotangents(number)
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
