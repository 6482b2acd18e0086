// JAX's order of floats: the zeros tie, and NaN of either sign comes last.
func.func @main() -> tensor<7xi32> {
  %x = stablehlo.constant dense<[0xFFC00000, 0.0, 1.5, -0.0, 0x7FC00000, 0xFF800000, -2.0]> : tensor<7xf32>
  %i = stablehlo.iota dim = 0 : tensor<7xi32>
  %r:2 = "stablehlo.sort"(%x, %i) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<i32>, %d: tensor<i32>):
    %left = func.call @canonical(%a) : (tensor<f32>) -> tensor<f32>
    %right = func.call @canonical(%b) : (tensor<f32>) -> tensor<f32>
    %less = stablehlo.compare LT, %left, %right, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<7xf32>, tensor<7xi32>) -> (tensor<7xf32>, tensor<7xi32>)
  return %r#1 : tensor<7xi32>
}
func.func private @canonical(%x: tensor<f32>) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %nan = stablehlo.constant dense<0x7FC00000> : tensor<f32>
  %is_zero = stablehlo.compare EQ, %x, %zero, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
  %is_nan = stablehlo.compare NE, %x, %x, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
  %0 = stablehlo.select %is_zero, %zero, %x : tensor<i1>, tensor<f32>
  %1 = stablehlo.select %is_nan, %nan, %0 : tensor<i1>, tensor<f32>
  return %1 : tensor<f32>
}
// result: i32[7] 5 6 1 3 2 0 4

// -----

// The dimension is the last unless it is given, and `>=` sorts as `>` does.
func.func @main() -> tensor<2x3xi32> {
  %x = stablehlo.constant dense<[[1, 3, 1], [-4, 5, 5]]> : tensor<2x3xi8>
  %i = stablehlo.iota dim = 1 : tensor<2x3xi32>
  %r:2 = "stablehlo.sort"(%x, %i) ({
  ^bb0(%a: tensor<i8>, %b: tensor<i8>, %c: tensor<i32>, %d: tensor<i32>):
    %0 = stablehlo.compare GE, %a, %b : (tensor<i8>, tensor<i8>) -> tensor<i1>
    stablehlo.return %0 : tensor<i1>
  }) : (tensor<2x3xi8>, tensor<2x3xi32>) -> (tensor<2x3xi8>, tensor<2x3xi32>)
  return %r#1 : tensor<2x3xi32>
}
// result: i32[2, 3] 1 0 2 1 2 0

// -----

// Fractions, compared by their cross products: no key of one side stands for that.
func.func @main() -> (tensor<5xi32>, tensor<5xi32>) {
  %p = stablehlo.constant dense<[3, 2, 1, 1, 2]> : tensor<5xi32>
  %q = stablehlo.constant dense<[4, 4, 3, 2, 3]> : tensor<5xi32>
  %r:2 = "stablehlo.sort"(%p, %q) <{dimension = -1 : i64}> ({
  ^bb0(%a: tensor<i32>, %c: tensor<i32>, %b: tensor<i32>, %d: tensor<i32>):
    %ad = stablehlo.multiply %a, %d : tensor<i32>
    %cb = stablehlo.multiply %c, %b : tensor<i32>
    %0 = stablehlo.compare LT, %ad, %cb : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %0 : tensor<i1>
  }) : (tensor<5xi32>, tensor<5xi32>) -> (tensor<5xi32>, tensor<5xi32>)
  return %r#0, %r#1 : tensor<5xi32>, tensor<5xi32>
}
// result: i32[5] 1 2 1 2 3
// result: i32[5] 3 4 2 3 4

// -----

// top_k has the total order, and gives the first of equal elements first.
func.func @main() -> (tensor<4xf32>, tensor<4xi32>, tensor<2xi32>) {
  %x = stablehlo.constant dense<[-0.0, 0xFFC00000, 2.0, 0.0, 2.0, -1.0]> : tensor<6xf32>
  %v, %i = chlo.top_k(%x, k = 4) : tensor<6xf32> -> (tensor<4xf32>, tensor<4xi32>)
  %least:2 = stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 2 : i64, largest = false}} : (tensor<6xf32>) -> (tensor<2xf32>, tensor<2xi32>)
  return %v, %i, %least#1 : tensor<4xf32>, tensor<4xi32>, tensor<2xi32>
}
// result: f32[4] 2.0 2.0 0.0 -0.0
// result: i32[4] 2 4 3 0
// result: i32[2] 1 5

// -----

func.func @main() -> tensor<2x1xi32> {
  %x = stablehlo.constant dense<[[1.0], [5.0], [3.0]]> : tensor<3x1xf32>
  %i = stablehlo.iota dim = 0 : tensor<3x1xi32>
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %none = stablehlo.constant dense<-1> : tensor<i32>
  %r:2 = stablehlo.custom_call @ApproxTopK(%x, %i, %lowest, %none) {called_computations = [@greater], mhlo.backend_config = {reduction_dim = 0 : i64, top_k = 2 : i64}} : (tensor<3x1xf32>, tensor<3x1xi32>, tensor<f32>, tensor<i32>) -> (tensor<2x1xf32>, tensor<2x1xi32>)
  return %r#1 : tensor<2x1xi32>
}
func.func private @greater(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<i32>, %d: tensor<i32>) -> tensor<i1> {
  %0 = stablehlo.compare GT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
  return %0 : tensor<i1>
}
// result: i32[2, 1] 1 2
