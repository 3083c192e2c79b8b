"""Random programs against an independent reference, by every way of compiling them."""

import os

import numpy as np
import pytest
from edge_programs import EdgeProgram
from harness import PREAMBLE, Scalar, Tensor, needs_harness, run
from wild_programs import Program

FIRST = int(os.environ.get("SGRAD_FIRST", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("SGRAD_PROGRAMS", 40)))


class Reference:
    """What a program gives, and how far rounding can move each element."""

    def __init__(self, program):
        self.program = program
        results, gradients = program.evaluate()
        self.masks = [node.mask for node in results]
        self.exact = [node.data for node in results] + gradients
        self.slack = [np.zeros(data.shape) for data in self.exact]
        for trial in range(4):
            results, gradients = program.evaluate(np.random.default_rng(trial))
            noisy = [node.data for node in results] + gradients
            for slack, exact, other in zip(self.slack, self.exact, noisy, strict=True):
                with np.errstate(invalid="ignore"):
                    same = (exact == other) | (np.isnan(exact) & np.isnan(other))
                    np.maximum(slack, np.where(same, 0, abs(exact - other)), out=slack)

    def check(self, outputs):
        """`outputs` holds the results as `Tensor`s, and perhaps then the gradients."""
        for k, actual in enumerate(outputs):
            exact, slack = self.exact[k], self.slack[k]
            what = f"output {k} of\n{self.program.text}"
            assert actual.data.shape == exact.shape, what
            compared = np.isfinite(slack)
            if k < len(self.masks):
                np.testing.assert_array_equal(actual.mask, self.masks[k], what)
            else:
                # The optimiser skips masked-out elements, whose NaN the reference spreads.
                compared &= np.isfinite(exact)
            close = np.isclose(
                actual.data,
                exact,
                1e-9,
                np.nan_to_num(1e3 * slack + 1e-11),
                equal_nan=True,
            )
            assert close[compared].all(), f"{actual.data}\n!=\n{exact}\n{what}"


def run_tool(program, *flags, differentiate=True, cuda=False):
    wrt = program.wrt if differentiate else []
    cotangents = program.cotangents if wrt else []
    outputs = run(
        program.text, program.inputs, *flags, wrt=wrt, cotangents=cotangents, cuda=cuda
    ).outputs
    results = [outputs[f"result{k}"] for k in range(len(program.results))]
    return results + [outputs[f"grad{i}"] for i in wrt]


def run_split(program):
    """As PyTorch does it: a forward function, and then a backward one."""
    sparsegrad = pytest.importorskip("sparsegrad")
    from sparsegrad import _module, _native, _program

    source = _program.Program(
        (PREAMBLE + program.text).encode(), "model.mlir", False, 0, 0, True, False
    )
    engine = source.compile(_native.Derivative("main", tuple(program.wrt), True, ()))

    def call(name, arguments):
        entry = _program.Entry(engine, name)
        callee = _program.Callee.from_entry(entry, source, _program.Devices(source))
        outputs = _module.Function(callee)(*arguments)
        return list(outputs) if isinstance(outputs, tuple) else [outputs]

    def to_python(value):
        if isinstance(value, Scalar):
            return value.value
        if not value.layout:
            return value.data
        pattern = sparsegrad.Pattern.from_indices(
            np.argwhere(value.mask).T, value.mask.shape
        )
        return pattern.with_values(value.data[value.mask])

    def to_tensor(value):
        if hasattr(value, "toarray"):
            return Tensor(value.toarray())
        if not isinstance(value, sparsegrad.Sparse):
            return Tensor(np.asarray(value))
        data, where = np.zeros(value.shape), tuple(value.pattern.indices)
        mask = np.zeros(value.shape, bool)
        data[where], mask[where] = value.values, True
        return Tensor(data, "coo", mask)

    count = len(program.results)
    outputs = call("main_forward", [to_python(value) for value in program.inputs])
    results = [to_tensor(value) for value in outputs[:count]]
    cotangents = [
        to_python(Tensor(cotangent.data, result.layout, result.mask))
        for cotangent, result in zip(program.cotangents, results, strict=True)
    ]
    gradients = call("main_backward", outputs[count:] + cotangents)
    return results + [to_tensor(value) for value in gradients]


generators = pytest.mark.parametrize("generate", [Program, EdgeProgram])


@generators
@pytest.mark.parametrize("seed", SEEDS)
def test_program(generate, seed):
    program = generate(seed)
    reference = Reference(program)
    reference.check(run_tool(program, differentiate=False))
    reference.check(run_tool(program))
    reference.check(run_tool(program, "-O0"))
    reference.check(run_split(program))


@needs_harness
@generators
@pytest.mark.parametrize("seed", SEEDS[::8])
def test_program_under_the_cuda_harness(generate, seed):
    program = generate(seed)
    Reference(program).check(run_tool(program, cuda=True))
