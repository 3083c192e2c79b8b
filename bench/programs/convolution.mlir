#voxels = #sparse_tensor.encoding<{map = (n, d, h, w, c) -> (n : compressed(nonunique), d : singleton(nonunique), h : singleton(nonunique), w : singleton, c : dense)}>
!voxels = tensor<?x?x?x?x?xf32, #voxels>
!kernel = tensor<3x3x3x?x?xf32>

// The rulebook is remembered by the argument's pattern, from call to call.
func.func @convolve(%x: !voxels, %kernel: !kernel) -> tensor<?x?xf32> {
  %y, %rulebook = sgrad.sparse_conv3d %x, %kernel {subm = true} : (!voxels, !kernel) -> (!voxels, !sgrad.rulebook)
  %values = sgrad.values %y : (!voxels) -> tensor<?x?xf32>
  return %values : tensor<?x?xf32>
}

// Each call makes a new pattern, and so a new rulebook.
func.func @convolve_new(%sites: tensor<4x?xi64>, %features: tensor<?x?xf32>, %kernel: !kernel,
                        %n: index, %d: index, %h: index, %w: index) -> tensor<?x?xf32> {
  %one = arith.constant 1 : index
  %c = tensor.dim %features, %one : tensor<?x?xf32>
  %x = sgrad.create_coo %sites, %features, %n, %d, %h, %w, %c : (tensor<4x?xi64>, tensor<?x?xf32>, index, index, index, index, index) -> !voxels
  %y = func.call @convolve(%x, %kernel) : (!voxels, !kernel) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}
