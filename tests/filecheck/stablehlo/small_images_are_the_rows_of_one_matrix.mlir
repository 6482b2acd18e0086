// RUN: irc compile %s --target cpu --emit schedule | FileCheck %s
// The planes are multiples of a page, but get no padding that would part them.
// CHECK: kernel {{.*}} product
// CHECK-NEXT: in0: f32 strides=[16384, 2048, 256, 1]
// CHECK-NEXT: in1: f32
// CHECK-NEXT: out0: f32 strides=[8192, 1024, 128, 1]
func.func @main(%u: tensor<4x8x8x256xf32>, %w: tensor<256x128xf32>) -> tensor<4x8x8x128xf32> {
  %0 = stablehlo.dot_general %u, %w, contracting_dims = [3] x [0]
      : (tensor<4x8x8x256xf32>, tensor<256x128xf32>) -> tensor<4x8x8x128xf32>
  return %0 : tensor<4x8x8x128xf32>
}
