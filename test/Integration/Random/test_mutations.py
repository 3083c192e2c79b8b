"""Whatever is done to a program's types, attributes and data, it runs or is refused.

For a long run, set SGRAD_MUTATIONS to a larger count, and SGRAD_FIRST to a new seed.
"""

import functools
import os
import random
import re
from dataclasses import replace

import numpy as np
import pytest
from harness import Draw, Scalar, Tensor, attempt
from op_table import ROWS, Result
from programs import UPSTREAM, UPSTREAM_INPUTS, upstream_program

FIRST = int(os.environ.get("SGRAD_FIRST", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("SGRAD_MUTATIONS", 250)))
INTEGERS = [0, 0, 1, 2, 3, 7, -1, -2, 977, 2**30, 2**31, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 1.0, 1e-300, 1e300]


def resize(x, shape):
    if not x.layout:
        return Tensor(np.resize(x.data, shape))
    rank = min(x.mask.ndim, len(shape))
    if rank == 0:
        return Tensor(np.resize(x.data, shape))
    return Tensor(
        np.resize(x.data, shape),
        x.layout if rank == x.mask.ndim else "coo",
        np.resize(x.mask, shape[:rank]),
    )


def mutate_shape(r, shape, sizes):
    shape = list(shape)
    place = r.randrange(len(shape) + 1)
    choice = r.random()
    if place == len(shape) or choice < 0.15:
        shape.insert(place, r.choice(sizes))
    elif choice < 0.3:
        del shape[place]
    else:
        shape[place] = r.choice(sizes)
    return tuple(shape)


def pick_layout(r, rank):
    sparse_rank = r.randint(0, rank)
    layouts = {0: [None], 1: ["coo"], 2: ["coo", "csr", "csc"]}.get(
        sparse_rank, ["coo", "csr"]
    )
    return r.choice(layouts), sparse_rank


def mutate_operand(r, x):
    if isinstance(x, Scalar):
        return Scalar(
            x.element, r.randint(0, 1) if x.element == "i1" else r.choice(INTEGERS)
        )
    choice = r.random()
    if choice < 0.4:
        return resize(x, mutate_shape(r, x.data.shape, [0, 0, 1, 2, 3, 5]))
    if choice < 0.6 and x.is_float:
        layout, rank = pick_layout(r, x.data.ndim)
        mask = Draw(r.randrange(99)).random.random(x.data.shape[:rank]) < r.choice(
            [0, 0.5, 1]
        )
        return Tensor(x.data, layout, mask if layout else None)
    if choice < 0.7:
        with np.errstate(all="ignore"):
            return replace(
                x, data=x.data.astype(r.choice(["float32", "int32", "int64", "bool"]))
            )
    data = x.data.copy()
    if data.size:
        odd = [np.nan, np.inf, -np.inf, 0, 1e30] if x.is_float else INTEGERS
        data.flat[r.randrange(data.size)] = np.array(r.choice(odd)).astype(data.dtype)
    return replace(x, data=data)


def mutate_result(r, result):
    if not isinstance(result, Result):
        return result
    if r.random() < 0.5:
        layout, rank = pick_layout(r, len(result.shape))
        return replace(result, layout=layout, sparse_rank=rank)
    shape = mutate_shape(r, result.shape, [None, 0, 1, 2, 3, 4, 5, 2**40])
    return (
        replace(result, shape=shape)
        if len(shape) >= result.sparse_rank
        else Result(shape)
    )


def mutate_attr(r, value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, list):
        return list(mutate_shape(r, value, INTEGERS))
    if isinstance(value, str):
        return r.choice(["none", "sum", "mean", "max"])
    return r.choice(FLOATS if isinstance(value, float) else INTEGERS)


def mutate(r, row):
    choice = r.random()
    if choice < 0.25:
        # One size, wherever it occurs, so that the operands still agree.
        sizes = [
            size for x in row.operands if isinstance(x, Tensor) for size in x.data.shape
        ]
        old, new = r.choice(sizes or [1]), r.choice([0, 0, 1, 9])
        operands = [
            resize(x, [new if size == old else size for size in x.data.shape])
            if isinstance(x, Tensor)
            else x
            for x in row.operands
        ]
        return replace(row, operands=operands)
    if choice < 0.5 and row.attrs:
        key = r.choice(list(row.attrs))
        return replace(row, attrs={**row.attrs, key: mutate_attr(r, row.attrs[key])})
    field, change = (
        ("operands", mutate_operand) if choice < 0.85 else ("results", mutate_result)
    )
    items = list(getattr(row, field))
    place = r.randrange(len(items))
    items[place] = change(r, items[place])
    return replace(row, **{field: items})


SIBLINGS = [
    "arith.addf arith.mulf arith.divf arith.remf arith.maximumf math.powf",
    "arith.addi arith.muli arith.divsi arith.remui arith.ceildivsi arith.shli arith.shrsi",
    "linalg.matmul linalg.add linalg.div linalg.conv_2d",
    "affine.min affine.max",
    "floordiv ceildiv mod",
    "parallel reduction",
    "!v !m !a tensor<4x4xf64> tensor<0x?xf64>",
    "f64 f32 i32 i1 index",
]


def mutate_text(r, program):
    """Changes one word of @main's body, or every occurrence of it."""
    start = program.index("{", program.index("@main"))
    words = list(re.finditer(r"[%!]?[\w.]+", program[start:]))
    while True:
        word = r.choice(words)
        if word[0].isdigit():
            others = [str(number) for number in INTEGERS]
        elif word[0].startswith("%"):
            others = [w[0] for w in words[: words.index(word)] if w[0].startswith("%")]
        else:
            others = [
                w for kin in map(str.split, SIBLINGS) if word[0] in kin for w in kin
            ]
        if others and not program[start + word.end() :].startswith(" ="):
            break
    head, tail = program[: start + word.start()], program[start + word.start() :]
    count = r.choice([1, 1, 1, 0])
    return head + re.sub(
        re.escape(word[0]) + r"\b", r.choice(others), tail, count=count
    )


def run_or_refuse(r, program, inputs, wrt):
    """The message of a refusal, or an empty one."""
    flags = ["--memory-limit=64M", *r.choice([[], [], ["-O0"]])]
    # Each result is its own cotangent, which needs no knowledge of its shape.
    result = attempt(program, inputs, *flags)
    cotangents = [t for _, t in sorted(result.outputs.items()) if t.is_float]
    if result.status == 0 and wrt:
        result = attempt(program, inputs, *flags, wrt=wrt, cotangents=cotangents)
    assert result.status in (0, 1), f"{result.stderr}\n{program}"
    if result.status == 1:
        assert re.search(
            r"(model\.mlir:\d+:\d+|input\d).*error|error.*input\d", result.stderr
        ), result.stderr
    return result.stderr if result.status else ""


@functools.cache
def try_op(seed):
    r = random.Random(seed)
    row = r.choice(ROWS)
    for _ in range(r.choice([1, 1, 2])):
        row = mutate(r, row)
    program = row.function(dynamic=r.random() < 0.5)
    return program, run_or_refuse(r, program, row.operands, row.wrt)


@pytest.mark.parametrize("seed", SEEDS)
def test_op(seed):
    program, message = try_op(seed)
    # What the compiler builds must be valid, whatever it was given.
    assert not re.search(
        r"'(linalg|memref|tensor|llvm|arith|scf|sgrad_rt)\.", message
    ), f"{message}\n{program}"


@functools.cache
def try_upstream_program(seed):
    r = random.Random(seed)
    program = mutate_text(r, upstream_program(r.choice(list(UPSTREAM))))
    inputs = list(UPSTREAM_INPUTS)
    if r.random() < 0.2:
        inputs[0] = resize(inputs[0], [r.choice([0, 1, 4, 5]) for _ in range(2)])
    return program, run_or_refuse(r, program, inputs, [0, 1])


@pytest.mark.parametrize("seed", SEEDS)
def test_upstream_program(seed):
    program, message = try_upstream_program(seed)
    assert not re.search(r"'(memref|llvm|sgrad_rt)\.|legalize", message), (
        f"{message}\n{program}"
    )


@pytest.mark.parametrize(
    ("mutant", "share"), [(try_op, 0.4), (try_upstream_program, 0.2)]
)
def test_enough_mutants_run(mutant, share):
    """A compiler that refused everything would pass the tests above. About half of
    the op mutants are valid, and over a quarter of the others."""
    ran = sum(not mutant(seed)[1] for seed in SEEDS)
    assert ran >= share * len(SEEDS), f"only {ran} of {len(SEEDS)} ran"
