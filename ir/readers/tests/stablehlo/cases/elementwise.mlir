// Arithmetic on booleans is logic.
func.func @main() -> (tensor<4xi1>, tensor<4xi1>, tensor<4xi1>) {
  %a = stablehlo.constant dense<[false, false, true, true]> : tensor<4xi1>
  %b = stablehlo.constant dense<[false, true, false, true]> : tensor<4xi1>
  %0 = stablehlo.add %a, %b : tensor<4xi1>
  %1 = stablehlo.multiply %a, %b : tensor<4xi1>
  %2 = stablehlo.minimum %a, %b : tensor<4xi1>
  return %0, %1, %2 : tensor<4xi1>, tensor<4xi1>, tensor<4xi1>
}
// result: bool[4] false true true true
// result: bool[4] false false false true
// result: bool[4] false false false true

// -----

// The op, not the dtype, says whether a shift is arithmetic. A long shift leaves only what is shifted in.
func.func @main() -> (tensor<3xi8>, tensor<3xui8>) {
  %signed = stablehlo.constant dense<[-128, -128, -128]> : tensor<3xi8>
  %unsigned = stablehlo.convert %signed : (tensor<3xi8>) -> tensor<3xui8>
  %by = stablehlo.constant dense<[1, 8, -1]> : tensor<3xi8>
  %uby = stablehlo.convert %by : (tensor<3xi8>) -> tensor<3xui8>
  %0 = stablehlo.shift_right_logical %signed, %by : tensor<3xi8>
  %1 = stablehlo.shift_right_arithmetic %unsigned, %uby : tensor<3xui8>
  return %0, %1 : tensor<3xi8>, tensor<3xui8>
}
// result: i8[3] 64 0 0
// result: u8[3] 192 255 255

// -----

// The total order tells zeros apart and ranks NaN.
func.func @main() -> (tensor<3xi1>, tensor<3xi1>, tensor<3xi1>) {
  %a = stablehlo.constant dense<[-0.0, 0x7FC00000, -2.0]> : tensor<3xf32>
  %b = stablehlo.constant dense<[0.0, 0x7F800000, -1.0]> : tensor<3xf32>
  %0 = stablehlo.compare LT, %a, %b, TOTALORDER : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xi1>
  %1 = stablehlo.compare GT, %a, %b, TOTALORDER : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xi1>
  %2 = stablehlo.compare LT, %a, %b, FLOAT : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xi1>
  return %0, %1, %2 : tensor<3xi1>, tensor<3xi1>, tensor<3xi1>
}
// result: bool[3] true false true
// result: bool[3] false true false
// result: bool[3] false false true

// -----

// The bounds of a clamp and the condition of a select may be scalars.
func.func @main() -> (tensor<3xi32>, tensor<3xi32>) {
  %x = stablehlo.constant dense<[-5, 2, 9]> : tensor<3xi32>
  %low = stablehlo.constant dense<0> : tensor<i32>
  %high = stablehlo.constant dense<4> : tensor<i32>
  %no = stablehlo.constant dense<false> : tensor<i1>
  %0 = stablehlo.clamp %low, %x, %high : (tensor<i32>, tensor<3xi32>, tensor<i32>) -> tensor<3xi32>
  %1 = stablehlo.select %no, %0, %x : tensor<i1>, tensor<3xi32>
  return %0, %1 : tensor<3xi32>, tensor<3xi32>
}
// result: i32[3] 0 2 4
// result: i32[3] -5 2 9

// -----

// A bitcast between sizes puts the least significant piece first.
func.func @main() -> (tensor<2x2xui16>, tensor<i64>, tensor<2x2xbf16>) {
  %x = stablehlo.constant dense<[1.0, -2.5]> : tensor<2xf32>
  %0 = stablehlo.bitcast_convert %x : (tensor<2xf32>) -> tensor<2x2xui16>
  %1 = stablehlo.bitcast_convert %x : (tensor<2xf32>) -> tensor<i64>
  %2 = stablehlo.bitcast_convert %x : (tensor<2xf32>) -> tensor<2x2xbf16>
  return %0, %1, %2 : tensor<2x2xui16>, tensor<i64>, tensor<2x2xbf16>
}
// result: u16[2, 2] 0 16256 0 49184
// result: i64[] -4602678818107293696
// result: bf16[2, 2] 0.0 1.0 0.0 -2.5

// -----

// Two ways to round a half, and rounding to a narrower format.
func.func @main() -> (tensor<6xf32>, tensor<6xf32>, tensor<6xf32>) {
  %x = stablehlo.constant dense<[-2.5, 0.49999997, 0.5, 2049.0, 70000.0, 1.0e-6]> : tensor<6xf32>
  %0 = stablehlo.round_nearest_afz %x : tensor<6xf32>
  %1 = stablehlo.round_nearest_even %x : tensor<6xf32>
  %2 = stablehlo.reduce_precision %x, format = e5m10 : tensor<6xf32>
  return %0, %1, %2 : tensor<6xf32>, tensor<6xf32>, tensor<6xf32>
}
// result: f32[6] -3.0 0.0 1.0 2049.0 70000.0 0.0
// result: f32[6] -2.0 0.0 0.0 2049.0 70000.0 0.0
// result: f32[6] -2.5 0.5 0.5 2048.0 inf 0.0

// -----

// Each op on halves rounds.
func.func @main() -> (tensor<2xf16>, tensor<2xbf16>) {
  %a = stablehlo.constant dense<[2048.0, 65504.0]> : tensor<2xf16>
  %b = stablehlo.constant dense<[1.0, 32.0]> : tensor<2xf16>
  %c = stablehlo.constant dense<[256.0, 3.0]> : tensor<2xbf16>
  %d = stablehlo.constant dense<[1.0, 0.0234375]> : tensor<2xbf16>
  %0 = stablehlo.add %a, %b : tensor<2xf16>
  %1 = stablehlo.add %c, %d : tensor<2xbf16>
  return %0, %1 : tensor<2xf16>, tensor<2xbf16>
}
// result: f16[2] 2048.0 inf
// result: bf16[2] 256.0 3.03125

// -----

// Neighbouring floats, and the upper halves of products.
func.func @main() -> (tensor<4xf32>, tensor<3xi8>, tensor<ui64>) {
  %from = stablehlo.constant dense<[1.0, 1.0, -1.0, 2.0]> : tensor<4xf32>
  %to = stablehlo.constant dense<[2.0, 0.0, 0.0, 2.0]> : tensor<4xf32>
  %i = stablehlo.constant dense<[-128, 127, -3]> : tensor<3xi8>
  %j = stablehlo.constant dense<[-128, -100, 5]> : tensor<3xi8>
  %u = stablehlo.constant dense<18446744073709551615> : tensor<ui64>
  %0 = chlo.next_after %from, %to : tensor<4xf32>, tensor<4xf32> -> tensor<4xf32>
  %1 = chlo.mulhi %i, %j : tensor<3xi8>, tensor<3xi8> -> tensor<3xi8>
  %2 = chlo.mulhi %u, %u : tensor<ui64>, tensor<ui64> -> tensor<ui64>
  return %0, %1, %2 : tensor<4xf32>, tensor<3xi8>, tensor<ui64>
}
// result: f32[4] 1.0000001 0.99999994 -0.99999994 2.0
// result: i8[3] 64 -50 -1
// result: u64[] 18446744073709551614

// -----

// Inverse and hyperbolic functions keep their accuracy near zero, and do not overflow early.
func.func @main() -> (tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>) {
  %unit = stablehlo.constant dense<[-0.999, 1.0e-20, 0.3, 1.5]> : tensor<4xf64>
  %wide = stablehlo.constant dense<[-3.0, 1.0e-20, 1.25, 710.0]> : tensor<4xf64>
  %huge = stablehlo.constant dense<[0.5, 1.0, 1.5, 1.0e+300]> : tensor<4xf64>
  %0 = chlo.asin %unit : tensor<4xf64> -> tensor<4xf64>
  %1 = chlo.acos %unit : tensor<4xf64> -> tensor<4xf64>
  %2 = chlo.atanh %unit : tensor<4xf64> -> tensor<4xf64>
  %3 = chlo.atan %wide : tensor<4xf64> -> tensor<4xf64>
  %4 = chlo.sinh %wide : tensor<4xf64> -> tensor<4xf64>
  %5 = chlo.cosh %wide : tensor<4xf64> -> tensor<4xf64>
  %6 = chlo.asinh %huge : tensor<4xf64> -> tensor<4xf64>
  %7 = chlo.acosh %huge : tensor<4xf64> -> tensor<4xf64>
  %8 = stablehlo.logistic %wide : tensor<4xf64>
  return %0, %1, %2, %3, %4, %5, %6, %7, %8 : tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>
}
// about: f64[4] -1.526071239626163 1e-20 0.30469265401539747 nan
// about: f64[4] 3.09686756642106 1.5707963267948966 1.2661036727794992 nan
// about: f64[4] -3.8002011672501994 1e-20 0.3095196042031117 nan
// about: f64[4] -1.2490457723982544 1e-20 0.8960553845713439 1.5693878770220004
// about: f64[4] -10.0178749274099 1e-20 1.6019190803008256 1.116997383080917e+308
// about: f64[4] 10.067661995777764 1.0 1.8884238771610158 1.116997383080917e+308
// about: f64[4] 0.48121182505960347 0.881373587019543 1.1947632172871094 691.4686750787736
// about: f64[4] nan 0.0 0.9624236501192069 691.4686750787737
// about: f64[4] 0.04742587317756678 0.5 0.7772998611746911 1.0

// -----

// Special functions, on each side of where their formulae change.
func.func @main() -> (tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>) {
  %x = stablehlo.constant dense<[-2.25, 0.125, 3.5, 20.0]> : tensor<4xf64>
  %n = stablehlo.constant dense<[2.0, 3.0, 2.0, 5.0]> : tensor<4xf64>
  %0 = chlo.erfc %x : tensor<4xf64> -> tensor<4xf64>
  %1 = chlo.lgamma %x : tensor<4xf64> -> tensor<4xf64>
  %2 = chlo.digamma %x : tensor<4xf64> -> tensor<4xf64>
  %3 = chlo.bessel_i1e %x : tensor<4xf64> -> tensor<4xf64>
  %4 = chlo.zeta %n, %x : tensor<4xf64>, tensor<4xf64> -> tensor<4xf64>
  %5 = chlo.polygamma %n, %x : tensor<4xf64>, tensor<4xf64> -> tensor<4xf64>
  return %0, %1, %2, %3, %4, %5 : tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>, tensor<4xf64>
}
// about: f64[4] 1.9985372834133188 0.8596837951986662 7.430983723414129e-07 5.395865611607901e-176
// about: f64[4] 0.5555015450206475 2.0194183575537963 1.2009736023470747 39.33988418719949
// about: f64[4] 4.158583564657972 -8.388492663295853 1.1031566406452429 2.9705239922421485
// about: f64[4] -0.2112166160075904 0.05526385324160325 0.18739997660304997 0.08750622218328867
// about: f64[4] 19.37941051186914 512.8766690590678 0.3303577561002348 1.7252490719331947e-06
// about: f64[4] 123.89694977405999 24580.143419063596 -0.10820405164172725 8.484266206158258e-06
// -----
// Far below zero, where the series passes by its poles.
func.func @main() -> tensor<4xf64> {
  %x = stablehlo.constant dense<[-12.5, -10.25, -100.25, -0.001]> : tensor<4xf64>
  %n = stablehlo.constant dense<[1.0, 2.0, 3.0, 1.0]> : tensor<4xf64>
  %0 = chlo.polygamma %n, %x : tensor<4xf64>, tensor<4xf64> -> tensor<4xf64>
  return %0 : tensor<4xf64>
}
// about: f64[4] 9.79271917648778 124.01647202148709 1558.5454545884686 1000001.6473414316
// -----
// result: f32[3] inf inf inf
// result: f64[2] inf inf
func.func @main() -> (tensor<3xf32>, tensor<2xf64>) {
  %x = stablehlo.constant dense<[-3.40282347E+38, -3.0, 0.0]> : tensor<3xf32>
  %y = stablehlo.constant dense<[-1.7976931348623157E+308, -1.0E+307]> : tensor<2xf64>
  %0 = chlo.lgamma %x : tensor<3xf32> -> tensor<3xf32>
  %1 = chlo.lgamma %y : tensor<2xf64> -> tensor<2xf64>
  return %0, %1 : tensor<3xf32>, tensor<2xf64>
}

// -----

// One rounding: 4097² is odd and above 2²⁴. In bf16, 17 · 17 is a tie that the least addend breaks.
func.func @main() -> (tensor<f32>, tensor<4xbf16>) {
  %x = stablehlo.constant dense<4097.0> : tensor<f32>
  %z = stablehlo.constant dense<-16785408.0> : tensor<f32>
  %0 = stablehlo.fma %x, %x, %z : tensor<f32>
  %h = stablehlo.constant dense<[17.0, 17.0, 17.0, 0x7F80]> : tensor<4xbf16>
  %tiny = stablehlo.constant dense<[1.0e-30, 0.0, -288.0, -1.0]> : tensor<4xbf16>
  %1 = stablehlo.fma %h, %h, %tiny : tensor<4xbf16>
  return %0, %1 : tensor<f32>, tensor<4xbf16>
}
// result: f32[] 1
// result: bf16[4] 290 288 1 inf

// -----

// A composite for a chlo op takes irc's own rule, and any other its decomposition.
func.func @main() -> (tensor<f64>, tensor<f64>) {
  %x = stablehlo.constant dense<0.5> : tensor<f64>
  %0 = stablehlo.composite "chlo.erf" %x {decomposition = @negate, version = 1 : i32} : (tensor<f64>) -> tensor<f64>
  %1 = "stablehlo.composite"(%x) <{composite_attributes = {name = "chlo.erf"}, decomposition = @negate, name = "my.op"}>
      : (tensor<f64>) -> tensor<f64>
  return %0, %1 : tensor<f64>, tensor<f64>
}
func.func private @negate(%x: tensor<f64>) -> tensor<f64> {
  %0 = stablehlo.negate %x : tensor<f64>
  return %0 : tensor<f64>
}
// about: f64[] 0.5204998778130465
// result: f64[] -0.5
