// A graph attention network (Velickovic et al., ICLR 2018): eight heads of eight
// features, then one head of class scores. The attention is written as the paper
// has it, with an N x N matrix of scores, which the compiler never builds.
//
//   examples/gcn/train.py --model examples/gat/model.mlir

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
#Heads = #sparse_tensor.encoding<{map = (i, j, h) -> (i: dense, j: compressed, h: dense)}>
!sparse = tensor<?x?xf32, #CSR>
!edges = tensor<?x?x?xf32, #Heads>
!dense = tensor<?x?xf32>
!heads = tensor<?x?x?xf32>
!column = tensor<?x1xf32>
!flat = tensor<?xf32>
!ids = tensor<?xi64>
!number = tensor<f32>

// The next rows x columns of the parameters, which are all in one vector.
func.func private @take(%all: !flat, %at: index, %rows: index, %columns: index) -> (!dense, index) {
  %count = arith.muli %rows, %columns : index
  %end = arith.addi %at, %count : index
  %some = sgrad.slice %all, %at, %end : (!flat, index, index) -> !flat
  %matrix = sgrad.reshape %some, %rows, %columns : (!flat, index, index) -> !dense
  return %matrix, %end : !dense, index
}

// Attends over `graph`, with `z` as [nodes, heads * width].
func.func private @attend(%graph: !sparse, %z: !dense, %heads: index, %width: index,
                          %all: !flat, %at: index, %seed: i64, %training: i1) -> (!dense, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %n = tensor.dim %z, %c0 : !dense
  %total = tensor.dim %z, %c1 : !dense
  %own, %at1 = call @take(%all, %at, %heads, %width) : (!flat, index, index, index) -> (!dense, index)
  %other, %at2 = call @take(%all, %at1, %heads, %width) : (!flat, index, index, index) -> (!dense, index)
  %bias, %at3 = call @take(%all, %at2, %heads, %width) : (!flat, index, index, index) -> (!dense, index)

  %h = sgrad.reshape %z, %n, %heads, %width : (!dense, index, index, index) -> !heads
  %h_own = sgrad.mul %h, %own : (!heads, !dense) -> !heads
  %h_other = sgrad.mul %h, %other : (!heads, !dense) -> !heads
  %s_own = sgrad.sum %h_own {dims = array<i64: 2>} : (!heads) -> !dense
  %s_other = sgrad.sum %h_other {dims = array<i64: 2>} : (!heads) -> !dense
  %by_row = sgrad.reshape %s_own, %n, %heads : (!dense, index, index) -> tensor<?x1x?xf32>
  %pairs = sgrad.add %by_row, %s_other : (tensor<?x1x?xf32>, !dense) -> !heads
  %scores = sgrad.leaky_relu %pairs {negative_slope = 0.2} : (!heads) -> !heads

  %links = sgrad.values %graph : (!sparse) -> !flat
  %entries = tensor.dim %links, %c0 : !flat
  %ones = tensor.splat %one[%entries, %heads] : !dense
  %mask = sgrad.with_values %graph, %ones : (!sparse, !dense) -> !edges
  %masked = sgrad.mask_as %scores, %mask : (!heads, !edges) -> !edges
  %weights = sgrad.softmax %masked {dim = 1} : (!edges) -> !edges
  %kept = sgrad.dropout %weights, %seed, %training {p = 0.6} : (!edges, i64, i1) -> !edges
  %mixed = sgrad.aggregate %kept, %h : (!edges, !heads) -> !heads

  %small = arith.constant dense<0.1> : !number
  %shift = sgrad.mul %bias, %small : (!dense, !number) -> !dense
  %shifted = sgrad.add %mixed, %shift : (!heads, !dense) -> !heads
  %y = sgrad.reshape %shifted, %n, %total : (!heads, index, index) -> !dense
  return %y, %at3 : !dense, index
}

func.func private @logits(%all: !flat, %graph: !sparse, %x: !sparse, %classes: index,
                          %seed: i64, %training: i1) -> !dense {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %seed1 = sgrad.fold_seed %seed, %c0 : (i64, index) -> i64
  %seed2 = sgrad.fold_seed %seed, %c1 : (i64, index) -> i64
  %seed3 = sgrad.fold_seed %seed, %c8 : (i64, index) -> i64
  %words = tensor.dim %x, %c1 : !sparse

  %w1, %at1 = call @take(%all, %c0, %words, %c64) : (!flat, index, index, index) -> (!dense, index)
  %x1 = sgrad.dropout %x, %seed, %training {p = 0.6} : (!sparse, i64, i1) -> !sparse
  %z1 = sgrad.matmul %x1, %w1 : (!sparse, !dense) -> !dense
  %y1, %at2 = call @attend(%graph, %z1, %c8, %c8, %all, %at1, %seed1, %training)
      : (!sparse, !dense, index, index, !flat, index, i64, i1) -> (!dense, index)
  %h = sgrad.elu %y1 : (!dense) -> !dense

  %w2, %at3 = call @take(%all, %at2, %c64, %classes) : (!flat, index, index, index) -> (!dense, index)
  %x2 = sgrad.dropout %h, %seed2, %training {p = 0.6} : (!dense, i64, i1) -> !dense
  %z2 = sgrad.matmul %x2, %w2 : (!dense, !dense) -> !dense
  %y2, %end = call @attend(%graph, %z2, %c1, %classes, %all, %at3, %seed3, %training)
      : (!sparse, !dense, index, index, !flat, index, i64, i1) -> (!dense, index)
  return %y2 : !dense
}

// The loss and the accuracy on `nodes`.
func.func private @score(%all: !flat, %graph: !sparse, %x: !sparse, %classes: index,
                         %nodes: !ids, %labels: !ids, %seed: i64, %training: i1) -> (!number, !number) {
  %logits = call @logits(%all, %graph, %x, %classes, %seed, %training)
      : (!flat, !sparse, !sparse, index, i64, i1) -> !dense
  %some = sgrad.gather %logits, %nodes : (!dense, !ids) -> !dense
  %targets = sgrad.gather %labels, %nodes : (!ids, !ids) -> !ids
  %log = sgrad.log_softmax %some : (!dense) -> !dense
  %loss = sgrad.nll_loss %log, %targets : (!dense, !ids) -> !number
  %guesses = sgrad.argmax %some : (!dense) -> !ids
  %right = arith.cmpi eq, %guesses, %targets : !ids
  %points = sgrad.cast %right : (tensor<?xi1>) -> !flat
  %accuracy = sgrad.mean %points : (!flat) -> !number
  return %loss, %accuracy : !number, !number
}

// from + (to - from) * share.
func.func private @blend(%from: !flat, %to: !flat, %share: !number) -> !flat {
  %gap = sgrad.sub %to, %from : (!flat, !flat) -> !flat
  %move = sgrad.mul %gap, %share : (!flat, !number) -> !flat
  %new = sgrad.add %from, %move : (!flat, !flat) -> !flat
  return %new : !flat
}

// One update of Adam at 0.005, with weight decay 5e-4; `epoch` counts from 1.
func.func private @adam(%w: !flat, %m: !flat, %v: !flat, %dw: !flat, %epoch: i64) -> (!flat, !flat, !flat) {
  %rate = arith.constant dense<0.005> : !number
  %decay = arith.constant dense<5.0e-4> : !number
  %fast = arith.constant dense<0.1> : !number
  %slow = arith.constant dense<0.001> : !number
  %eps = arith.constant dense<1.0e-8> : !number
  %one = arith.constant dense<1.0> : !number
  %real = arith.sitofp %epoch : i64 to f32
  %t = tensor.from_elements %real : !number
  %beta1 = arith.subf %one, %fast : !number
  %beta2 = arith.subf %one, %slow : !number
  %power1 = math.powf %beta1, %t : !number
  %power2 = math.powf %beta2, %t : !number
  %bias1 = arith.subf %one, %power1 : !number
  %bias2 = arith.subf %one, %power2 : !number
  %size = arith.divf %rate, %bias1 : !number

  %pull = sgrad.mul %w, %decay : (!flat, !number) -> !flat
  %g = sgrad.add %dw, %pull : (!flat, !flat) -> !flat
  %gg = sgrad.square %g : (!flat) -> !flat
  %m1 = call @blend(%m, %g, %fast) : (!flat, !flat, !number) -> !flat
  %v1 = call @blend(%v, %gg, %slow) : (!flat, !flat, !number) -> !flat
  %unbiased = sgrad.div %v1, %bias2 : (!flat, !number) -> !flat
  %root = sgrad.sqrt %unbiased : (!flat) -> !flat
  %norm = sgrad.add %root, %eps : (!flat, !number) -> !flat
  %direction = sgrad.div %m1, %norm : (!flat, !flat) -> !flat
  %change = sgrad.mul %direction, %size : (!flat, !number) -> !flat
  %w1 = sgrad.sub %w, %change : (!flat, !flat) -> !flat
  return %w1, %m1, %v1 : !flat, !flat, !flat
}

// `count` uniform draws within `bound` of zero.
func.func private @draw(%count: index, %bound: !number, %seed: i64) -> !flat {
  %own = sgrad.fold_seed %seed, %count : (i64, index) -> i64
  %unit = sgrad.random_uniform %own, %count : (i64, index) -> !flat
  %width = arith.addf %bound, %bound : !number
  %wide = sgrad.mul %unit, %width : (!flat, !number) -> !flat
  %centred = sgrad.sub %wide, %bound : (!flat, !number) -> !flat
  return %centred : !flat
}

// Returns the test accuracy of the weights with the least validation loss.
func.func @main(%adjacency: !sparse {sgrad.name = "adjacency"},
                %features: !sparse {sgrad.name = "features"},
                %labels: !ids {sgrad.name = "labels"},
                %train: !ids {sgrad.name = "train"},
                %val: !ids {sgrad.name = "val"},
                %test: !ids {sgrad.name = "test"},
                %seed: i64, %epochs: i64)
    -> (!number {sgrad.name = "accuracy"}, !flat {sgrad.name = "weights"}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %period = arith.constant 20 : i64
  %unit = arith.constant 1.0 : f32
  %worst = arith.constant dense<0x7F800000> : !number
  %tiny = arith.constant dense<1.0e-30> : !number
  %yes = arith.constant true
  %no = arith.constant false

  // Each node attends to itself too, and its features have a total magnitude of 1.
  %n = tensor.dim %adjacency, %c0 : !sparse
  %diagonal = sgrad.iota %n {dim = 1} : (index) -> tensor<2x?xi64>
  %ones = tensor.splat %unit[%n] : !flat
  %identity = sgrad.create_coo %diagonal, %ones, %n, %n : (tensor<2x?xi64>, !flat, index, index) -> !sparse
  %graph = sgrad.add %adjacency, %identity : (!sparse, !sparse) -> !sparse
  %sizes = sgrad.abs %features : (!sparse) -> !sparse
  %sums = sgrad.sum %sizes {dims = array<i64: 1>, keep_dims = true} : (!sparse) -> !column
  %positive = sgrad.add %sums, %tiny : (!column, !number) -> !column
  %x = sgrad.div %features, %positive : (!sparse, !column) -> !sparse

  // The first layer has 64 weights a word; then come 3 * 64, and 64 + 3 a class.
  %largest = sgrad.max %labels : (!ids) -> tensor<i64>
  %last = tensor.extract %largest[] : tensor<i64>
  %count = arith.addi %last, %one : i64
  %classes = arith.index_cast %count : i64 to index
  %words = tensor.dim %x, %c1 : !sparse
  %wide = affine.apply affine_map<()[words] -> (64 * words)>()[%words]
  %narrow = affine.apply affine_map<()[classes] -> (192 + 67 * classes)>()[%classes]
  %small = arith.constant dense<0.06> : !number
  %large = arith.constant dense<0.3> : !number
  %head = call @draw(%wide, %small, %seed) : (index, !number, i64) -> !flat
  %tail = call @draw(%narrow, %large, %seed) : (index, !number, i64) -> !flat
  %first = sgrad.concat %head, %tail : (!flat, !flat) -> !flat
  %rest = sgrad.zeros_like %first : (!flat) -> !flat

  %end:5 = scf.for %done = %zero to %epochs step %one
      iter_args(%w = %first, %m = %rest, %v = %rest, %best = %first, %least = %worst)
      -> (!flat, !flat, !flat, !flat, !number) : i64 {
    %epoch = arith.addi %done, %one : i64
    %negated = arith.subi %zero, %epoch : i64
    %draw = sgrad.fold_seed %seed, %negated : (i64, i64) -> i64
    %loss, %fit, %dw = sgrad.value_and_grad @score(%w, %graph, %x, %classes, %train, %labels, %draw, %yes)
        {wrt = array<i64: 0>}
        : (!flat, !sparse, !sparse, index, !ids, !ids, i64, i1) -> (!number, !number, !flat)
    %next:3 = func.call @adam(%w, %m, %v, %dw, %epoch) : (!flat, !flat, !flat, !flat, i64) -> (!flat, !flat, !flat)

    %held:2 = func.call @score(%next#0, %graph, %x, %classes, %val, %labels, %draw, %no)
        : (!flat, !sparse, !sparse, index, !ids, !ids, i64, i1) -> (!number, !number)
    %lower = arith.cmpf olt, %held#0, %least : !number
    %improves = tensor.extract %lower[] : tensor<i1>
    %best1 = arith.select %improves, %next#0, %best : !flat
    %least1 = arith.minimumf %held#0, %least : !number

    %phase = arith.remsi %epoch, %period : i64
    %reports = arith.cmpi eq, %phase, %zero : i64
    scf.if %reports {
      sgrad.print %epoch, %loss, %held#1 {format = "epoch {}: loss {}, validation accuracy {}"}
          : (i64, !number, !number) -> ()
    }
    scf.yield %next#0, %next#1, %next#2, %best1, %least1 : !flat, !flat, !flat, !flat, !number
  }
  %final:2 = call @score(%end#3, %graph, %x, %classes, %test, %labels, %seed, %no)
      : (!flat, !sparse, !sparse, index, !ids, !ids, i64, i1) -> (!number, !number)
  return %final#1, %end#3 : !number, !flat
}
