"""Gradients that leave for stock MLIR, beside the JIT's."""

import os
import subprocess

import numpy as np
import pytest
from contractions import draw_contraction
from harness import BIN, PREAMBLE, Draw, Tensor, assert_close, run
from loops import BODIES, INPUTS, SIGNATURE
from op_table import ROWS, ROWS_WITHOUT_GRADIENT, RULEBOOK, SEARCHES
from programs import UPSTREAM, UPSTREAM_INPUTS, main, upstream_program
from stock import get_stored, run_exported, transform

TRIALS = int(os.environ.get("SGRAD_TRIALS", 2))
EVERY_ROW = os.environ.get("SGRAD_SAMPLES") == "all"
draw = Draw(11)
WITHOUT_LIBRARY = (
    "convert-elementwise-to-linalg",
    "sparsifier=enable-runtime-library=false",
)


def check_export(program, inputs, wrt, **options):
    """Each cotangent has its result's pattern."""
    results = run(program, inputs).outputs
    cotangents = [
        Tensor(draw.dense(*y.data.shape).data.astype(y.data.dtype) * get_stored(y))
        for y in (results[name] for name in sorted(results))
        if y.is_float and wrt
    ]
    expected = run(program, inputs, wrt=wrt, cotangents=cotangents)
    exported = run_exported(program, inputs, wrt, cotangents, **options)
    assert exported.outputs.keys() == expected.outputs.keys()
    for name, y in expected.outputs.items():
        tolerance = 2e-5 if y.data.dtype == np.float32 else 1e-10
        assert_close(exported[name], y.data, tolerance, name)
        np.testing.assert_array_equal(get_stored(exported.outputs[name]), get_stored(y))


def is_refused(row):
    return row.prelude or RULEBOOK in row.results or row.op in SEARCHES


# Together, these need each op of the runtime that has an upstream form.
SOME_OPS = [
    "add",
    "aggregate",
    "argsort",
    "attention",
    "conv_depthwise2d",
    "conv_transpose2d",
    "create_csr",
    "cumsum",
    "dropout",
    "filter",
    "fold_seed",
    "gather",
    "matmul",
    "max_unpool2d",
    "mul",
    "polynomial",
    "random_normal",
    "scatter_reduce",
    "segment_matmul",
    "to_sparse",
]


def pick_rows():
    """Unless all are asked for, the last way to use some ops."""
    rows = [row for row in ROWS + ROWS_WITHOUT_GRADIENT if not is_refused(row)]
    last = {row.op: row for row in rows}
    return rows if EVERY_ROW else [last[op] for op in SOME_OPS]


@pytest.mark.parametrize("row", pick_rows(), ids=lambda row: row.op)
def test_an_op(row):
    wrt = row.wrt if any(row is other for other in ROWS) else ()
    # Upstream's runtime library has no sparse tensors of i1.
    options = {"passes": WITHOUT_LIBRARY} if row.op == "isnan" else {}
    check_export(row.function(dynamic=True), row.operands, wrt, **options)


@pytest.mark.parametrize("name", UPSTREAM)
def test_upstream_ops(name):
    check_export(upstream_program(name), UPSTREAM_INPUTS, [0, 1])


@pytest.mark.parametrize("name", BODIES)
def test_a_loop(name):
    check_export(main(SIGNATURE, BODIES[name]), INPUTS, [0, 1, 2])


def test_the_second_derivative_of_a_loop_in_a_loop():
    inner = main(SIGNATURE, BODIES["while in a for"]).replace("@main", "private @f")
    program = f"""{inner}
    func.func @main{SIGNATURE} {{
      %r:2 = sgrad.vjp @f(%a, %x, %t), %x {{wrt = array<i64: 1>}}
          : (!a, !v, f64, !v) -> (!v, !v)
      return %r#1 : !v
    }}"""
    check_export(program, INPUTS, [0, 1, 2])


def test_the_sparsifier_takes_it_without_its_runtime_library():
    passes = [
        "convert-elementwise-to-linalg",
        "sparsifier=enable-runtime-library=false",
    ]
    check_export(main(SIGNATURE, BODIES["while"]), INPUTS, [0, 1, 2], passes=passes)


def suits_upstream(seed):
    """It cannot convert blocks under COO's levels."""
    encodings = [str(x.encoding) for x in draw_contraction(seed).operands]
    return not any("nonunique" in text and "mod" in text for text in encodings)


@pytest.mark.parametrize("seed", list(filter(suits_upstream, range(4 * TRIALS))))
def test_a_random_contraction(seed):
    case = draw_contraction(seed)
    inputs = [x.as_input() for x in case.operands]
    check_export(case.program(seed % 2), inputs, range(len(inputs)))


DRIVER = """
func.func @driver(%x: f32) {
  vector.print %x : f32
  return
}
"""


def test_functions_without_sgrad_ops_stay_as_they_are():
    program = upstream_program("named") + DRIVER
    before = transform(program).rstrip().removesuffix("}").split("  func.func")[1:]
    after = transform(
        program, "--sgrad-autodiff=func=main", "--sgrad-lower-to-upstream"
    )
    assert len(before) == 2 and all(function in after for function in before)


def refuse(program):
    done = subprocess.run(
        [BIN / "sgrad-opt", "--sgrad-lower-to-upstream"],
        input=PREAMBLE + program,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and done.stderr.startswith("<stdin>:")
    return done.stderr


@pytest.mark.parametrize("op", ["sparse_conv3d", *SEARCHES])
def test_an_op_without_an_upstream_form_is_named(op):
    row = next(row for row in ROWS + ROWS_WITHOUT_GRADIENT if row.op == op)
    message = refuse(row.function())
    assert (
        f"'sgrad.{op}' op has no form" in message or "upstream dialects lack" in message
    )
