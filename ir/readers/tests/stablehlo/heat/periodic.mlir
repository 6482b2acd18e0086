// What JAX 0.10 writes for 100 steps of
// 0.25 * (jnp.roll(u, 1, 0) + jnp.roll(u, -1, 0) + jnp.roll(u, 1, 1) + jnp.roll(u, -1, 1))
module @jit_periodic attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["x"=2, "y"=2]> {stablehlo.mesh = {axes = [{name = "x", size = 2 : i64}, {name = "y", size = 2 : i64}]}}
  func.func public @main(%arg0: tensor<512x512xf64> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>}) -> (tensor<512x512xf64> {jax.result_info = "result"}) {
    %c = stablehlo.constant dense<0> : tensor<i64>
    %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i64>, tensor<512x512xf64>
    cond {
      %c_1 = stablehlo.constant dense<100> : tensor<i64>
      %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i64>, tensor<i64>) -> tensor<i1>
      stablehlo.return %1 : tensor<i1>
    } do {
      %1 = func.call @closed_call(%iterArg_0) : (tensor<512x512xf64>) -> tensor<512x512xf64>
      %c_1 = stablehlo.constant dense<1> : tensor<i64>
      %2 = stablehlo.add %iterArg, %c_1 : tensor<i64>
      stablehlo.return %2, %1 : tensor<i64>, tensor<512x512xf64>
    }
    return %0#1 : tensor<512x512xf64>
  }
  func.func private @closed_call(%arg0: tensor<512x512xf64>) -> tensor<512x512xf64> {
    %0 = call @_roll_static(%arg0) : (tensor<512x512xf64>) -> tensor<512x512xf64>
    %1 = call @_roll_static_0(%arg0) : (tensor<512x512xf64>) -> tensor<512x512xf64>
    %2 = stablehlo.add %0, %1 : tensor<512x512xf64>
    %3 = call @_roll_static_1(%arg0) : (tensor<512x512xf64>) -> tensor<512x512xf64>
    %4 = stablehlo.add %2, %3 : tensor<512x512xf64>
    %5 = call @_roll_static_2(%arg0) : (tensor<512x512xf64>) -> tensor<512x512xf64>
    %6 = stablehlo.add %4, %5 : tensor<512x512xf64>
    %cst = stablehlo.constant dense<2.500000e-01> : tensor<f64>
    %7 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f64>) -> tensor<512x512xf64>
    %8 = stablehlo.multiply %7, %6 : tensor<512x512xf64>
    return %8 : tensor<512x512xf64>
  }
  func.func private @_roll_static(%arg0: tensor<512x512xf64>) -> tensor<512x512xf64> {
    %0 = stablehlo.slice %arg0 [511:512, 0:512] : (tensor<512x512xf64>) -> tensor<1x512xf64>
    %1 = stablehlo.slice %arg0 [0:511, 0:512] : (tensor<512x512xf64>) -> tensor<511x512xf64>
    %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<1x512xf64>, tensor<511x512xf64>) -> tensor<512x512xf64>
    return %2 : tensor<512x512xf64>
  }
  func.func private @_roll_static_0(%arg0: tensor<512x512xf64>) -> tensor<512x512xf64> {
    %0 = stablehlo.slice %arg0 [1:512, 0:512] : (tensor<512x512xf64>) -> tensor<511x512xf64>
    %1 = stablehlo.slice %arg0 [0:1, 0:512] : (tensor<512x512xf64>) -> tensor<1x512xf64>
    %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<511x512xf64>, tensor<1x512xf64>) -> tensor<512x512xf64>
    return %2 : tensor<512x512xf64>
  }
  func.func private @_roll_static_1(%arg0: tensor<512x512xf64>) -> tensor<512x512xf64> {
    %0 = stablehlo.slice %arg0 [0:512, 511:512] : (tensor<512x512xf64>) -> tensor<512x1xf64>
    %1 = stablehlo.slice %arg0 [0:512, 0:511] : (tensor<512x512xf64>) -> tensor<512x511xf64>
    %2 = stablehlo.concatenate %0, %1, dim = 1 : (tensor<512x1xf64>, tensor<512x511xf64>) -> tensor<512x512xf64>
    return %2 : tensor<512x512xf64>
  }
  func.func private @_roll_static_2(%arg0: tensor<512x512xf64>) -> tensor<512x512xf64> {
    %0 = stablehlo.slice %arg0 [0:512, 1:512] : (tensor<512x512xf64>) -> tensor<512x511xf64>
    %1 = stablehlo.slice %arg0 [0:512, 0:1] : (tensor<512x512xf64>) -> tensor<512x1xf64>
    %2 = stablehlo.concatenate %0, %1, dim = 1 : (tensor<512x511xf64>, tensor<512x1xf64>) -> tensor<512x512xf64>
    return %2 : tensor<512x512xf64>
  }
}
