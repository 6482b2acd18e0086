// RUN: irc opt %s --passes optimize | FileCheck %s --implicit-check-not fma
// CHECK: = mul
// CHECK-NEXT: = sub
func.func @main(%a: tensor<8xf32>, %c: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.multiply %a, %a : tensor<8xf32>
  %1 = stablehlo.optimization_barrier %0 : tensor<8xf32>
  %2 = stablehlo.subtract %1, %c : tensor<8xf32>
  return %2 : tensor<8xf32>
}
