// Learns the values of a sparse matrix A from solutions of A * x = b, through a
// conjugate-gradient solve. The gradient comes either from the solver's own
// iterations, or from one more solve.

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!sparse = tensor<?x?xf64, #CSR>
// A column for each system. They are solved together, as one long vector.
!dense = tensor<?x?xf64>
!number = tensor<f64>

func.func private @dot(%x: !dense, %y: !dense) -> !number {
  %products = sgrad.mul %x, %y : (!dense, !dense) -> !dense
  %sum = sgrad.sum %products : (!dense) -> !number
  return %sum : !number
}

// y + scale * x.
func.func private @axpy(%scale: !number, %x: !dense, %y: !dense) -> !dense {
  %scaled = sgrad.mul %scale, %x : (!number, !dense) -> !dense
  %sum = sgrad.add %y, %scaled : (!dense, !dense) -> !dense
  return %sum : !dense
}

// Iterates until the residual is 1e-8 of b. Its gradient tapes each iteration.
func.func private @solve_unrolled(%a: !sparse, %b: !dense) -> !dense {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %most = arith.constant 1000 : index
  %tolerance = arith.constant 1.0e-16 : f64
  %x0 = sgrad.zeros_like %b : (!dense) -> !dense
  %bb = call @dot(%b, %b) : (!dense, !dense) -> !number
  %first = tensor.extract %bb[] : !number
  %goal = arith.mulf %first, %tolerance : f64
  %last:5 = scf.while (%x = %x0, %r = %b, %p = %b, %rr = %bb, %i = %c0)
      : (!dense, !dense, !dense, !number, index) -> (!dense, !dense, !dense, !number, index) {
    %left = tensor.extract %rr[] : !number
    %far = arith.cmpf ogt, %left, %goal : f64
    %early = arith.cmpi ult, %i, %most : index
    %go = arith.andi %far, %early : i1
    scf.condition(%go) %x, %r, %p, %rr, %i : !dense, !dense, !dense, !number, index
  } do {
  ^bb0(%x: !dense, %r: !dense, %p: !dense, %rr: !number, %i: index):
    %ap = sgrad.matmul %a, %p : (!sparse, !dense) -> !dense
    %pap = func.call @dot(%p, %ap) : (!dense, !dense) -> !number
    %alpha = arith.divf %rr, %pap : !number
    %minus = arith.negf %alpha : !number
    %x1 = func.call @axpy(%alpha, %p, %x) : (!number, !dense, !dense) -> !dense
    %r1 = func.call @axpy(%minus, %ap, %r) : (!number, !dense, !dense) -> !dense
    %rr1 = func.call @dot(%r1, %r1) : (!dense, !dense) -> !number
    %beta = arith.divf %rr1, %rr : !number
    %p1 = func.call @axpy(%beta, %p, %r1) : (!number, !dense, !dense) -> !dense
    %i1 = arith.addi %i, %c1 : index
    scf.yield %x1, %r1, %p1, %rr1, %i1 : !dense, !dense, !dense, !number, index
  }
  return %last#0 : !dense
}

// The same solve, whose gradient tapes nothing.
func.func private @solve_adjoint(%a: !sparse, %b: !dense) -> !dense
    attributes {sgrad.gradient = @solve_gradient} {
  %x = call @solve_unrolled(%a, %b) : (!sparse, !dense) -> !dense
  return %x : !dense
}

// As A is symmetric, db solves A * db = dx, and dA is -db * x' at A's entries.
func.func private @solve_gradient(%a: !sparse, %b: !dense, %x: !dense, %dx: !dense)
    -> (!sparse, !dense) {
  %db = call @solve_adjoint(%a, %dx) : (!sparse, !dense) -> !dense
  %xt = sgrad.transpose %x : (!dense) -> !dense
  %product = sgrad.masked_matmul %db, %xt, %a : (!dense, !dense, !sparse) -> !sparse
  %da = sgrad.neg %product : (!sparse) -> !sparse
  return %da, %db : !sparse, !dense
}

// Conjugate gradients need a symmetric matrix.
func.func private @symmetrize(%w: !sparse) -> !sparse {
  %half = arith.constant dense<0.5> : !number
  %wt = sgrad.transpose %w : (!sparse) -> !sparse
  %sum = sgrad.add %w, %wt : (!sparse, !sparse) -> !sparse
  %a = sgrad.mul %sum, %half : (!sparse, !number) -> !sparse
  return %a : !sparse
}

func.func @loss(%w: !sparse, %b: !dense, %observed: !dense, %adjoint: i1) -> !number {
  %a = call @symmetrize(%w) : (!sparse) -> !sparse
  %x = scf.if %adjoint -> !dense {
    %x = func.call @solve_adjoint(%a, %b) : (!sparse, !dense) -> !dense
    scf.yield %x : !dense
  } else {
    %x = func.call @solve_unrolled(%a, %b) : (!sparse, !dense) -> !dense
    scf.yield %x : !dense
  }
  %loss = sgrad.mse_loss %x, %observed {reduction = #sgrad.reduction<sum>}
      : (!dense, !dense) -> !number
  return %loss : !number
}

// Gradient descent with momentum, from the matrix `guess`.
func.func @main(%guess: !sparse {sgrad.name = "guess"}, %b: !dense {sgrad.name = "b"},
                %observed: !dense {sgrad.name = "x"}, %adjoint: i1, %steps: index)
    -> (!sparse {sgrad.name = "learnt"}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rate = arith.constant dense<0.02> : !number
  %momentum = arith.constant dense<0.9> : !number
  %rest = sgrad.zeros_like %guess : (!sparse) -> !sparse
  %last:2 = scf.for %i = %c0 to %steps step %c1 iter_args(%w = %guess, %v = %rest)
      -> (!sparse, !sparse) {
    %loss, %dw = sgrad.value_and_grad @loss(%w, %b, %observed, %adjoint) {wrt = array<i64: 0>}
        : (!sparse, !dense, !dense, i1) -> (!number, !sparse)
    %kept = sgrad.mul %v, %momentum : (!sparse, !number) -> !sparse
    %v1 = sgrad.add %kept, %dw : (!sparse, !sparse) -> !sparse
    %change = sgrad.mul %v1, %rate : (!sparse, !number) -> !sparse
    %w1 = sgrad.sub %w, %change : (!sparse, !sparse) -> !sparse
    scf.yield %w1, %v1 : !sparse, !sparse
  }
  return %last#0 : !sparse
}
