// Literals: bits in hexadecimal, bytes in a string, and one element for all.
func.func @main() -> (tensor<3xf16>, tensor<3xi16>, tensor<2xf32>, tensor<i8>, tensor<0x3xf64>) {
  %0 = stablehlo.constant dense<[0x7C00, 0xFC00, 1.5e+00]> : tensor<3xf16>
  %1 = stablehlo.constant dense<"0x0100FFFF0080"> : tensor<3xi16>
  %2 = stablehlo.constant dense<"0x0000803F"> : tensor<2xf32>
  %3 = stablehlo.constant dense<255> : tensor<i8>
  %4 = stablehlo.constant dense<> : tensor<0x3xf64>
  return %0, %1, %2, %3, %4 : tensor<3xf16>, tensor<3xi16>, tensor<2xf32>, tensor<i8>, tensor<0x3xf64>
}
// result: f16[3] inf -inf 1.5
// result: i16[3] 1 -1 -32768
// result: f32[2] 1.0 1.0
// result: i8[] -1
// result: f64[0, 3]

// -----

// Booleans in a string are packed into bits, or take a byte each.
func.func @main() -> (tensor<9xi1>, tensor<3xi1>) {
  %0 = stablehlo.constant dense<"0x0501"> : tensor<9xi1>
  %1 = stablehlo.constant dense<"0x010001"> : tensor<3xi1>
  return %0, %1 : tensor<9xi1>, tensor<3xi1>
}
// result: bool[9] true false true false false false false false true
// result: bool[3] true false true

// -----

// The generic form throughout, with attributes as properties and, as older versions write them, in a dictionary.
"builtin.module"() <{sym_name = "m"}> ({
  "func.func"() <{function_type = () -> tensor<2xi1>, res_attrs = [{jax.result_info = "a}b"}], sym_name = "main"}> ({
    %0 = "stablehlo.iota"() <{iota_dimension = 0 : i64}> : () -> tensor<5xi32>
    %1 = "stablehlo.slice"(%0) {start_indices = dense<1> : tensor<1xi64>, limit_indices = dense<5> : tensor<1xi64>,
        strides = dense<2> : tensor<1xi64>} : (tensor<5xi32>) -> tensor<2xi32>
    %2 = "stablehlo.constant"() <{value = dense<3> : tensor<2xi32>}> : () -> tensor<2xi32>
    %3 = "stablehlo.compare"(%1, %2) <{comparison_direction = #stablehlo<comparison_direction EQ>}>
        : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi1>
    "func.return"(%3) : (tensor<2xi1>) -> ()
  }) : () -> ()
}) {mhlo.num_replicas = 1 : i32} : () -> ()
// result: bool[2] false true

// -----

// Locations and unknown attributes may stand anywhere.
#loc1 = loc("heat.py":3:4 to :20)
module @jit_f attributes {mhlo.num_partitions = 1 : i32} {
  func.func private @"<lambda>"(%x: tensor<f32> {a = [1, {b}]} loc("x"(#loc1))) -> tensor<f32> {
    %0 = stablehlo.negate %x {mhlo.frontend_attributes = {note = "\"quoted\" // text"}} : tensor<f32> loc(#loc2)
    return %0 : tensor<f32> loc(unknown)
  } loc(fused<"name">[#loc1, #loc2])
  func.func public @main() -> (tensor<f32> {jax.result_info = ""}) {
    %cst = stablehlo.constant dense<2.0> : tensor<f32> loc(#loc1)
    %0 = call @"<lambda>"(%cst) : (tensor<f32>) -> tensor<f32> loc(#loc1)
    return %0 : tensor<f32>
  }
} loc(unknown)
#loc2 = loc(callsite(#loc1 at #loc1))
// result: f32[] -2.0

// -----

// Custom calls that are only hints, a token, and digits in both cases.
func.func @main() -> (tensor<2xui16>, tensor<2xf32>, tensor<i32>, !stablehlo.token) {
  %x = stablehlo.constant dense<"0xaF09fA90"> : tensor<2xui16>
  %0 = stablehlo.custom_call @Sharding(%x) {mhlo.sharding = "{replicated}"} : (tensor<2xui16>) -> tensor<2xui16>
  %1 = stablehlo.custom_call @annotate_device_placement(%0) {has_side_effect = true} : (tensor<2xui16>) -> tensor<2xui16>
  %2 = "stablehlo.custom_call"(%1) <{call_target_name = "LayoutConstraint"}> : (tensor<2xui16>) -> tensor<2xui16>
  %3 = stablehlo.custom_call @AllocateBuffer() : () -> tensor<2xf32>
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<2xui16>) -> tensor<i32>
  %holds = stablehlo.compare GE, %n, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%holds) {error_message = "n < n"} : (tensor<i1>) -> ()
  %t = stablehlo.create_token : !stablehlo.token
  %both = stablehlo.after_all %t, %t : !stablehlo.token
  return %2, %3, %n, %both : tensor<2xui16>, tensor<2xf32>, tensor<i32>, !stablehlo.token
}
// result: u16[2] 2479 37114
// result: f32[2] 0 0
// result: i32[] 2
// result: bool[0]
