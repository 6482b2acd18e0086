// RUN: irc compile %s --target cpu --emit schedule | FileCheck %s
// The three taps along a row are joined to the features, and each row of taps is one product.
// CHECK: halo {{.*}} dim=1
// CHECK-COUNT-3: kernel {{.*}} product {{.*}}, 32, 96]
// CHECK-NOT: product
sdy.mesh @mesh = <["x"=2]>
func.func @main(%u: tensor<2x32x64x32xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}, {}, {}]>},
                %w: tensor<3x3x32x32xf32>) -> tensor<2x32x64x32xf32> {
  %0 = stablehlo.convolution(%u, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
      window = {pad = [[1, 1], [1, 1]]}
      : (tensor<2x32x64x32xf32>, tensor<3x3x32x32xf32>) -> tensor<2x32x64x32xf32>
  return %0 : tensor<2x32x64x32xf32>
}
