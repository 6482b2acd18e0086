// The values here are NumPy's.
func.func @main() -> (tensor<2x3xf64>, tensor<2x3xf64>) {
  %x = stablehlo.constant dense<[[(1.0, 2.0), (3.0, -1.0), (0.5, 4.0)], [(-2.0, 1.0), (7.0, 3.0), (5.0, -6.0)]]> : tensor<2x3xcomplex<f64>>
  %0 = stablehlo.fft %x, type = FFT, length = [2, 3] : (tensor<2x3xcomplex<f64>>) -> tensor<2x3xcomplex<f64>>
  %1 = "stablehlo.fft"(%x) <{fft_length = array<i64: 3>, fft_type = #stablehlo<fft_type IFFT>}> : (tensor<2x3xcomplex<f64>>) -> tensor<2x3xcomplex<f64>>
  %2 = stablehlo.real %0 : (tensor<2x3xcomplex<f64>>) -> tensor<2x3xf64>
  %3 = stablehlo.imag %1 : (tensor<2x3xcomplex<f64>>) -> tensor<2x3xf64>
  return %2, %3 : tensor<2x3xf64>, tensor<2x3xf64>
}
// about: f64[2, 3] 14.5 -5.285898384862246 -12.21410161513776 -5.5 -4.87435565298214 19.37435565298214
// about: f64[2, 3] 1.666666666666667 0.8883545031536988 -0.5550211698203654 -0.6666666666666666 1.410683602522959 0.2559830641437076

// -----

// An inverse ignores the imaginary part at frequency 0, and at the last if the length is even.
func.func @main() -> (tensor<4xf64>, tensor<5xf64>, tensor<3xf64>) {
  %h = stablehlo.constant dense<[(1.0, 0x7FF8000000000000), (3.0, -1.0), (0.5, 4.0)]> : tensor<3xcomplex<f64>>
  %0 = stablehlo.fft %h, type = IRFFT, length = [4] : (tensor<3xcomplex<f64>>) -> tensor<4xf64>
  %1 = stablehlo.fft %h, type = IRFFT, length = [5] : (tensor<3xcomplex<f64>>) -> tensor<5xf64>
  %2 = stablehlo.fft %1, type = RFFT, length = [5] : (tensor<5xf64>) -> tensor<3xcomplex<f64>>
  %3 = stablehlo.imag %2 : (tensor<3xcomplex<f64>>) -> tensor<3xf64>
  return %0, %1, %3 : tensor<4xf64>, tensor<5xf64>, tensor<3xf64>
}
// about: f64[4] 1.875 0.625 -1.125 -0.375
// about: f64[5] 1.6 -0.1510168027749481 1.047787532614287 -2.465821521364183 0.9690507915248431
// about: f64[3] 0 -1 4
