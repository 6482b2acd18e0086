// RUN: irc opt %s --passes optimize,insert-halos | FileCheck %s
// A roll towards higher indices needs one cell from below and none from above.
// CHECK: halo {{%[0-9]+}} dim=0 low=1 high=0 periodic
sdy.mesh @mesh = <["x"=4]>
func.func @main(%u: tensor<64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<64xf32> {
  %last = stablehlo.slice %u [63:64] : (tensor<64xf32>) -> tensor<1xf32>
  %rest = stablehlo.slice %u [0:63] : (tensor<64xf32>) -> tensor<63xf32>
  %rolled = stablehlo.concatenate %last, %rest, dim = 0 : (tensor<1xf32>, tensor<63xf32>) -> tensor<64xf32>
  %sum = stablehlo.add %u, %rolled : tensor<64xf32>
  return %sum : tensor<64xf32>
}
