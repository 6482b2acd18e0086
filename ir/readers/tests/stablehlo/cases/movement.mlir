// Padding may be interior, and negative.
func.func @main() -> (tensor<3x5xi32>, tensor<1x2xi32>) {
  %x = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %fill = stablehlo.constant dense<9> : tensor<i32>
  %0 = stablehlo.pad %x, %fill, low = [1, -1], high = [0, 1], interior = [0, 1] : (tensor<2x3xi32>, tensor<i32>) -> tensor<3x5xi32>
  %1 = stablehlo.pad %x, %fill, low = [0, -4], high = [-1, 3], interior = [0, 0] : (tensor<2x3xi32>, tensor<i32>) -> tensor<1x2xi32>
  return %0, %1 : tensor<3x5xi32>, tensor<1x2xi32>
}
// result: i32[3, 5] 9 9 9 9 9 9 2 9 3 9 9 5 9 6 9
// result: i32[1, 2] 9 9

// -----

// Shape ops. A broadcast may also permute.
func.func @main() -> (tensor<2x2xi32>, tensor<2x2xi32>, tensor<2x2xi32>, tensor<2x2x2xi32>, tensor<2x4xi32>) {
  %i = stablehlo.iota dim = 0 : tensor<12xi32>
  %x = stablehlo.reshape %i : (tensor<12xi32>) -> tensor<3x4xi32>
  %0 = stablehlo.slice %x [1:3, 0:4:3] : (tensor<3x4xi32>) -> tensor<2x2xi32>
  %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<2x2xi32>) -> tensor<2x2xi32>
  %2 = stablehlo.reverse %0, dims = [1] : tensor<2x2xi32>
  %3 = stablehlo.broadcast_in_dim %0, dims = [2, 0] : (tensor<2x2xi32>) -> tensor<2x2x2xi32>
  %4 = stablehlo.concatenate %0, %2, dim = 1 : (tensor<2x2xi32>, tensor<2x2xi32>) -> tensor<2x4xi32>
  return %0, %1, %2, %3, %4 : tensor<2x2xi32>, tensor<2x2xi32>, tensor<2x2xi32>, tensor<2x2x2xi32>, tensor<2x4xi32>
}
// result: i32[2, 2] 4 7 8 11
// result: i32[2, 2] 4 8 7 11
// result: i32[2, 2] 7 4 11 8
// result: i32[2, 2, 2] 4 8 4 8 7 11 7 11
// result: i32[2, 4] 4 7 7 4 8 11 11 8

// -----

// A dynamic window is clamped into its array.
func.func @main() -> (tensor<2xi32>, tensor<5xi32>) {
  %x = stablehlo.constant dense<[1, 2, 3, 4, 5]> : tensor<5xi32>
  %float = stablehlo.constant dense<7.0> : tensor<f32>
  %late = stablehlo.convert %float : (tensor<f32>) -> tensor<i32>
  %early = stablehlo.negate %late : tensor<i32>
  %0 = stablehlo.dynamic_slice %x, %late, sizes = [2] : (tensor<5xi32>, tensor<i32>) -> tensor<2xi32>
  %1 = stablehlo.dynamic_update_slice %x, %0, %early : (tensor<5xi32>, tensor<2xi32>, tensor<i32>) -> tensor<5xi32>
  return %0, %1 : tensor<2xi32>, tensor<5xi32>
}
// result: i32[2] 4 5
// result: i32[5] 4 5 3 4 5

// -----

// A gather clamps each window. Here the components of an index lie along the first dimension, in another order.
func.func @main() -> tensor<2x3xi32> {
  %x = stablehlo.constant dense<[[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12]]> : tensor<3x4xi32>
  %at = stablehlo.constant dense<[[0, 9, -1], [2, 1, 0]]> : tensor<2x3xi64>
  %0 = "stablehlo.gather"(%x, %at) <{slice_sizes = array<i64: 1, 2>, dimension_numbers = #stablehlo.gather<
      offset_dims = [0], collapsed_slice_dims = [0], start_index_map = [1, 0]>}>
      : (tensor<3x4xi32>, tensor<2x3xi64>) -> tensor<2x3xi32>
  return %0 : tensor<2x3xi32>
}
// result: i32[2, 3] 9 7 1 10 8 2

// -----

// A gather with a batch dimension, and scalar indices.
func.func @main() -> tensor<2x2xi32> {
  %x = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %at = stablehlo.constant dense<[[2, 0], [1, 200]]> : tensor<2x2xui8>
  %0 = "stablehlo.gather"(%x, %at) <{slice_sizes = array<i64: 1, 1>, dimension_numbers = #stablehlo.gather<
      collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [1],
      start_index_map = [1], index_vector_dim = 2>}> : (tensor<2x3xi32>, tensor<2x2xui8>) -> tensor<2x2xi32>
  return %0 : tensor<2x2xi32>
}
// result: i32[2, 2] 3 4 2 6

// -----

// A scatter combines windows that overlap, and drops the whole of one that is partly outside.
func.func @main() -> tensor<4xi32> {
  %x = stablehlo.constant dense<1> : tensor<4xi32>
  %at = stablehlo.constant dense<[[0], [1], [3], [-1]]> : tensor<4x1xi32>
  %new = stablehlo.constant dense<[[2, 3], [5, 7], [11, 13], [17, 19]]> : tensor<4x2xi32>
  %0 = "stablehlo.scatter"(%x, %at, %new) <{scatter_dimension_numbers = #stablehlo.scatter<
      update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%old: tensor<i32>, %update: tensor<i32>):
    %product = stablehlo.multiply %old, %update : tensor<i32>
    stablehlo.return %product : tensor<i32>
  }) : (tensor<4xi32>, tensor<4x1xi32>, tensor<4x2xi32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}
// result: i32[4] 2 15 7 1

// -----

// A scatter on a falling, strided line, whose body is not symmetric.
func.func @main() -> tensor<8xi32> {
  %x = stablehlo.iota dim = 0 : tensor<8xi32>
  %at = stablehlo.constant dense<[7, 4, 1]> : tensor<3xi32>
  %new = stablehlo.constant dense<[10, 20, 30]> : tensor<3xi32>
  %0 = "stablehlo.scatter"(%x, %at, %new) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%old: tensor<i32>, %update: tensor<i32>):
    %difference = stablehlo.subtract %old, %update : tensor<i32>
    stablehlo.return %difference : tensor<i32>
  }) : (tensor<8xi32>, tensor<3xi32>, tensor<3xi32>) -> tensor<8xi32>
  return %0 : tensor<8xi32>
}
// result: i32[8] 0 -29 2 3 -16 5 6 -3
