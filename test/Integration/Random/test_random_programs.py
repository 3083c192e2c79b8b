"""Seeded programs: optimised beside unoptimised, and beside finite differences."""

import os
import random

import pytest
from harness import Draw, assert_same, needs_harness, run

PROGRAMS = int(os.environ.get("SGRAD_PROGRAMS", 30))

# Features, their transpose, a square matrix, a sparse one, a column, a row, a bias,
# weights, a number and a list of rows.
TYPES = {
    "X": "tensor<Nx4xf64>",
    "T": "tensor<4xNxf64>",
    "M": "tensor<NxNxf64>",
    "A": "tensor<NxNxf64, #CSR>",
    "Z": "tensor<NxNxf64, #CSC>",
    "C": "tensor<Nx1xf64>",
    "R": "tensor<1xNxf64>",
    "B": "tensor<4xf64>",
    "W": "tensor<4x4xf64>",
    "S": "tensor<f64>",
    "K": "tensor<Nxi64>",
    "i": "i64",
}
UNARY = [
    "tanh",
    "sin",
    "relu",
    "neg",
    "atan",
    "elu",
    "leaky_relu {negative_slope = 0.3}",
]
# Each is the result's kind, the op, and the operands' kinds.
RULES = [
    *((kind, op, kind) for kind in "XMA" for op in UNARY),
    *((kind, op, kind * 2) for kind in "XMA" for op in ("add", "sub", "mul")),
    *(
        (kind, "mul", kind + other)
        for kind, others in (("X", "CSB"), ("A", "MCRS"), ("M", "S"))
        for other in others
    ),
    *(("X", "matmul", kinds) for kinds in ("AX", "AX", "ZX", "MX", "XW")),
    *(("X", f'aggregate {{kind = "{kind}"}}', "AX") for kind in ("mean", "max")),
    *(
        (kind, f"{op} {{dim = {dim}}}", kind)
        for kind in "XA"
        for op in ("softmax", "log_softmax")
        for dim in (0, 1)
    ),
    *((to, "transpose", of) for of, to in ("XT", "TX", "AA", "AZ", "MM", "CR")),
    *(
        ("C", f"{op} {{dims = array<i64: 1>, keep_dims = true}}", of)
        for op, of in (("sum", "A"), ("mean", "X"), ("max", "X"))
    ),
    *((kind, "dropout {p = 0.25}", kind + "i") for kind in "XA"),
    ("X", "add", "XB"),
    ("X", "bias_add", "XB"),
    ("X", "addmm {alpha = 0.5, beta = 2.0}", "BAX"),
    ("X", "gather", "XK"),
    ("X", "scatter_add", "XKX"),
    ("X", "sigmoid", "X"),
    ("T", "matmul", "TA"),
    ("M", "matmul", "XT"),
    ("M", "add", "CR"),
    ("M", "add", "AM"),
    ("M", "to_dense", "A"),
    ("A", "mask_as", "MA"),
    ("A", "mask_as", "MA"),
    ("A", "mask_as", "ZA"),
    ("A", "masked_matmul", "XTA"),
    ("A", "matmul", "AA"),
    ("A", "convert", "Z"),
    ("Z", "convert", "A"),
    ("B", "sum {dims = array<i64: 0>}", "X"),
    ("W", "matmul", "TX"),
    ("S", "mean", "A"),
    ("S", "mse_loss", "XX"),
]
PARAMETERS = "AAXXWBKi"


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.count = [], 0

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, text):
        name = self.name()
        self.lines.append(f"{name} = {text}")
        return name

    def value(self, kind, depth, scope):
        """An existing value of `kind`, or an expression up to `depth` deep."""
        known = scope.setdefault(kind, [])
        rules = [rule for rule in RULES if rule[0] == kind]
        if known and (depth <= 0 or not rules or self.random.random() < 0.15):
            return self.random.choice(known)
        if kind in "XA" and self.random.random() < 0.2:
            known.append(self.region(kind, depth - 1, scope))
            return known[-1]
        _, op, kinds = self.random.choice(
            [r for r in rules if depth > 0 or kind not in r[2]]
        )
        operands = [self.value(other, depth - 1, scope) for other in kinds]
        op, _, attrs = op.partition(" ")
        types = ", ".join(TYPES[other] for other in kinds)
        known.append(
            self.emit(
                f"sgrad.{op} {', '.join(operands)} {attrs} : ({types}) -> {TYPES[kind]}"
            )
        )
        return known[-1]

    def block(self, kind, depth, scope, carried=None):
        inner = {key: list(values) for key, values in scope.items()}
        if carried:
            inner[kind] = [carried]
        # Bounded, so that a loop does not blow up.
        result = self.emit(
            f"sgrad.tanh {self.value(kind, depth, inner)} : ({TYPES[kind]}) -> {TYPES[kind]}"
        )
        self.lines.append(f"scf.yield {result} : {TYPES[kind]}")

    def region(self, kind, depth, scope):
        type_ = TYPES[kind]
        if self.random.random() < 0.4:
            result = self.emit(
                f"scf.if {self.random.choice(['%yes', '%no'])} -> ({type_}) {{"
            )
            self.block(kind, depth, scope)
            self.lines.append("} else {")
            self.block(kind, depth, scope)
            self.lines.append("}")
            return result
        start, carried = self.value(kind, depth - 1, scope), self.name()
        end = self.random.choice(["%c0", "%trips", "%trips"])
        result = self.emit(
            f"scf.for {self.name()} = %c0 to {end} step %c1 iter_args({carried} = {start}) -> ({type_}) {{"
        )
        self.block(kind, depth, scope, carried)
        self.lines.append(self.random.choice(["}", "} {sgrad.checkpoint}"]))
        return result

    def program(self):
        scope = {}
        for i, kind in enumerate(PARAMETERS):
            scope.setdefault(kind, []).append(f"%p{i}")
        results = [self.value(kind, 4, scope) for kind in "XA"]
        parameters = ", ".join(
            f"%p{i}: {TYPES[kind]}" for i, kind in enumerate(PARAMETERS)
        )
        body = "\n".join(self.lines)
        text = f"""func.func @main({parameters}, %trips: index, %yes: i1, %no: i1) -> ({TYPES["X"]}, {TYPES["A"]}) {{
            %c0 = arith.constant 0 : index
            %c1 = arith.constant 1 : index
            {body}
            return {", ".join(results)} : {TYPES["X"]}, {TYPES["A"]}
        }}"""
        return text.replace("Nx", self.random.choice(["6x", "?x"]))


def differentiate(seed, *flags, cuda=False):
    draw = Draw(seed)
    inputs = [
        draw.sparse("csr", 6, 6),
        draw.sparse("csr", 6, 6),
        draw.dense(6, 4),
        draw.dense(6, 4),
    ]
    inputs += [draw.dense(4, 4), draw.dense(4), draw.indices(6, 6), seed, 2, 1, 0]
    cotangents = [draw.dense(6, 4), draw.dense(6, 6)]
    return run(
        Generator(seed).program(),
        inputs,
        *flags,
        wrt=range(6),
        cotangents=cotangents,
        cuda=cuda,
    )


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_program(seed):
    optimised = differentiate(seed, "--check-grad")
    assert optimised.stdout.count("agrees") == 6
    assert_same(optimised, differentiate(seed, "-O0"), 1e-9)


@needs_harness
@pytest.mark.parametrize("seed", range(PROGRAMS // 5))
def test_program_under_the_cuda_harness(seed):
    assert_same(differentiate(seed, cuda=True), differentiate(seed), 1e-9)
