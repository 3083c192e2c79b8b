"""sgrad-run's gradients, debugging aids and refusals."""

import json
import re

import numpy as np
import pytest
import scipy.sparse as sp

PRODUCT = """
func.func @main(%a: tensor<?x?xf64, #CSR>, %x: tensor<?x?xf64>) -> tensor<?x?xf64> {
  %y = sgrad.matmul %a, %x : (tensor<?x?xf64, #CSR>, tensor<?x?xf64>) -> tensor<?x?xf64>
  %z = sgrad.sqrt %y : (tensor<?x?xf64>) -> tensor<?x?xf64>
  return %z : tensor<?x?xf64>
}"""
INPUTS = ["--input=a.npz", "--input=x.npy"]


@pytest.fixture(autouse=True)
def operands(in_temporary_folder):
    sp.save_npz("a.npz", sp.csr_array([[4.0, 0], [0, 9]]))
    np.save("x.npy", np.ones((2, 1)))


@pytest.mark.parametrize("flags", [[], ["-O0", "--threads=3"]])
def test_gradients(run, flags):
    run(PRODUCT, *INPUTS, *flags, "--wrt=1,0", "--cotangent=x.npy", "--output-dir=o")
    np.testing.assert_allclose(np.load("o/result0.npy"), [[2], [3]])
    np.testing.assert_allclose(np.load("o/grad1.npy"), [[1], [1.5]])
    np.testing.assert_allclose(sp.load_npz("o/grad0.npz").data, [1 / 4, 1 / 6])


def test_a_lone_scalar_result_needs_no_cotangent(run):
    square = (
        "func.func @f(%x: f32) -> f32 { %y = arith.mulf %x, %x : f32\nreturn %y : f32 }"
    )
    assert re.findall(r"(\w+): .* = (\d+)", run(square, "--input=3", "--wrt=0")) == [
        ("result0", "9"),
        ("grad0", "6"),
    ]


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_check_grad_accepts(run, element):
    output = run(PRODUCT.replace("f64", element), *INPUTS, "--check-grad")
    assert output.count("agrees with finite differences at 2 of 2") == 2


def test_check_grad_finds_a_wrong_gradient(run):
    detached = """
    func.func @main(%x: tensor<?x?xf64>) -> tensor<?x?xf64> {
      %c = sgrad.stop_gradient %x : (tensor<?x?xf64>) -> tensor<?x?xf64>
      %y = sgrad.mul %x, %c : (tensor<?x?xf64>, tensor<?x?xf64>) -> tensor<?x?xf64>
      return %y : tensor<?x?xf64>
    }"""
    message = run(
        detached, "--input=x.npy", "--check-grad", "--cotangent=x.npy", status=1
    )
    assert "grad0 is 1, but finite differences give 2" in message


def test_check_grad_accepts_a_kink_against_the_curvature(run):
    # To the left, the curvature raises the slope. To the right, the kink does.
    program = """
    func.func @main(%x: tensor<f64>) -> tensor<f64> {
      %kink = sgrad.relu %x : (tensor<f64>) -> tensor<f64>
      %curve = sgrad.square %x : (tensor<f64>) -> tensor<f64>
      %y = sgrad.sub %kink, %curve : (tensor<f64>, tensor<f64>) -> tensor<f64>
      return %y : tensor<f64>
    }"""
    assert "agrees" in run(program, "--input=-1e-6", "--check-grad")


def test_check_grad_takes_a_tolerance(run):
    # The gradient is 1, and the slope is 1.01.
    program = """
    func.func @main(%x: tensor<f64>) -> tensor<f64> {
      %small = arith.constant dense<0.01> : tensor<f64>
      %c = sgrad.stop_gradient %x : (tensor<f64>) -> tensor<f64>
      %d = sgrad.mul %c, %small : (tensor<f64>, tensor<f64>) -> tensor<f64>
      %y = sgrad.add %x, %d : (tensor<f64>, tensor<f64>) -> tensor<f64>
      return %y : tensor<f64>
    }"""
    assert "agrees" in run(program, "--input=2", "--check-grad=0.02")
    for flag in ("--check-grad=5e-3", "--check-grad", "--check-grad=true"):
        assert "give 1.01" in run(program, "--input=2", flag, status=1)
    assert "grad" not in run(program, "--input=2", "--check-grad=false")


def test_check_finite_names_the_line(run):
    np.save("x.npy", -np.ones((2, 1)))
    assert "nan" in run(PRODUCT, *INPUTS).lower()
    assert "f.mlir:9:" in run(PRODUCT, *INPUTS, "--check-finite", status=1)


def test_profile_and_benchmark(run):
    lines = run(PRODUCT, *INPUTS, "--profile", "--benchmark=3").splitlines()
    assert any(line.endswith("f.mlir:8") for line in lines)
    figures = json.loads(lines[-1])
    assert list(figures) == ["compile_ms", "first_ms", "median_ms", "peak_bytes"]
    assert min(figures.values()) > 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--input=a.npz"], "takes 2 --input, but got 1"),
        (["--input=a.npz", "--input=none.npy"], "none.npy: cannot read"),
        ([*INPUTS, "--entry=other"], "no function 'other'; --entry can name main"),
        ([*INPUTS, "--wrt=0"], "takes 1 --cotangent"),
        ([*INPUTS, "--wrt=2", "--cotangent=x.npy"], "2"),
        ([*INPUTS, "--wrt=0", "--cotangent=a.npz"], "f.mlir"),
        ([*INPUTS, "--cotangent=x.npy"], "needs --wrt"),
        ([*INPUTS, "--check-grad=-1"], "between 0 and 1"),
        ([*INPUTS, "--check-grad=nan"], "between 0 and 1"),
        ([*INPUTS, "--threads=0"], "--threads must be"),
        ([*INPUTS, "--memory-limit=lots"], "'lots'"),
        ([*INPUTS, "--output-dir=x.npy"], "x.npy: cannot write"),
        ([*INPUTS, "--no-such-flag"], "no-such-flag"),
    ],
)
def test_refusals(run, flags, cause):
    assert cause in run(PRODUCT, *flags, status=1)
