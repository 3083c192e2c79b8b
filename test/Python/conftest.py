import pytest
import sparsegrad

# It must come before any test imports PyG, whose models are then all tested with it.
import sparsegrad.pyg

PROGRAM = """
#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
#CSC = #sparse_tensor.encoding<{map = (i, j) -> (j: dense, i: compressed)}>
#COO = #sparse_tensor.encoding<{map = (i, j) -> (i: compressed(nonunique), j: singleton)}>
#BCSR = #sparse_tensor.encoding<{map = (b, i, j) -> (b: dense, i: dense, j: compressed)}>
#BSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j floordiv 2: compressed, j mod 2: dense)}>
!dense = tensor<?x?xf64>

func.func @layer(%a: tensor<?x?xf64, #CSR>, %x: !dense {sgrad.name = "x"}) -> !dense {
  %y = sgrad.matmul %a, %x : (tensor<?x?xf64, #CSR>, !dense) -> !dense
  %z = sgrad.tanh %y : (!dense) -> !dense
  return %z : !dense
}
func.func @csr(%a: tensor<?x?xf64, #CSR>) -> tensor<?x?xf64, #CSR> {
  %b = sgrad.tanh %a : (tensor<?x?xf64, #CSR>) -> tensor<?x?xf64, #CSR>
  return %b : tensor<?x?xf64, #CSR>
}
func.func @csc(%a: tensor<?x?xf64, #CSC>) -> tensor<?x?xf64, #CSC> {
  %b = sgrad.tanh %a : (tensor<?x?xf64, #CSC>) -> tensor<?x?xf64, #CSC>
  return %b : tensor<?x?xf64, #CSC>
}
func.func @coo(%a: tensor<?x?xf64, #COO>) -> tensor<?x?xf64, #COO> {
  %b = sgrad.tanh %a : (tensor<?x?xf64, #COO>) -> tensor<?x?xf64, #COO>
  return %b : tensor<?x?xf64, #COO>
}
func.func @bsr(%a: tensor<?x?xf64, #BSR>) -> tensor<?x?xf64, #BSR> {
  %b = sgrad.tanh %a : (tensor<?x?xf64, #BSR>) -> tensor<?x?xf64, #BSR>
  return %b : tensor<?x?xf64, #BSR>
}
func.func @batched(%a: tensor<?x?x?xf64, #BCSR>) -> tensor<?x?x?xf64, #BCSR> {
  return %a : tensor<?x?x?xf64, #BCSR>
}
func.func @scale(%x: f64, %n: i32) -> (f64, i32) {
  %f = arith.sitofp %n : i32 to f64
  %y = arith.mulf %x, %f : f64
  return %y, %n : f64, i32
}
func.func @shared(%x: !dense) -> (!dense, !dense, tensor<2xf32>) {
  %c = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  return %x, %x, %c : !dense, !dense, tensor<2xf32>
}
func.func @repeat(%x: !dense, %steps: index) -> !dense {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %y = scf.for %i = %zero to %steps step %one iter_args(%h = %x) -> !dense {
    %next = sgrad.tanh %h : (!dense) -> !dense
    scf.yield %next : !dense
  }
  return %y : !dense
}
"""


@pytest.fixture(scope="session")
def module():
    return sparsegrad.compile(PROGRAM)
