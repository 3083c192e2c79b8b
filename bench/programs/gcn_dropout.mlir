// The factors by which the two dropouts of examples/gcn multiply, given ones.
!values = tensor<?xf32>
!hidden = tensor<?x?xf32>

func.func @main(%values: !values, %hidden: !hidden, %seed: i64, %epoch: i64) -> (!values, !hidden) {
  %one = arith.constant 1 : i64
  %first = sgrad.fold_seed %seed, %epoch : (i64, i64) -> i64
  %second = sgrad.fold_seed %first, %one : (i64, i64) -> i64
  %a = sgrad.dropout %values, %first : (!values, i64) -> !values
  %b = sgrad.dropout %hidden, %second : (!hidden, i64) -> !hidden
  return %a, %b : !values, !hidden
}
