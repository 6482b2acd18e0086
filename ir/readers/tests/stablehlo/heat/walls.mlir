// What JAX 0.10 writes for 100 steps of
// u.at[1:-1, 1:-1].set(0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))
module @jit_walls attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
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
    %0 = stablehlo.slice %arg0 [0:510, 1:511] : (tensor<512x512xf64>) -> tensor<510x510xf64>
    %1 = stablehlo.slice %arg0 [2:512, 1:511] : (tensor<512x512xf64>) -> tensor<510x510xf64>
    %2 = stablehlo.add %0, %1 : tensor<510x510xf64>
    %3 = stablehlo.slice %arg0 [1:511, 0:510] : (tensor<512x512xf64>) -> tensor<510x510xf64>
    %4 = stablehlo.add %2, %3 : tensor<510x510xf64>
    %5 = stablehlo.slice %arg0 [1:511, 2:512] : (tensor<512x512xf64>) -> tensor<510x510xf64>
    %6 = stablehlo.add %4, %5 : tensor<510x510xf64>
    %cst = stablehlo.constant dense<2.500000e-01> : tensor<f64>
    %7 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f64>) -> tensor<510x510xf64>
    %8 = stablehlo.multiply %7, %6 : tensor<510x510xf64>
    %c = stablehlo.constant dense<1> : tensor<i32>
    %9 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<1xi32>
    %c_0 = stablehlo.constant dense<1> : tensor<i32>
    %10 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i32>) -> tensor<1xi32>
    %11 = stablehlo.concatenate %9, %10, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
    %12 = "stablehlo.scatter"(%arg0, %11, %8) <{indices_are_sorted = true, scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 1], scatter_dims_to_operand_dims = [0, 1]>, unique_indices = true}> ({
    ^bb0(%arg1: tensor<f64>, %arg2: tensor<f64>):
      stablehlo.return %arg2 : tensor<f64>
    }) : (tensor<512x512xf64>, tensor<2xi32>, tensor<510x510xf64>) -> tensor<512x512xf64>
    return %12 : tensor<512x512xf64>
  }
}
