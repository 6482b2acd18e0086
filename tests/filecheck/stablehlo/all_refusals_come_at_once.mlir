// RUN: not irc compile %s -o %t 2>&1 | FileCheck %s
// One message names each op, its line in this file, and its line in the script.
// CHECK: error: {{.*}}.mlir:9:3: the program uses what irc does not support
// CHECK-NEXT: stablehlo.uniform_dequantize
// CHECK-NEXT: at line 9 (from model.py:3:5)
// CHECK-NEXT: stablehlo.custom_call @my_kernel
// CHECK-NEXT: at line 10
func.func @main(%u: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %v = stablehlo.uniform_dequantize %u : tensor<4x4xf32> loc("model.py":3:4)
  %0 = stablehlo.custom_call @my_kernel(%v) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}
