// RUN: irc compile %s --emit schedule | FileCheck %s --implicit-check-not=launch
// This is how JAX transforms the first axis.
// CHECK: rfft dims=[0]
// CHECK: irfft dims=[0]
func.func @main(%x: tensor<8x6xf32>) -> tensor<8x6xf32> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<8x6xf32>) -> tensor<6x8xf32>
  %1 = stablehlo.fft %0, type = RFFT, length = [8] : (tensor<6x8xf32>) -> tensor<6x5xcomplex<f32>>
  %2 = stablehlo.fft %1, type = IRFFT, length = [8] : (tensor<6x5xcomplex<f32>>) -> tensor<6x8xf32>
  %3 = stablehlo.transpose %2, dims = [1, 0] : (tensor<6x8xf32>) -> tensor<8x6xf32>
  return %3 : tensor<8x6xf32>
}
