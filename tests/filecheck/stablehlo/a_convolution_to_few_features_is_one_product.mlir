// RUN: irc compile %s --target cpu --emit schedule | FileCheck %s
// All nine taps share one product, and each reads its own two outputs from that.
// CHECK: halo {{.*}} dim=1
// CHECK: kernel {{.*}} product {{.*}}, 18, 16]
// CHECK-NOT: product
sdy.mesh @mesh = <["x"=2]>
func.func @main(%u: tensor<2x32x64x16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}, {}, {}]>},
                %w: tensor<3x3x16x2xf32>) -> tensor<2x32x64x2xf32> {
  %0 = stablehlo.convolution(%u, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
      window = {pad = [[1, 1], [1, 1]]}
      : (tensor<2x32x64x16xf32>, tensor<3x3x16x2xf32>) -> tensor<2x32x64x2xf32>
  return %0 : tensor<2x32x64x2xf32>
}
