// RUN: irc opt %s --passes optimize | FileCheck %s --implicit-check-not repeat
// JAX's random numbers are such a loop on the CPU. As one formula they fuse.
// CHECK-COUNT-5: = xor
func.func @main(%seed: tensor<8xui32>) -> tensor<8xui32> {
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %r:2 = stablehlo.while(%i = %zero, %x = %seed) : tensor<i64>, tensor<8xui32> cond {
    %rounds = stablehlo.constant dense<5> : tensor<i64>
    %more = stablehlo.compare LT, %i, %rounds : (tensor<i64>, tensor<i64>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i64>
    %next = stablehlo.add %i, %one : tensor<i64>
    %shifted = stablehlo.shift_left %x, %seed : tensor<8xui32>
    %mixed = stablehlo.xor %x, %shifted : tensor<8xui32>
    stablehlo.return %next, %mixed : tensor<i64>, tensor<8xui32>
  }
  return %r#1 : tensor<8xui32>
}
