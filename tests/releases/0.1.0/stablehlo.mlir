// A sharded loop round a periodic stencil, and a sum, in the form that JAX writes.
// COMPILE: --target cpu --mesh x=3
module @jit_smooth attributes {mhlo.num_partitions = 2 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["x"=2]>
  func.func public @main(%arg0: tensor<6x4xf64> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})
      -> (tensor<6x4xf64>, tensor<f64>) {
    %first = stablehlo.constant dense<0> : tensor<i32>
    %0:2 = stablehlo.while(%k = %first, %u = %arg0) : tensor<i32>, tensor<6x4xf64>
    cond {
      %steps = stablehlo.constant dense<5> : tensor<i32>
      %more = stablehlo.compare LT, %k, %steps, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %one = stablehlo.constant dense<1> : tensor<i32>
      %next = stablehlo.add %k, %one : tensor<i32>
      %v = func.call @step(%u) : (tensor<6x4xf64>) -> tensor<6x4xf64>
      stablehlo.return %next, %v : tensor<i32>, tensor<6x4xf64>
    }
    %zero = stablehlo.constant dense<0.000000e+00> : tensor<f64>
    %1 = stablehlo.reduce(%0#1 init: %zero) applies stablehlo.add across dimensions = [0, 1]
        : (tensor<6x4xf64>, tensor<f64>) -> tensor<f64>
    return %0#1, %1 : tensor<6x4xf64>, tensor<f64>
  }
  func.func private @step(%arg0: tensor<6x4xf64>) -> tensor<6x4xf64> {
    %0 = stablehlo.slice %arg0 [5:6, 0:4] : (tensor<6x4xf64>) -> tensor<1x4xf64>
    %1 = stablehlo.slice %arg0 [0:5, 0:4] : (tensor<6x4xf64>) -> tensor<5x4xf64>
    %2 = stablehlo.concatenate %0, %1, dim = 0
        : (tensor<1x4xf64>, tensor<5x4xf64>) -> tensor<6x4xf64>
    %3 = stablehlo.add %arg0, %2 : tensor<6x4xf64>
    %half = stablehlo.constant dense<5.000000e-01> : tensor<f64>
    %4 = stablehlo.broadcast_in_dim %half, dims = [] : (tensor<f64>) -> tensor<6x4xf64>
    %5 = stablehlo.multiply %3, %4 : tensor<6x4xf64>
    return %5 : tensor<6x4xf64>
  }
}
