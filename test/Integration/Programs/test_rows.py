"""Kernels that take rows through several ops, and loops over short rows."""

import json
import os

import numpy as np
import pytest
from harness import Draw, assert_close, assert_same, needs_harness, run
from programs import devices, main
from row_programs import RowProgram
from scipy import special

FIRST = int(os.environ.get("SGRAD_FIRST", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("SGRAD_PROGRAMS", 16)))
SOFTMAX = main(
    "(%x: !m, %b: !v) -> !m",
    """%y = sgrad.add %x, %b : (!m, !v) -> !m
    %z = sgrad.tanh %y : (!m) -> !m
    %r = sgrad.softmax %z : (!m) -> !m
    %r""",
)


def differentiate(program, *flags, cuda=False):
    draw = Draw(0)
    cotangents = [draw.dense(*r.data.shape).to(program.dtype) for r in program.results]
    return run(
        program.text,
        program.inputs,
        *flags,
        wrt=program.wrt,
        cotangents=cotangents,
        cuda=cuda,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(seed):
    program = RowProgram(seed)
    forward = run(program.text, program.inputs)
    for k, result in enumerate(program.results):
        assert_close(forward[f"result{k}"], result.data, 1e-9, program.text)
    assert_same(differentiate(program), differentiate(program, "-O0"), 1e-9)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_bits_do_not_depend_on_the_threads(seed):
    program = RowProgram(seed, [np.float32, np.float64][seed % 4 == 0])
    one, many = (differentiate(program, f"--threads={n}") for n in (1, 5))
    assert_same(one, many, 0)


@needs_harness
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_random_program_under_the_cuda_harness(seed):
    dtype, tolerance = [(np.float32, 1e-4), (np.float64, 1e-9)][seed % 4 == 0]
    program = RowProgram(seed, dtype)
    assert_same(differentiate(program, cuda=True), differentiate(program), tolerance)


@devices
@pytest.mark.parametrize(
    "shape",
    [(0, 5), (70, 0), (0, 0), (1, 3000), (2, 5000), (2500, 1), (700, 3), (70, 63)],
)
def test_a_softmax_of_any_size(shape, cuda):
    x, bias = Draw(0).dense(*shape), Draw(1).dense(shape[1])
    expected = special.softmax(np.tanh(x.data + bias.data), 1) if all(shape) else x.data
    assert_close(run(SOFTMAX, [x, bias], cuda=cuda)["result0"], expected, 1e-13)


def test_a_loss_stores_no_rows():
    program = main(
        "(%x: !m, %labels: !k) -> !s",
        """%p = sgrad.log_softmax %x : (!m) -> !m
        %r = sgrad.nll_loss %p, %labels : (!m, !k) -> !s
        %r""",
    )
    x, labels = Draw(0).dense(1000, 500), Draw(1).indices(500, 1000)
    done = run(program, [x, labels], "--benchmark=1")
    picked = special.log_softmax(x.data, 1)[np.arange(1000), labels.data]
    assert_close(done["result0"], -picked.mean(), 1e-13)
    assert json.loads(done.stdout)["peak_bytes"] < 1.1 * x.data.nbytes
