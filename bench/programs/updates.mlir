!m = tensor<?x64xf32>
!k = tensor<?xi64>
!s = tensor<f32>

func.func private @loss(%table: !m, %rows: !k, %targets: !m) -> !s {
  %found = sgrad.gather %table, %rows : (!m, !k) -> !m
  %loss = sgrad.mse_loss %found, %targets : (!m, !m) -> !s
  return %loss : !s
}

func.func @step(%table: !m {sgrad.donate}, %rows: !k, %targets: !m, %rate: !s) -> (!m, !s) {
  %loss, %gradient = sgrad.value_and_grad @loss(%table, %rows, %targets)
      {wrt = array<i64: 0>} : (!m, !k, !m) -> (!s, !m)
  %change = sgrad.mul %gradient, %rate : (!m, !s) -> !m
  %next = sgrad.sub %table, %change : (!m, !m) -> !m
  return %next, %loss : !m, !s
}
