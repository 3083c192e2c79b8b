// The gradients of an attention layer and a maximum over edges, written with gathers
// and scatters. Some nodes have hundreds of edges, and some have none.

!Ends = tensor<9000xi64>
!Nodes = tensor<700x24xf32>
!Edges = tensor<9000x24xf32>
!Scores = tensor<9000x1xf32>

func.func private @loss(%x: !Nodes, %a: tensor<24xf32>, %source: !Ends, %target: !Ends) -> tensor<f32> {
  %nodes = arith.constant 700 : index
  %zeros = sgrad.zeros_like %x : (!Nodes) -> !Nodes
  %x_j = sgrad.gather %x, %source : (!Nodes, !Ends) -> !Edges
  %x_i = sgrad.gather %x, %target : (!Nodes, !Ends) -> !Edges
  %both = sgrad.add %x_i, %x_j : (!Edges, !Edges) -> !Edges
  %active = sgrad.tanh %both : (!Edges) -> !Edges
  %terms = sgrad.mul %active, %a : (!Edges, tensor<24xf32>) -> !Edges
  %scores = sgrad.sum %terms {dims = array<i64: -1>, keep_dims = true} : (!Edges) -> !Scores
  %weights = sgrad.segment_softmax %scores, %target, %nodes : (!Scores, !Ends, index) -> !Scores
  %messages = sgrad.mul %x_j, %weights : (!Edges, !Scores) -> !Edges
  %attended = sgrad.scatter_add %zeros, %target, %messages : (!Nodes, !Ends, !Edges) -> !Nodes
  %most = sgrad.scatter_reduce %zeros, %target, %x_j {kind = "max", include_self = false} : (!Nodes, !Ends, !Edges) -> !Nodes
  %product = sgrad.mul %attended, %most : (!Nodes, !Nodes) -> !Nodes
  %loss = sgrad.sum %product : (!Nodes) -> tensor<f32>
  return %loss : tensor<f32>
}

func.func private @draw_ends(%seed: i64) -> !Ends {
  %u = sgrad.random_uniform %seed : (i64) -> tensor<9000xf64>
  %reached = arith.constant dense<690.0> : tensor<9000xf64>
  %skewed = arith.mulf %u, %u : tensor<9000xf64>
  %places = arith.mulf %skewed, %reached : tensor<9000xf64>
  %ends = arith.fptosi %places : tensor<9000xf64> to !Ends
  return %ends : !Ends
}

func.func @main() -> (tensor<f32>, !Nodes, tensor<24xf32>) {
  %s0 = arith.constant 20 : i64
  %s1 = arith.constant 21 : i64
  %s2 = arith.constant 22 : i64
  %s3 = arith.constant 23 : i64
  %source = call @draw_ends(%s0) : (i64) -> !Ends
  %target = call @draw_ends(%s1) : (i64) -> !Ends
  %x = sgrad.random_uniform %s2 : (i64) -> !Nodes
  %a = sgrad.random_normal %s3 : (i64) -> tensor<24xf32>
  %r:3 = sgrad.value_and_grad @loss(%x, %a, %source, %target) {wrt = array<i64: 0, 1>} : (!Nodes, tensor<24xf32>, !Ends, !Ends) -> (tensor<f32>, !Nodes, tensor<24xf32>)
  return %r#0, %r#1, %r#2 : tensor<f32>, !Nodes, tensor<24xf32>
}
