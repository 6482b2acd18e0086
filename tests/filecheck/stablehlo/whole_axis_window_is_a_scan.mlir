// RUN: irc opt %s --passes optimize | FileCheck %s
// This is how JAX lowers cumsum.
// CHECK: scan %arg0 add dim=1
func.func @main(%u: tensor<3x500xf32>) -> tensor<3x500xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = "stablehlo.reduce_window"(%u, %zero) <{window_dimensions = array<i64: 1, 500>,
      padding = dense<[[0, 0], [499, 0]]> : tensor<2x2xi64>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) : (tensor<3x500xf32>, tensor<f32>) -> tensor<3x500xf32>
  return %0 : tensor<3x500xf32>
}
