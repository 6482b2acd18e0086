// RUN: irc compile %s --fma off --emit schedule --target cpu | FileCheck %s
// `--fma off` keeps a product from being fused, but does not take an `fma` apart.
// CHECK: = fma
// CHECK-NOT: = mul
func.func @main(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.fma %x, %x, %y : tensor<8xf32>
  return %0 : tensor<8xf32>
}
