// Members that do not mix: a sum, and the last update.
func.func @main() -> (tensor<3xi32>, tensor<3xf32>) {
  %x = stablehlo.constant dense<[10, 20, 30]> : tensor<3xi32>
  %y = stablehlo.constant dense<[0.5, 1.5, 2.5]> : tensor<3xf32>
  %at = stablehlo.constant dense<[[2], [0], [2], [3]]> : tensor<4x1xi32>
  %u = stablehlo.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
  %v = stablehlo.convert %u : (tensor<4xi32>) -> tensor<4xf32>
  %0:2 = "stablehlo.scatter"(%x, %y, %at, %u, %v) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<f32>, %c: tensor<i32>, %d: tensor<f32>):
    %sum = stablehlo.add %a, %c : tensor<i32>
    stablehlo.return %sum, %d : tensor<i32>, tensor<f32>
  }) : (tensor<3xi32>, tensor<3xf32>, tensor<4x1xi32>, tensor<4xi32>, tensor<4xf32>) -> (tensor<3xi32>, tensor<3xf32>)
  return %0#0, %0#1 : tensor<3xi32>, tensor<3xf32>
}
// result: i32[3] 12 20 34
// result: f32[3] 2 1.5 3

// -----

// Members that mix, in windows that overlap: (a, b) becomes (b, 10 a + c), which shows the order.
func.func @main() -> (tensor<4xi32>, tensor<4xi32>) {
  %x = stablehlo.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
  %y = stablehlo.constant dense<[5, 6, 7, 8]> : tensor<4xi32>
  %at = stablehlo.constant dense<[[1], [0], [-1], [1]]> : tensor<4x1xi32>
  %u = stablehlo.constant dense<[[1, 2], [3, 4], [5, 6], [7, 8]]> : tensor<4x2xi32>
  %0:2 = "stablehlo.scatter"(%x, %y, %at, %u, %u) <{scatter_dimension_numbers = #stablehlo.scatter<
      update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>, %c: tensor<i32>, %d: tensor<i32>):
    %ten = stablehlo.constant dense<10> : tensor<i32>
    %shifted = stablehlo.multiply %a, %ten : tensor<i32>
    %sum = stablehlo.add %shifted, %c : tensor<i32>
    stablehlo.return %b, %sum : tensor<i32>, tensor<i32>
  }) : (tensor<4xi32>, tensor<4xi32>, tensor<4x1xi32>, tensor<4x2xi32>, tensor<4x2xi32>) -> (tensor<4xi32>, tensor<4xi32>)
  return %0#0, %0#1 : tensor<4xi32>, tensor<4xi32>
}
// result: i32[4] 5 64 32 4
// result: i32[4] 13 217 78 8

// -----

// Members that mix, at unique indices: the greater value wins, with its label.
func.func @main() -> (tensor<3xf32>, tensor<3xi8>) {
  %x = stablehlo.constant dense<[1.0, 5.0, 3.0]> : tensor<3xf32>
  %y = stablehlo.constant dense<0> : tensor<3xi8>
  %at = stablehlo.constant dense<[2, 1, 7]> : tensor<3xi32>
  %u = stablehlo.constant dense<4.0> : tensor<3xf32>
  %v = stablehlo.constant dense<[1, 2, 3]> : tensor<3xi8>
  %0:2 = "stablehlo.scatter"(%x, %y, %at, %u, %v) <{unique_indices = true, scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<i8>, %c: tensor<f32>, %d: tensor<i8>):
    %wins = stablehlo.compare GT, %c, %a : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %value = stablehlo.maximum %a, %c : tensor<f32>
    %label = stablehlo.select %wins, %d, %b : tensor<i1>, tensor<i8>
    stablehlo.return %value, %label : tensor<f32>, tensor<i8>
  }) : (tensor<3xf32>, tensor<3xi8>, tensor<3xi32>, tensor<3xf32>, tensor<3xi8>) -> (tensor<3xf32>, tensor<3xi8>)
  return %0#0, %0#1 : tensor<3xf32>, tensor<3xi8>
}
// result: f32[3] 1 5 4
// result: i8[3] 0 0 1

// -----

// A window too large to unroll. The greatest of i mod 157 are at 156 and 313, and a tie goes to the first.
func.func @main() -> (tensor<2xi32>, tensor<i32>) {
  %i = stablehlo.iota dim = 0 : tensor<460xi32>
  %period = stablehlo.constant dense<157> : tensor<460xi32>
  %x = stablehlo.remainder %i, %period : tensor<460xi32>
  %source = stablehlo.constant dense<[1, 10, 100]> : tensor<3xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0 = "stablehlo.select_and_scatter"(%x, %source, %zero) <{window_dimensions = array<i64: 260>, window_strides = array<i64: 100>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %keeps = stablehlo.compare GE, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %keeps : tensor<i1>
  }, {
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %sum = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %sum : tensor<i32>
  }) : (tensor<460xi32>, tensor<3xi32>, tensor<i32>) -> tensor<460xi32>
  %peaks = stablehlo.slice %0 [156:314:157] : (tensor<460xi32>) -> tensor<2xi32>
  %total = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<460xi32>, tensor<i32>) -> tensor<i32>
  return %peaks, %total : tensor<2xi32>, tensor<i32>
}
// result: i32[2] 11 100
// result: i32[] 111
