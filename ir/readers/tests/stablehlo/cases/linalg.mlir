// `cholesky` reads one triangle, and gives NaN for a matrix that is not positive definite.
func.func @main() -> (tensor<2x2x2xf32>, tensor<2x2xbf16>) {
  %a = stablehlo.constant dense<[[[4.0, 99.0], [2.0, 10.0]], [[1.0, 2.0], [2.0, 1.0]]]> : tensor<2x2x2xf32>
  %b = stablehlo.constant dense<[[4.0, 2.0], [99.0, 10.0]]> : tensor<2x2xbf16>
  %0 = stablehlo.cholesky %a, lower = true : tensor<2x2x2xf32>
  %1 = stablehlo.cholesky %b : tensor<2x2xbf16>
  return %0, %1 : tensor<2x2x2xf32>, tensor<2x2xbf16>
}
// result: f32[2, 2, 2] 2 0 1 3 nan 0 nan nan
// result: bf16[2, 2] 2 1 0 3

// -----

// One triangular system, as an op and as LAPACK's: x aᵀ = b.
func.func @main() -> (tensor<1x2xf64>, tensor<1x2xf64>) {
  %a = stablehlo.constant dense<[[2.0, 99.0], [1.0, 4.0]]> : tensor<2x2xf64>
  %b = stablehlo.constant dense<[[2.0, 13.0]]> : tensor<1x2xf64>
  %0 = "stablehlo.triangular_solve"(%a, %b) <{left_side = false, lower = true, transpose_a = #stablehlo<transpose TRANSPOSE>, unit_diagonal = false}> : (tensor<2x2xf64>, tensor<1x2xf64>) -> tensor<1x2xf64>
  %1 = stablehlo.custom_call @lapack_dtrsm_ffi(%a, %b) {mhlo.backend_config = {diag = 78 : ui8, side = 82 : ui8, trans_x = 84 : ui8, uplo = 76 : ui8}} : (tensor<2x2xf64>, tensor<1x2xf64>) -> tensor<1x2xf64>
  return %0, %1 : tensor<1x2xf64>, tensor<1x2xf64>
}
// result: f64[1, 2] 1 3
// result: f64[1, 2] 1 3

// -----

// `potrf` leaves the other triangle alone. Pivots and `info` count from 1.
func.func @main() -> (tensor<2x2xf32>, tensor<i32>, tensor<2x2xf32>, tensor<2xi32>, tensor<i32>) {
  %a = stablehlo.constant dense<[[4.0, 2.0], [99.0, 10.0]]> : tensor<2x2xf32>
  %singular = stablehlo.constant dense<[[1.0, 2.0], [2.0, 4.0]]> : tensor<2x2xf32>
  %0:2 = stablehlo.custom_call @lapack_spotrf_ffi(%a) {mhlo.backend_config = {uplo = 85 : ui8}} : (tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<i32>)
  %1:3 = stablehlo.custom_call @lapack_sgetrf_ffi(%singular) {mhlo.backend_config = {}} : (tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2xi32>, tensor<i32>)
  return %0#0, %0#1, %1#0, %1#1, %1#2 : tensor<2x2xf32>, tensor<i32>, tensor<2x2xf32>, tensor<2xi32>, tensor<i32>
}
// result: f32[2, 2] 2 1 99 3
// result: i32[] 0
// result: f32[2, 2] 2 4 0.5 0
// result: i32[2] 2 2
// result: i32[] 2

// -----

// A reflector takes a column to the far side, and leaves one that is already clear.
func.func @main() -> (tensor<2x2xf64>, tensor<2xf64>, tensor<2x2xf64>, tensor<2x2xf64>) {
  %a = stablehlo.constant dense<[[3.0, 1.0], [4.0, 3.0]]> : tensor<2x2xf64>
  %0:2 = stablehlo.custom_call @lapack_dgeqrf_ffi(%a) : (tensor<2x2xf64>) -> (tensor<2x2xf64>, tensor<2xf64>)
  %q = stablehlo.custom_call @lapack_dorgqr_ffi(%0#0, %0#1) : (tensor<2x2xf64>, tensor<2xf64>) -> tensor<2x2xf64>
  %aq = stablehlo.custom_call @lapack_dormqr_ffi(%0#0, %0#1, %a) {mhlo.backend_config = {left = false, transpose = false}} : (tensor<2x2xf64>, tensor<2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
  return %0#0, %0#1, %q, %aq : tensor<2x2xf64>, tensor<2xf64>, tensor<2x2xf64>, tensor<2x2xf64>
}
// about: f64[2, 2] -5 -3 0.5 1
// about: f64[2] 1.6 0
// about: f64[2, 2] -0.6 -0.8 -0.8 0.6
// about: f64[2, 2] -2.6 -1.8 -4.8 -1.4

// -----

// The spectra of an upper triangle, and of a matrix whose vectors are not wanted.
func.func @main() -> (tensor<2xf64>, tensor<2xf64>, tensor<i32>) {
  %a = stablehlo.constant dense<[[2.0, 1.0], [99.0, 2.0]]> : tensor<2x2xf64>
  %b = stablehlo.constant dense<[[3.0, 0.0], [4.0, 0.0], [0.0, -7.0]]> : tensor<3x2xf64>
  %0:3 = stablehlo.custom_call @lapack_dsyevd_ffi(%a) {mhlo.backend_config = {mode = 86 : ui8, uplo = 85 : ui8}} : (tensor<2x2xf64>) -> (tensor<2x2xf64>, tensor<2xf64>, tensor<i32>)
  %1:5 = stablehlo.custom_call @lapack_dgesdd_ffi(%b) {mhlo.backend_config = {mode = 78 : ui8}} : (tensor<3x2xf64>) -> (tensor<3x2xf64>, tensor<2xf64>, tensor<3x3xf64>, tensor<2x2xf64>, tensor<i32>)
  return %0#1, %1#1, %1#4 : tensor<2xf64>, tensor<2xf64>, tensor<i32>
}
// about: f64[2] 1 3
// about: f64[2] 7 5
// result: i32[] 0

// -----

// The first system needs its rows swapped, and the second is singular.
func.func @main() -> (tensor<2x2x1xf32>, tensor<2xi32>) {
  %one = stablehlo.constant dense<1.0> : tensor<2x2xf32>
  %d = stablehlo.constant dense<[[0.0, 2.0], [1.0, 1.0]]> : tensor<2x2xf32>
  %b = stablehlo.constant dense<3.0> : tensor<2x2x1xf32>
  %0:5 = stablehlo.custom_call @lapack_sgtsv_ffi(%one, %d, %one, %b) : (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2x1xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2x1xf32>, tensor<2xi32>)
  return %0#3, %0#4 : tensor<2x2x1xf32>, tensor<2xi32>
}
// result: f32[2, 2, 1] -3 3 nan nan
// result: i32[2] 0 2

// -----

// An upper triangle is reduced from its last column.
func.func @main() -> (tensor<3xf64>, tensor<2xf64>, tensor<2xf64>) {
  %a = stablehlo.constant dense<[[1.0, 0.0, 4.0], [99.0, 2.0, 3.0], [99.0, 99.0, 7.0]]> : tensor<3x3xf64>
  %0:5 = stablehlo.custom_call @lapack_dsytrd_ffi(%a) {mhlo.backend_config = {uplo = 85 : ui8}} : (tensor<3x3xf64>) -> (tensor<3x3xf64>, tensor<3xf64>, tensor<2xf64>, tensor<2xf64>, tensor<i32>)
  return %0#1, %0#2, %0#3 : tensor<3xf64>, tensor<2xf64>, tensor<2xf64>
}
// about: f64[3] 1.64 1.36 7
// about: f64[2] 0.48 -5
// about: f64[2] 0 1.6
