"""A message names what the user wrote, whatever the compiler has made of it."""

import re

import numpy as np
import pytest
from harness import Draw, refusal
from programs import main

DRAW = Draw(0)
MASK = DRAW.sparse("csr", 4, 4)
ATTENTION = """
    %scores = sgrad.masked_matmul %x, %y, %a : (!m, !m, !a) -> !a
    %weights = sgrad.softmax %scores : (!a) -> !a
    %r = sgrad.matmul %weights, %z : (!a, !m) -> !m"""
MASKED = """
    %product = sgrad.matmul %x, %y : (!m, !m) -> !m
    %sum = sgrad.add %product, %z : (!m, !m) -> !m
    %masked = sgrad.mask_as %sum, %a : (!m, !a) -> !a
    %r = sgrad.to_dense %masked : (!a) -> !m"""


def refuse(body, shapes, *flags, **options):
    program = main("(%a: !a, %x: !m, %y: !m, %z: !m) -> !m", body + "\n%r")
    inputs = [MASK, *(DRAW.dense(*shape) for shape in shapes)]
    return re.search(r"model\.mlir:.*", refusal(program, inputs, *flags, **options))[0]


@pytest.mark.parametrize(
    ("body", "shapes", "op"),
    [
        (ATTENTION, [(5, 2), (2, 4), (4, 3)], "masked_matmul"),
        (ATTENTION, [(4, 2), (3, 4), (4, 3)], "masked_matmul"),
        (ATTENTION, [(4, 2), (2, 4), (5, 3)], "matmul"),
        (MASKED, [(4, 2), (3, 4), (4, 4)], "matmul"),
        (MASKED, [(4, 2), (2, 4), (4, 5)], "add"),
        (MASKED, [(5, 2), (2, 4), (5, 4)], "mask_as"),
    ],
)
def test_optimising_does_not_change_a_message(body, shapes, op):
    message = refuse(body, shapes)
    assert f"'sgrad.{op}' op" in message
    assert message == refuse(body, shapes, "-O0")


@pytest.mark.parametrize(
    ("body", "op"),
    [
        (
            "%r = linalg.matmul ins(%a, %x : !a, !m) outs(%y : !m) -> !m",
            "linalg.matmul",
        ),
        ("%r = tensor.concat dim(1) %x, %y : (!m, !m) -> !m", "tensor.concat"),
    ],
)
def test_an_upstream_op_keeps_its_name(body, op):
    assert f"'{op}' op" in refuse(body, [(5, 2), (4, 2), (1, 1)])


def test_a_wrong_cotangent_names_the_function():
    message = refuse(
        "%r = sgrad.neg %x : (!m) -> !m",
        [(2, 2)] * 3,
        wrt=[1],
        cotangents=[np.ones((3, 2))],
    )
    assert "'main'" in message and "vjp" not in message


@pytest.mark.parametrize(
    ("op", "advice"),
    [
        ("sum %x {dims = [1]}", "array<i64: 1>"),
        ("softplus %x {beta = 2}", "2.0"),
        ('mse_loss %x {reduction = "sum"}', "#sgrad.reduction<"),
        ("rleu %x", "did you mean 'sgrad.relu'?"),
        ("log_sofmax %x", "did you mean 'sgrad.log_softmax'?"),
        ("ReLU %x", "did you mean 'sgrad.relu'?"),
    ],
)
def test_a_misspelling_gets_advice(op, advice):
    assert advice in refuse(f"%r = sgrad.{op} : (!m) -> !m", [(1, 1)] * 3)
