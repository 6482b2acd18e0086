// RUN: irc opt %s --passes optimize | FileCheck %s --implicit-check-not while
// The counter and the bound leave the state, and the count is known.
// CHECK: [[COUNT:%[0-9]+]] = constant 4 : i64[]
// CHECK: repeat [[COUNT]], %arg0 :
func.func @main(%u: tensor<8xf32>) -> tensor<8xf32> {
  %start = stablehlo.constant dense<2> : tensor<i32>
  %stop = stablehlo.constant dense<9> : tensor<i32>
  %r:3 = stablehlo.while(%i = %start, %n = %stop, %v = %u) : tensor<i32>, tensor<i32>, tensor<8xf32> cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %two = stablehlo.constant dense<2> : tensor<i32>
    %next = stablehlo.add %i, %two : tensor<i32>
    %w = stablehlo.sine %v : tensor<8xf32>
    stablehlo.return %next, %n, %w : tensor<i32>, tensor<i32>, tensor<8xf32>
  }
  return %r#2 : tensor<8xf32>
}
