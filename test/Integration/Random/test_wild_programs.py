"""Random programs against an independent reference, by every way of compiling them."""

import itertools
import os
import time

import numpy as np
import pytest
from edge_programs import MANTISSAS, EdgeProgram, round_to
from harness import PREAMBLE, Scalar, Tensor, import_package, needs_harness, run
from wild_programs import Program

FIRST = int(os.environ.get("SGRAD_FIRST", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("SGRAD_PROGRAMS", 40)))


class Reference:
    """What a program gives, and how far rounding can move each element."""

    def __init__(self, program, second=False):
        """With `second`, the outputs are the gradients and their derivatives."""
        step = 2.0**-600

        def evaluate(noise=None):
            results, gradients = program.evaluate(noise)
            self.masks = [] if second else [node.mask for node in results]
            if not second:
                return [node.data for node in results] + gradients
            _, moved = program.evaluate(noise, step * 1j)
            return gradients + [gradient.imag / step for gradient in moved]

        def disturb(data):
            return data * (1 + 1e-14 * random.uniform(-1, 1, data.shape))

        self.program, self.exact, random = program, evaluate(), np.random.default_rng(0)
        self.slack = [np.zeros(data.shape) for data in self.exact]
        for _ in range(4):
            noisy = evaluate(disturb)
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


def to_python(value):
    if isinstance(value, Scalar):
        return value.value
    if not value.layout:
        return value.data
    pattern = import_package().Pattern.from_indices(
        np.argwhere(value.mask).T, value.mask.shape
    )
    return pattern.with_values(value.data[value.mask])


def to_tensor(value):
    if hasattr(value, "toarray"):
        return Tensor(value.toarray())
    if not isinstance(value, import_package().Sparse):
        return Tensor(np.asarray(value))
    data, where = np.zeros(value.shape), tuple(value.pattern.indices)
    mask = np.zeros(value.shape, bool)
    data[where], mask[where] = value.values, True
    return Tensor(data, "coo", mask)


def run_derivative(program, second=None, element="f64", **options):
    text = PREAMBLE + program.derivative(second).replace("f64", element)
    module = import_package().compile(text, **options)
    seeds = program.cotangents + (program.directions if second else [])
    outputs = module.derivative(*map(to_python, program.inputs + seeds))
    return [to_tensor(value) for value in outputs]


def run_split(program):
    """As PyTorch does it: a forward function, and then a backward one."""
    import_package()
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

    count = len(program.results)
    outputs = call("main_forward", [to_python(value) for value in program.inputs])
    results = [to_tensor(value) for value in outputs[:count]]
    cotangents = [
        to_python(Tensor(cotangent.data, result.layout, result.mask))
        for cotangent, result in zip(program.cotangents, results, strict=True)
    ]
    gradients = call("main_backward", outputs[count:] + cotangents)
    return results + [to_tensor(value) for value in gradients]


def check_second_derivative(program, op):
    if not program.wrt:
        pytest.skip("nothing to differentiate")
    results, gradients = program.evaluate()
    outputs = run_derivative(program, op)
    # Around an infinity or a NaN, the complex step means nothing.
    if not all(np.isfinite(x).all() for x in [n.data for n in results] + gradients):
        outputs = outputs[: len(gradients)]
    Reference(program, second=True).check(outputs)


def check_accuracy(program):
    """The optimised error is at most ten times that of the program as written: of its
    -O0 form, or of the reference when that rounds each op's result."""
    element, random = program.element, np.random.default_rng(0)

    def evaluate(noise=None):
        results, gradients = program.evaluate(noise)
        return [node.data for node in results] + gradients

    def disturb(data):
        return round_to(element, data, random.random(data.shape))

    optimised, plain = (
        [t.data for t in run_derivative(program, None, element, optimize=optimize)]
        for optimize in (True, False)
    )
    # Both sum in f64. A fused kernel adds up to 256 terms in f32, as PyTorch would.
    unit = max(2.0 ** -MANTISSAS[element], 256**0.5 * 2.0**-24)
    written = [plain, *(evaluate(disturb) for _ in range(4))]
    for k, exact in enumerate(evaluate()):
        error, *usual = (
            np.linalg.norm(run[k] - exact) for run in [optimised, *written]
        )
        # An output may cancel altogether, though its terms are of order one.
        floor = unit * max(np.linalg.norm(exact), 1)
        bound = 10 * np.max([floor, *usual])
        assert error <= bound or not np.isfinite(bound), (
            f"output {k} of\n{program.text}"
        )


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


@pytest.mark.parametrize("seed", SEEDS)
def test_edges_in_process(seed, capfd):
    """Each program is compiled in one way, so that many are cheap."""
    way = ["split", "f32", "split", "vjp", "whole", "split", "bf16", "jvp"][seed % 8]
    if way in MANTISSAS:
        check_accuracy(EdgeProgram(seed, way))
    elif way in ("vjp", "jvp"):
        check_second_derivative(EdgeProgram(seed), way)
    else:
        program = EdgeProgram(seed)
        outputs = run_split(program) if way == "split" else run_derivative(program)
        Reference(program).check(outputs)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("seed", SEEDS[::5])
def test_neither_memory_nor_threads_change_a_bit(seed):
    """Under the least limit that will do, products are computed again."""
    program = EdgeProgram(seed, is_large=True)
    ample = run_derivative(program, threads=3)
    for power in range(20, 32):
        try:
            tight = run_derivative(program, threads=1, memory_limit=2**power)
            break
        except import_package().Error as error:
            assert "out of memory" in str(error)
    for expected, actual in zip(ample, tight, strict=True):
        np.testing.assert_array_equal(actual.data, expected.data, program.text)
    Reference(program).check(tight)


@pytest.mark.skipif("SGRAD_TIMES" not in os.environ, reason="`make soak` runs it")
@pytest.mark.parametrize("seed", SEEDS)
def test_optimising_saves_time(seed):
    program = EdgeProgram(seed, "f32", is_large=True)
    text = PREAMBLE + program.derivative().replace("f64", "f32")
    arguments = list(map(to_python, program.inputs + program.cotangents))
    modules = [
        import_package().compile(text, optimize=optimize, threads=1)
        for optimize in (True, False)
    ]
    # The time of this thread alone, and the least of several, is steady under load.
    best = [np.inf, np.inf]
    for _, (k, module) in itertools.product(range(7), enumerate(modules)):
        start = time.thread_time()
        module.derivative(*arguments)
        best[k] = min(best[k], time.thread_time() - start)
    assert best[0] < 1.1 * best[1] + 2e-4, program.text


@pytest.mark.parametrize("seed", SEEDS)
def test_second_derivative(seed):
    check_second_derivative(Program(seed), "jvp" if seed % 4 == 0 else "vjp")


@needs_harness
@generators
@pytest.mark.parametrize("seed", SEEDS[::8])
def test_program_under_the_cuda_harness(generate, seed):
    program = generate(seed)
    Reference(program).check(run_tool(program, cuda=True))
