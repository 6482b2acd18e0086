// RUN: not irc compile %s -o %t 2>&1 | FileCheck %s
// One message names each op, its line in this file, and its line in the script.
// CHECK: error: {{.*}}.mlir:7:3: the program uses what irc does not support
// CHECK-NEXT: chlo.top_k at {{.*}}.mlir:7:3 (from rank.py:3:5)
// CHECK-NEXT: stablehlo.cholesky at {{.*}}.mlir:8:3
func.func @main(%u: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %v, %i = chlo.top_k(%u, k = 4) : tensor<4x4xf32> -> (tensor<4x4xf32>, tensor<4x4xi32>) loc("rank.py":3:4)
  %0 = stablehlo.cholesky %v, lower = true : tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}
