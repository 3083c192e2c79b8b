// Three steps of gradient descent on a convolution and an attention layer, over a
// random graph with hubs.

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
#COO = #sparse_tensor.encoding<{map = (i, j) -> (i: compressed(nonunique), j: singleton)}>
!Graph = tensor<2000x2000xf32, #CSR>
!Nodes = tensor<2000x16xf32>
!Weights = tensor<16x16xf32>
!Labels = tensor<2000xi64>

func.func private @loss(%w: !Weights, %a: !Graph, %x: !Nodes, %labels: !Labels, %seed: i64) -> tensor<f32> {
  %dropped = sgrad.dropout %x, %seed {p = 0.25} : (!Nodes, i64) -> !Nodes
  %mixed = sgrad.matmul %dropped, %w : (!Nodes, !Weights) -> !Nodes
  %spread = sgrad.matmul %a, %mixed : (!Graph, !Nodes) -> !Nodes
  %h = sgrad.tanh %spread : (!Nodes) -> !Nodes
  %keys = sgrad.transpose %h {perm = array<i64: 1, 0>} : (!Nodes) -> tensor<16x2000xf32>
  %scores = sgrad.masked_matmul %x, %keys, %a : (!Nodes, tensor<16x2000xf32>, !Graph) -> !Graph
  %weights = sgrad.softmax %scores : (!Graph) -> !Graph
  %attended = sgrad.matmul %weights, %h : (!Graph, !Nodes) -> !Nodes
  %logs = sgrad.log_softmax %attended : (!Nodes) -> !Nodes
  %loss = sgrad.nll_loss %logs, %labels : (!Nodes, !Labels) -> tensor<f32>
  return %loss : tensor<f32>
}

func.func @main() -> (tensor<f32>, !Weights) {
  %s0 = arith.constant 10 : i64
  %s1 = arith.constant 11 : i64
  %s2 = arith.constant 12 : i64
  %s3 = arith.constant 13 : i64
  %s4 = arith.constant 14 : i64
  %u = sgrad.random_uniform %s0 : (i64) -> tensor<2x16000xf64>
  %nodes = arith.constant dense<2000.0> : tensor<2x16000xf64>
  %skewed = arith.mulf %u, %u : tensor<2x16000xf64>
  %places = arith.mulf %skewed, %nodes : tensor<2x16000xf64>
  %ends = arith.fptosi %places : tensor<2x16000xf64> to tensor<2x16000xi64>
  %values = sgrad.random_uniform %s1 : (i64) -> tensor<16000xf32>
  %edges = sgrad.create_coo %ends, %values : (tensor<2x16000xi64>, tensor<16000xf32>) -> tensor<2000x2000xf32, #COO>
  %listed = sgrad.convert %edges : (tensor<2000x2000xf32, #COO>) -> !Graph
  %a = sgrad.softmax %listed : (!Graph) -> !Graph
  %x = sgrad.random_normal %s2 : (i64) -> !Nodes
  %v = sgrad.random_uniform %s3 : (i64) -> !Nodes
  %labels = sgrad.argmax %v {dim = 1} : (!Nodes) -> !Labels
  %w0 = sgrad.random_uniform %s4 : (i64) -> !Weights

  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %steps = arith.constant 3 : index
  %none = arith.constant dense<0.0> : tensor<f32>
  %last, %trained = scf.for %step = %zero to %steps step %one iter_args(%previous = %none, %w = %w0) -> (tensor<f32>, !Weights) {
    %seed = arith.index_cast %step : index to i64
    %loss, %gradient = sgrad.value_and_grad @loss(%w, %a, %x, %labels, %seed) {wrt = array<i64: 0>} : (!Weights, !Graph, !Nodes, !Labels, i64) -> (tensor<f32>, !Weights)
    %next = arith.subf %w, %gradient : !Weights
    scf.yield %loss, %next : tensor<f32>, !Weights
  }
  %moved = arith.subf %trained, %w0 : !Weights
  return %last, %moved : tensor<f32>, !Weights
}
