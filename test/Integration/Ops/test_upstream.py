"""Upstream ops: their gradients, and what upstream leaves undefined."""

import numpy as np
import pytest
from harness import (
    Draw,
    run,
)
from programs import (
    UPSTREAM,
    UPSTREAM_INPUTS,
    check_gradients,
    devices,
    main,
    upstream_program,
)

draw = Draw(1)


UNARY = "absf acos asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor log log10 log1p log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc"
BINARY = "arith.addf arith.subf arith.mulf arith.divf arith.remf arith.maximumf arith.minimumf arith.maxnumf arith.minnumf math.atan2 math.copysign math.powf"


@devices
@pytest.mark.parametrize("type_", ["f64", "!v"])
def test_arith_and_math(type_, cuda):
    terms = [f"math.{name} %x" for name in UNARY.split()] + [
        f"{name} %x, %y" for name in BINARY.split()
    ]
    terms += [
        "arith.negf %x",
        "math.acosh %z",
        "math.fma %x, %y, %z",
        "math.clampf %x to [%y, %z]",
    ]
    lines = [f"%r{i} = {term} : {type_}" for i, term in enumerate(terms)]
    lines.append(", ".join(f"%r{i}" for i in range(len(terms))))
    program = main(
        f"(%x: {type_}, %y: {type_}, %z: {type_}) -> ({', '.join([type_] * len(terms))})",
        "\n".join(lines),
    )
    inputs = [0.37, 0.81, 1.7]
    if type_ == "!v":
        inputs = [draw.dense(9, low=low, high=low + 0.8) for low in (0.1, 0.1, 1.1)]
    check_gradients(program, inputs, [0, 1, 2], cuda)


@devices
@pytest.mark.parametrize("name", UPSTREAM)
def test_tensor_and_linalg(name, cuda):
    check_gradients(upstream_program(name), UPSTREAM_INPUTS, [0, 1], cuda)


@pytest.mark.parametrize(
    ("chosen", "expected"), [(1, 10), (2**32 + 1, 20), (-7, 30), (2**33 + 1, 0), (2, 0)]
)
def test_a_switch_compares_all_bits(chosen, expected):
    def branch(label, value):
        return f"{label} {{ %v = arith.constant {value} : i32\n scf.yield %v : i32 }}\n"

    body = "%r = scf.index_switch %i -> i32\n"
    for case, value in ((1, 10), (2**32 + 1, 20), (-7, 30)):
        body += branch(f"case {case}", value)
    program = main("(%i: index) -> i32", body + branch("default", 0) + "%r")
    assert run(program, [chosen])["result0"] == expected


@devices
def test_long_shifts_move_every_bit_out(cuda):
    body = """
        %left = arith.shli %x, %n : !k
        %right = arith.shrui %x, %n : !k
        %signed = arith.shrsi %x, %n : !k
        %left, %right, %signed"""
    amounts = np.array([1, 63, 64, 65, -1])
    result = run(
        main("(%x: !k, %n: !k) -> (!k, !k, !k)", body),
        [np.full(5, -3), amounts],
        cuda=cuda,
    )
    assert result["result0"].tolist() == [-6, -(2**63), 0, 0, 0]
    assert result["result1"].tolist() == [2**63 - 2, 1, 0, 0, 0]
    assert result["result2"].tolist() == [-2, -1, -1, -1, -1]


@devices
def test_conversions_to_integers_saturate(cuda):
    body = """
        %signed = arith.fptosi %x : !v to tensor<?xi8>
        %unsigned = arith.fptoui %x : !v to tensor<?xi8>
        %long = arith.fptosi %x : !v to !k
        %signed, %unsigned, %long"""
    x = np.array([np.nan, -np.inf, -128.9, -0.9, 127.9, 255.9, 2.0**63])
    result = run(
        main("(%x: !v) -> (tensor<?xi8>, tensor<?xi8>, !k)", body), [x], cuda=cuda
    )
    assert result["result0"].tolist() == [0, -128, -128, 0, 127, 127, 127]
    assert result["result1"].view(np.uint8).tolist() == [0, 0, 0, 0, 127, 255, 255]
    assert result["result2"].tolist() == [0, -(2**63), -128, 0, 127, 255, 2**63 - 1]


UNDEFINED_ZEROS = [
    "%big = arith.constant 100 : i64\n%k = arith.shli %n, %big : i64",
    "%nan = arith.constant 0x7FC00000 : f32\n%k = arith.fptosi %nan : f32 to i64",
    "%big = arith.constant 0x4000000000000000 : i64\n%k = arith.muli %n, %big overflow<nsw, nuw> : i64",
    "%big = arith.constant 8 : i64\n%k = arith.divsi %n, %big exact : i64",
]


@pytest.mark.parametrize("zero", UNDEFINED_ZEROS)
def test_an_index_that_upstream_leaves_undefined(zero):
    body = f"""
        {zero}
        %i = arith.index_cast %k : i64 to index
        %r = tensor.extract %x[%i] : !v
        %r"""
    assert (
        run(main("(%x: !v, %n: i64) -> f64", body), [np.array([7.0, 8]), 4])["result0"]
        == 7
    )


@devices
@pytest.mark.parametrize(
    ("literal", "element", "expected"),
    [
        ("dense_resource<longs>", "index", [[1, 2]]),
        ("dense_resource<floats>", "f32", [[1, 2]]),
        ("dense_resource<bytes>", "i1", [[True, False]]),
        ("dense<[[true, false]]>", "i1", [[True, False]]),
        ("dense<[[3, 4]]>", "index", [[3, 4]]),
        ("sparse<[[0, 1], [0, 1]], [5, 6]>", "index", [[0, 5]]),
        ("sparse<[[0, 0], [0, 1]], 2.5>", "f64", [[2.5, 2.5]]),
        ("sparse<>", "f32", [[0, 0]]),
    ],
)
def test_each_form_of_a_constant(literal, element, expected, cuda):
    type_ = f"tensor<1x2x{element}>"
    program = main(f"() -> {type_}", f"%r = arith.constant {literal} : {type_}\n%r")
    program += """
    {-# dialect_resources: { builtin: {
      longs: "0x0800000001000000000000000200000000000000",
      floats: "0x400000000000803F00000040",
      bytes: "0x010000000100" } } #-}"""
    assert run(program, cuda=cuda)["result0"].tolist() == expected


@pytest.mark.parametrize(
    "attributes",
    [
        "llvm.emit_c_interface",
        "llvm.bareptr",
        'llvm.readnone, passthrough = ["noreturn"]',
        "sgrad_rt.kernel",
        "sgrad_rt.signature = 3",
    ],
)
def test_attributes_for_other_pipelines_change_nothing(attributes):
    program = f"""
    func.func @main(%x: tensor<?xf64>) -> tensor<?xf64> attributes {{{attributes}}} {{
      %r = arith.addf %x, %x : tensor<?xf64>
      return %r : tensor<?xf64>
    }}"""
    assert run(program, [np.array([1.0, 2])])["result0"].tolist() == [2, 4]


def test_a_linalg_op_without_outputs():
    body = """
        linalg.generic {indexing_maps = [#row], iterator_types = ["parallel"]} ins(%x : !v) {
        ^bb0(%a: f64):
          %b = tensor.extract %x[%c0] : !v
          linalg.yield
        }
        %x"""
    assert run(main("(%x: !v) -> !v", body), [np.ones(1)])["result0"] == [1]


@devices
@pytest.mark.parametrize(("element", "bits"), [("f32", 24), ("f32", 40), ("f64", 53)])
def test_a_large_integer_exponent_keeps_its_parity(element, bits, cuda):
    body = "%r = math.fpowi %x, %n : !f, !k\n%r"
    program = main("(%x: !f, %n: !k) -> !f", body, f"!f = tensor<?x{element}>")
    large = 2**bits + np.array([1, 2, 3])
    x = np.array([-1.0] * 6 + [1, -2, -0.5, -2, 0, 0])
    n = np.array([*large, *-large, large[0], large[0], large[0], -3, 1, 0])
    result = run(program, [x, n], wrt=[0], cotangents=[np.ones(12)], cuda=cuda)
    signs = np.array([-1, 1, -1] * 2)
    assert result["result0"].tolist() == [*signs, 1, -np.inf, 0, -1 / 8, 0, 1]
    slopes = [*(-signs * n[:6]), n[6], np.inf, 0, -3 / 16, 1, 0]
    np.testing.assert_allclose(result["grad0"], slopes, rtol=1e-6)


@pytest.mark.parametrize("n", [2**24 + 1, 2**24 + 2, -(2**24) - 1, 2**40 + 1])
def test_a_large_exponent_of_pow_keeps_its_parity(n):
    body = f"%r = sgrad.pow %x {{exponent = {n}.0}} : (!f) -> !f\n%r"
    program = main("(%x: !f) -> !f", body, "!f = tensor<?xf32>")
    result = run(program, [np.array([-1.0, 1])], wrt=[0], cotangents=[np.ones(2)])
    sign = -1 if n % 2 else 1
    assert result["result0"].tolist() == [sign, 1]
    np.testing.assert_allclose(result["grad0"], [-sign * n, n], rtol=1e-6)
