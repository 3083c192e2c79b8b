// A three-level sparse U-Net that labels each point of a cloud, with its training
// loop. No rulebook is named or cached by hand: the layers of a level share one
// because they have the same sites.
//
//   16 -> 16 --------------------------------------+-> 16 -> classes
//          down 32 -> 32 ---------------+-> 32 up 16
//                      down 64 -> 64 up 32

#Voxels = #sparse_tensor.encoding<{map = (n, d, h, w, c) -> (
  n: compressed(nonunique), d: singleton(nonunique), h: singleton(nonunique), w: singleton, c: dense)}>
!voxels = tensor<1x?x?x?x?xf32, #Voxels>
!rulebook = !sgrad.rulebook
!points = tensor<?x3xf32>
!dense = tensor<?x?xf32>
!flat = tensor<?xf32>
!ids = tensor<?xi64>
!number = tensor<f32>

// The next `count` parameters; they are all in one vector.
func.func private @take(%all: !flat, %at: index, %count: index) -> (!flat, index) {
  %end = arith.addi %at, %count : index
  %some = sgrad.slice %all, %at, %end : (!flat, index, index) -> !flat
  return %some, %end : !flat, index
}

// The next weights of a kernel of `taps` taps, from x's channels to `out`.
func.func private @weights(%x: !voxels, %taps: index, %out: index, %all: !flat, %at: index)
    -> (!flat, index, index) {
  %c4 = arith.constant 4 : index
  %in = tensor.dim %x, %c4 : !voxels
  %each = arith.muli %in, %out : index
  %count = arith.muli %taps, %each : index
  %some, %end = call @take(%all, %at, %count) : (!flat, index, index) -> (!flat, index)
  return %some, %in, %end : !flat, index, index
}

// Batch normalisation, then ReLU. The scale is stored less 1.
func.func private @activate(%x: !voxels, %channels: index, %all: !flat, %at: index) -> (!voxels, index) {
  %one = arith.constant dense<1.0> : !number
  %excess, %at1 = call @take(%all, %at, %channels) : (!flat, index, index) -> (!flat, index)
  %bias, %at2 = call @take(%all, %at1, %channels) : (!flat, index, index) -> (!flat, index)
  %scale = sgrad.add %excess, %one : (!flat, !number) -> !flat
  %normal, %mean, %variance = sgrad.batch_norm %x, %scale, %bias
      : (!voxels, !flat, !flat) -> (!voxels, !flat, !flat)
  %y = sgrad.relu %normal : (!voxels) -> !voxels
  return %y, %at2 : !voxels, index
}

func.func private @convolve(%x: !voxels, %out: index, %all: !flat, %at: index) -> (!voxels, index) {
  %taps = arith.constant 27 : index
  %w, %in, %at1 = call @weights(%x, %taps, %out, %all, %at)
      : (!voxels, index, index, !flat, index) -> (!flat, index, index)
  %kernel = sgrad.reshape %w, %in, %out : (!flat, index, index) -> tensor<3x3x3x?x?xf32>
  %z, %rules = sgrad.sparse_conv3d %x, %kernel {subm = true}
      : (!voxels, tensor<3x3x3x?x?xf32>) -> (!voxels, !rulebook)
  %y, %at2 = call @activate(%z, %out, %all, %at1) : (!voxels, index, !flat, index) -> (!voxels, index)
  return %y, %at2 : !voxels, index
}

func.func private @down(%x: !voxels, %out: index, %all: !flat, %at: index) -> (!voxels, !rulebook, index) {
  %taps = arith.constant 8 : index
  %w, %in, %at1 = call @weights(%x, %taps, %out, %all, %at)
      : (!voxels, index, index, !flat, index) -> (!flat, index, index)
  %kernel = sgrad.reshape %w, %in, %out : (!flat, index, index) -> tensor<2x2x2x?x?xf32>
  %z, %rules = sgrad.sparse_conv3d %x, %kernel {stride = array<i64: 2>, ceil_mode = true}
      : (!voxels, tensor<2x2x2x?x?xf32>) -> (!voxels, !rulebook)
  %y, %at2 = call @activate(%z, %out, %all, %at1) : (!voxels, index, !flat, index) -> (!voxels, index)
  return %y, %rules, %at2 : !voxels, !rulebook, index
}

// Back up along `rules`, and added to the features that went down there.
func.func private @up(%x: !voxels, %rules: !rulebook, %skip: !voxels, %out: index, %all: !flat, %at: index)
    -> (!voxels, index) {
  %taps = arith.constant 8 : index
  %w, %in, %at1 = call @weights(%x, %taps, %out, %all, %at)
      : (!voxels, index, index, !flat, index) -> (!flat, index, index)
  %kernel = sgrad.reshape %w, %in, %out : (!flat, index, index) -> tensor<2x2x2x?x?xf32>
  %z = sgrad.sparse_conv_transpose3d %x, %kernel, %rules
      : (!voxels, tensor<2x2x2x?x?xf32>, !rulebook) -> !voxels
  %y, %at2 = call @activate(%z, %out, %all, %at1) : (!voxels, index, !flat, index) -> (!voxels, index)
  %sum = sgrad.add %y, %skip : (!voxels, !voxels) -> !voxels
  return %sum, %at2 : !voxels, index
}

// The class scores of each voxel.
func.func private @network(%x: !voxels, %classes: index, %all: !flat) -> !dense {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %a, %p1 = call @convolve(%x, %c16, %all, %c0) : (!voxels, index, !flat, index) -> (!voxels, index)
  %b, %p2 = call @convolve(%a, %c16, %all, %p1) : (!voxels, index, !flat, index) -> (!voxels, index)
  %c, %fine, %p3 = call @down(%b, %c32, %all, %p2) : (!voxels, index, !flat, index) -> (!voxels, !rulebook, index)
  %d, %p4 = call @convolve(%c, %c32, %all, %p3) : (!voxels, index, !flat, index) -> (!voxels, index)
  %e, %coarse, %p5 = call @down(%d, %c64, %all, %p4) : (!voxels, index, !flat, index) -> (!voxels, !rulebook, index)
  %f, %p6 = call @convolve(%e, %c64, %all, %p5) : (!voxels, index, !flat, index) -> (!voxels, index)
  %g, %p7 = call @up(%f, %coarse, %d, %c32, %all, %p6)
      : (!voxels, !rulebook, !voxels, index, !flat, index) -> (!voxels, index)
  %h, %p8 = call @convolve(%g, %c32, %all, %p7) : (!voxels, index, !flat, index) -> (!voxels, index)
  %i, %p9 = call @up(%h, %fine, %b, %c16, %all, %p8)
      : (!voxels, !rulebook, !voxels, index, !flat, index) -> (!voxels, index)
  %j, %p10 = call @convolve(%i, %c16, %all, %p9) : (!voxels, index, !flat, index) -> (!voxels, index)

  %count = arith.muli %c16, %classes : index
  %w, %p11 = call @take(%all, %p10, %count) : (!flat, index, index) -> (!flat, index)
  %bias, %p12 = call @take(%all, %p11, %classes) : (!flat, index, index) -> (!flat, index)
  %head = sgrad.reshape %w, %c16, %classes : (!flat, index, index) -> !dense
  %rows = sgrad.values %j : (!voxels) -> !dense
  %logits = sgrad.addmm %bias, %rows, %head : (!flat, !dense, !dense) -> !dense
  return %logits : !dense
}

// The class scores of each point. Coordinates are in voxels, in [0, 2^17).
func.func private @logits(%all: !flat, %points: !points, %features: !dense, %origin: tensor<3xf32>,
                          %classes: index) -> !dense {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %grid = arith.constant 131074 : index
  %sample = arith.constant 0 : i64
  %size = arith.constant dense<1.0> : tensor<3xf32>
  %n = tensor.dim %points, %c0 : !points
  %channels = tensor.dim %features, %c1 : !dense
  %samples = tensor.splat %sample[%n] : !ids
  %x, %rows = sgrad.voxelize %points, %features, %samples, %origin, %size, %grid, %grid, %grid, %channels
      : (!points, !dense, !ids, tensor<3xf32>, tensor<3xf32>, index, index, index, index) -> (!voxels, !ids)
  %by_voxel = call @network(%x, %classes, %all) : (!voxels, index, !flat) -> !dense
  %by_point = sgrad.gather %by_voxel, %rows : (!dense, !ids) -> !dense
  return %by_point : !dense
}

func.func private @loss(%all: !flat, %points: !points, %features: !dense, %labels: !ids,
                        %origin: tensor<3xf32>, %classes: index) -> !number {
  %logits = call @logits(%all, %points, %features, %origin, %classes)
      : (!flat, !points, !dense, tensor<3xf32>, index) -> !dense
  %log = sgrad.log_softmax %logits : (!dense) -> !dense
  %loss = sgrad.nll_loss %log, %labels : (!dense, !ids) -> !number
  return %loss : !number
}

// The loss and its gradient, on a grid that `seed` shifts by up to a voxel. So
// every step has new sites, and builds its own rulebooks.
func.func @step(%all: !flat, %points: !points, %features: !dense, %labels: !ids, %classes: index, %seed: i64)
    -> (!number, !flat) {
  %shift = sgrad.random_uniform %seed : (i64) -> tensor<3xf32>
  %origin = sgrad.neg %shift : (tensor<3xf32>) -> tensor<3xf32>
  %loss, %gradient = sgrad.value_and_grad @loss(%all, %points, %features, %labels, %origin, %classes)
      {wrt = array<i64: 0>} : (!flat, !points, !dense, !ids, tensor<3xf32>, index) -> (!number, !flat)
  return %loss, %gradient : !number, !flat
}

// Trains on one cloud, by RMSProp at a rate that falls to zero, and labels another.
func.func @main(%points: !points {sgrad.name = "points"},
                %features: !dense {sgrad.name = "features"},
                %labels: !ids {sgrad.name = "labels"},
                %held_points: !points {sgrad.name = "held_points"},
                %held_features: !dense {sgrad.name = "held_features"},
                %classes: index, %seed: i64, %steps: i64)
    -> (!ids {sgrad.name = "predictions"}, !flat {sgrad.name = "weights"}) {
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %period = arith.constant 10 : i64
  %spread = arith.constant dense<0.1> : !number
  %share = arith.constant dense<0.1> : !number
  %eps = arith.constant dense<1.0e-12> : !number
  %peak = arith.constant 0.005 : f32
  %corner = arith.constant dense<-0.5> : tensor<3xf32>

  %channels = tensor.dim %features, %c1 : !dense
  %count = affine.apply affine_map<()[channels, classes] -> (432 * channels + 221312 + 17 * classes)>()
      [%channels, %classes]
  %normal = sgrad.random_normal %seed, %count : (i64, index) -> !flat
  %first = sgrad.mul %normal, %spread : (!flat, !number) -> !flat
  %rest = sgrad.zeros_like %first : (!flat) -> !flat
  %total = arith.sitofp %steps : i64 to f32
  %fall = arith.divf %peak, %total : f32

  %end:2 = scf.for %done = %zero to %steps step %one iter_args(%w = %first, %v = %rest) -> (!flat, !flat) : i64 {
    %draw = sgrad.fold_seed %seed, %done : (i64, i64) -> i64
    %loss, %g = func.call @step(%w, %points, %features, %labels, %classes, %draw)
        : (!flat, !points, !dense, !ids, index, i64) -> (!number, !flat)

    %left = arith.subi %steps, %done : i64
    %real = arith.sitofp %left : i64 to f32
    %now = arith.mulf %real, %fall : f32
    %rate = tensor.from_elements %now : !number
    %gg = sgrad.square %g : (!flat) -> !flat
    %gap = sgrad.sub %gg, %v : (!flat, !flat) -> !flat
    %move = sgrad.mul %gap, %share : (!flat, !number) -> !flat
    %v1 = sgrad.add %v, %move : (!flat, !flat) -> !flat
    %positive = sgrad.add %v1, %eps : (!flat, !number) -> !flat
    %inverse = sgrad.rsqrt %positive : (!flat) -> !flat
    %direction = sgrad.mul %g, %inverse : (!flat, !flat) -> !flat
    %change = sgrad.mul %direction, %rate : (!flat, !number) -> !flat
    %w1 = sgrad.sub %w, %change : (!flat, !flat) -> !flat

    %step = arith.addi %done, %one : i64
    %phase = arith.remsi %step, %period : i64
    %reports = arith.cmpi eq, %phase, %zero : i64
    scf.if %reports {
      sgrad.print %step, %steps, %loss {format = "step {} of {}: loss {}"} : (i64, i64, !number) -> ()
    }
    scf.yield %w1, %v1 : !flat, !flat
  }

  %logits = call @logits(%end#0, %held_points, %held_features, %corner, %classes)
      : (!flat, !points, !dense, tensor<3xf32>, index) -> !dense
  %predictions = sgrad.argmax %logits : (!dense) -> !ids
  return %predictions, %end#0 : !ids, !flat
}
