// A two-layer graph convolutional network (Kipf and Welling, ICLR 2017), with its
// whole training loop. Every size is dynamic, so it takes any graph.

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!sparse = tensor<?x?xf32, #CSR>
!dense = tensor<?x?xf32>
!column = tensor<?x1xf32>
!ids = tensor<?xi64>
!number = tensor<f32>

// a * relu(a * x * w1) * w2, with dropout before each layer.
func.func private @logits(%w1: !dense, %w2: !dense, %a: !sparse, %x: !sparse,
                          %seed: i64, %training: i1) -> !dense {
  %one = arith.constant 1 : i64
  %seed2 = sgrad.fold_seed %seed, %one : (i64, i64) -> i64
  %x1 = sgrad.dropout %x, %seed, %training : (!sparse, i64, i1) -> !sparse
  %xw = sgrad.matmul %x1, %w1 : (!sparse, !dense) -> !dense
  %axw = sgrad.matmul %a, %xw : (!sparse, !dense) -> !dense
  %h = sgrad.relu %axw : (!dense) -> !dense
  %h1 = sgrad.dropout %h, %seed2, %training : (!dense, i64, i1) -> !dense
  %hw = sgrad.matmul %h1, %w2 : (!dense, !dense) -> !dense
  %y = sgrad.matmul %a, %hw : (!sparse, !dense) -> !dense
  return %y : !dense
}

func.func private @loss(%w1: !dense, %w2: !dense, %a: !sparse, %x: !sparse,
                        %nodes: !ids, %targets: !ids, %seed: i64) -> !number {
  %training = arith.constant true
  %all = call @logits(%w1, %w2, %a, %x, %seed, %training)
      : (!dense, !dense, !sparse, !sparse, i64, i1) -> !dense
  %some = sgrad.gather %all, %nodes : (!dense, !ids) -> !dense
  %log = sgrad.log_softmax %some : (!dense) -> !dense
  %loss = sgrad.nll_loss %log, %targets : (!dense, !ids) -> !number
  return %loss : !number
}

// One update of Adam, with weight decay 5e-4; `t` counts from 1.
func.func private @adam(%w: !dense, %m: !dense, %v: !dense, %dw: !dense, %t: f32)
    -> (!dense, !dense, !dense) {
  %rate = arith.constant 0.01 : f32
  %decay = arith.constant 5.0e-4 : f32
  %beta1 = arith.constant 0.9 : f32
  %beta2 = arith.constant 0.999 : f32
  %eps = arith.constant 1.0e-8 : f32
  %one = arith.constant 1.0 : f32
  %power1 = math.powf %beta1, %t : f32
  %power2 = math.powf %beta2, %t : f32
  %bias1 = arith.subf %one, %power1 : f32
  %bias2 = arith.subf %one, %power2 : f32
  %size = arith.divf %rate, %bias1 : f32
  %w1, %m1, %v1 = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>,
                       affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%dw : !dense) outs(%w, %m, %v : !dense, !dense, !dense) {
  ^bb0(%d: f32, %weight: f32, %mean: f32, %square: f32):
    %g = math.fma %decay, %weight, %d : f32
    %gg = arith.mulf %g, %g : f32
    %dm = arith.subf %mean, %g : f32
    %dv = arith.subf %square, %gg : f32
    %mean1 = math.fma %beta1, %dm, %g : f32
    %square1 = math.fma %beta2, %dv, %gg : f32
    %unbiased = arith.divf %square1, %bias2 : f32
    %root = math.sqrt %unbiased : f32
    %norm = arith.addf %root, %eps : f32
    %scaled = arith.mulf %size, %mean1 : f32
    %change = arith.divf %scaled, %norm : f32
    %weight1 = arith.subf %weight, %change : f32
    linalg.yield %weight1, %mean1, %square1 : f32, f32, f32
  } -> (!dense, !dense, !dense)
  return %w1, %m1, %v1 : !dense, !dense, !dense
}

// One epoch: the loss, then the new weights and Adam's moments for each layer.
func.func @step(%w1: !dense, %m1: !dense, %v1: !dense,
                %w2: !dense, %m2: !dense, %v2: !dense, %a: !sparse, %x: !sparse,
                %nodes: !ids, %targets: !ids, %seed: i64, %epoch: i64)
    -> (!number, !dense, !dense, !dense, !dense, !dense, !dense) {
  %draw = sgrad.fold_seed %seed, %epoch : (i64, i64) -> i64
  %loss, %dw1, %dw2 = sgrad.value_and_grad @loss(%w1, %w2, %a, %x, %nodes, %targets, %draw)
      {wrt = array<i64: 0, 1>}
      : (!dense, !dense, !sparse, !sparse, !ids, !ids, i64) -> (!number, !dense, !dense)
  %t = arith.sitofp %epoch : i64 to f32
  %first:3 = call @adam(%w1, %m1, %v1, %dw1, %t)
      : (!dense, !dense, !dense, !dense, f32) -> (!dense, !dense, !dense)
  %second:3 = call @adam(%w2, %m2, %v2, %dw2, %t)
      : (!dense, !dense, !dense, !dense, f32) -> (!dense, !dense, !dense)
  return %loss, %first#0, %first#1, %first#2, %second#0, %second#1, %second#2
      : !number, !dense, !dense, !dense, !dense, !dense, !dense
}

// D^-1/2 * (A + I) * D^-1/2.
func.func private @normalize_graph(%graph: !sparse) -> !sparse {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %n = tensor.dim %graph, %c0 : !sparse
  %diagonal = sgrad.iota %n {dim = 1} : (index) -> tensor<2x?xi64>
  %ones = tensor.splat %one[%n] : tensor<?xf32>
  %identity = sgrad.create_coo %diagonal, %ones, %n, %n
      : (tensor<2x?xi64>, tensor<?xf32>, index, index) -> !sparse
  %looped = sgrad.add %graph, %identity : (!sparse, !sparse) -> !sparse
  %degrees = sgrad.sum %looped {dims = array<i64: 1>, keep_dims = true} : (!sparse) -> !column
  %rows = sgrad.rsqrt %degrees : (!column) -> !column
  %columns = sgrad.transpose %rows : (!column) -> tensor<1x?xf32>
  %half = sgrad.mul %looped, %rows : (!sparse, !column) -> !sparse
  %a = sgrad.mul %half, %columns : (!sparse, tensor<1x?xf32>) -> !sparse
  return %a : !sparse
}

// Scales each row to a total magnitude of 1.
func.func private @normalize_rows(%features: !sparse) -> !sparse {
  %tiny = arith.constant dense<1.0e-30> : !number
  %sizes = sgrad.abs %features : (!sparse) -> !sparse
  %sums = sgrad.sum %sizes {dims = array<i64: 1>, keep_dims = true} : (!sparse) -> !column
  %positive = sgrad.add %sums, %tiny : (!column, !number) -> !column
  %x = sgrad.div %features, %positive : (!sparse, !column) -> !sparse
  return %x : !sparse
}

// Glorot and Bengio's uniform initialisation.
func.func private @initialize(%rows: index, %columns: index, %seed: i64) -> !dense {
  %half = arith.constant dense<0.5> : !number
  %c24 = arith.constant 24.0 : f32
  %fans = arith.addi %rows, %columns : index
  %count = arith.index_cast %fans : index to i64
  %real = arith.sitofp %count : i64 to f32
  %squared = arith.divf %c24, %real : f32
  %width = math.sqrt %squared : f32
  %scale = tensor.from_elements %width : !number
  %unit = sgrad.random_uniform %seed, %rows, %columns : (i64, index, index) -> !dense
  %centred = sgrad.sub %unit, %half : (!dense, !number) -> !dense
  %w = sgrad.mul %centred, %scale : (!dense, !number) -> !dense
  return %w : !dense
}

func.func private @accuracy(%w1: !dense, %w2: !dense, %a: !sparse, %x: !sparse,
                            %nodes: !ids, %labels: !ids) -> !number {
  %seed = arith.constant 0 : i64
  %training = arith.constant false
  %logits = call @logits(%w1, %w2, %a, %x, %seed, %training)
      : (!dense, !dense, !sparse, !sparse, i64, i1) -> !dense
  %some = sgrad.gather %logits, %nodes : (!dense, !ids) -> !dense
  %guesses = sgrad.argmax %some : (!dense) -> !ids
  %targets = sgrad.gather %labels, %nodes : (!ids, !ids) -> !ids
  %right = arith.cmpi eq, %guesses, %targets : !ids
  %scores = sgrad.cast %right : (tensor<?xi1>) -> tensor<?xf32>
  %accuracy = sgrad.mean %scores : (tensor<?xf32>) -> !number
  return %accuracy : !number
}

func.func @main(%graph: !sparse {sgrad.name = "adjacency"},
                %features: !sparse {sgrad.name = "features"},
                %labels: !ids {sgrad.name = "labels"},
                %train: !ids {sgrad.name = "train"},
                %val: !ids {sgrad.name = "val"},
                %test: !ids {sgrad.name = "test"},
                %seed: i64, %epochs: i64)
    -> (!number {sgrad.name = "accuracy"}, tensor<?xf32> {sgrad.name = "losses"},
        !dense {sgrad.name = "w1"}, !dense {sgrad.name = "w2"}) {
  %c1 = arith.constant 1 : index
  %hidden = arith.constant 16 : index
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %period = arith.constant 20 : i64

  %a = call @normalize_graph(%graph) : (!sparse) -> !sparse
  %x = call @normalize_rows(%features) : (!sparse) -> !sparse
  %targets = sgrad.gather %labels, %train : (!ids, !ids) -> !ids

  %words = tensor.dim %x, %c1 : !sparse
  %largest = sgrad.max %labels : (!ids) -> tensor<i64>
  %last = tensor.extract %largest[] : tensor<i64>
  %count = arith.addi %last, %one : i64
  %classes = arith.index_cast %count : i64 to index
  %seed2 = sgrad.fold_seed %seed, %zero : (i64, i64) -> i64
  %first = call @initialize(%words, %hidden, %seed) : (index, index, i64) -> !dense
  %second = call @initialize(%hidden, %classes, %seed2) : (index, index, i64) -> !dense
  %rest1 = sgrad.zeros_like %first : (!dense) -> !dense
  %rest2 = sgrad.zeros_like %second : (!dense) -> !dense
  %length = arith.index_cast %epochs : i64 to index
  %blank = tensor.empty(%length) : tensor<?xf32>

  %end:7 = scf.for %done = %zero to %epochs step %one
      iter_args(%losses = %blank, %w1 = %first, %m1 = %rest1, %v1 = %rest1,
                %w2 = %second, %m2 = %rest2, %v2 = %rest2)
      -> (tensor<?xf32>, !dense, !dense, !dense, !dense, !dense, !dense) : i64 {
    %epoch = arith.addi %done, %one : i64
    %next:7 = func.call @step(%w1, %m1, %v1, %w2, %m2, %v2, %a, %x, %train, %targets, %seed, %epoch)
        : (!dense, !dense, !dense, !dense, !dense, !dense, !sparse, !sparse, !ids, !ids, i64, i64)
        -> (!number, !dense, !dense, !dense, !dense, !dense, !dense)
    %place = arith.index_cast %done : i64 to index
    %more = tensor.insert_slice %next#0 into %losses[%place] [1] [1] : !number into tensor<?xf32>
    %phase = arith.remsi %epoch, %period : i64
    %reports = arith.cmpi eq, %phase, %zero : i64
    scf.if %reports {
      %score = func.call @accuracy(%next#1, %next#4, %a, %x, %val, %labels)
          : (!dense, !dense, !sparse, !sparse, !ids, !ids) -> !number
      sgrad.print %epoch, %next#0, %score {format = "epoch {}: loss {}, validation accuracy {}"}
          : (i64, !number, !number) -> ()
    }
    scf.yield %more, %next#1, %next#2, %next#3, %next#4, %next#5, %next#6
        : tensor<?xf32>, !dense, !dense, !dense, !dense, !dense, !dense
  }
  %accuracy = call @accuracy(%end#1, %end#4, %a, %x, %test, %labels)
      : (!dense, !dense, !sparse, !sparse, !ids, !ids) -> !number
  return %accuracy, %end#0, %end#1, %end#4 : !number, tensor<?xf32>, !dense, !dense
}
