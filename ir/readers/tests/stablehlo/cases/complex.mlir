// Literals, parts and conversions. The results are interleaved.
// result: f32[2, 2] 1 -2 3.5 inf
// result: f64[2] 1 2
// result: bool[2] false true
// result: f32[2, 2] 0 0 1 0
func.func @main() -> (tensor<2xcomplex<f32>>, tensor<complex<f64>>, tensor<2xi1>, tensor<2xcomplex<f32>>) {
  %z = stablehlo.constant dense<[(1.0, 2.0), (3.5, 0xFF800000)]> : tensor<2xcomplex<f32>>
  %0 = chlo.conj %z : tensor<2xcomplex<f32>> -> tensor<2xcomplex<f32>>
  %bytes = stablehlo.constant dense<"0x0000803F00000040"> : tensor<complex<f32>>
  %1 = stablehlo.convert %bytes : (tensor<complex<f32>>) -> tensor<complex<f64>>
  %3 = stablehlo.iota dim = 0 : tensor<2xcomplex<f32>>
  %re = stablehlo.real %3 : (tensor<2xcomplex<f32>>) -> tensor<2xf32>
  %im = stablehlo.imag %z : (tensor<2xcomplex<f32>>) -> tensor<2xf32>
  %w = stablehlo.complex %re, %im : tensor<2xcomplex<f32>>
  %2 = stablehlo.convert %w : (tensor<2xcomplex<f32>>) -> tensor<2xi1>
  return %0, %1, %2, %3 : tensor<2xcomplex<f32>>, tensor<complex<f64>>, tensor<2xi1>, tensor<2xcomplex<f32>>
}

// -----

// A scatter that multiplies mixes the parts, and two of its updates land on one element.
// result: f32[2, 2] -10 5 1 0
func.func @main() -> tensor<2xcomplex<f32>> {
  %x = stablehlo.constant dense<[(0.0, 1.0), (1.0, 0.0)]> : tensor<2xcomplex<f32>>
  %at = stablehlo.constant dense<0> : tensor<2x1xi32>
  %by = stablehlo.constant dense<[(2.0, 1.0), (4.0, 3.0)]> : tensor<2xcomplex<f32>>
  %0 = "stablehlo.scatter"(%x, %at, %by) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<complex<f32>>, %b: tensor<complex<f32>>):
    %p = stablehlo.multiply %a, %b : tensor<complex<f32>>
    stablehlo.return %p : tensor<complex<f32>>
  }) : (tensor<2xcomplex<f32>>, tensor<2x1xi32>, tensor<2xcomplex<f32>>) -> tensor<2xcomplex<f32>>
  return %0 : tensor<2xcomplex<f32>>
}

// -----

// A reduction of real numbers may pass through complex ones.
// about: f64[] 13
func.func @main() -> tensor<f64> {
  %x = stablehlo.constant dense<[3.0, 4.0, 12.0]> : tensor<3xf64>
  %zero = stablehlo.constant dense<0.0> : tensor<f64>
  %0 = stablehlo.reduce(%x init: %zero) across dimensions = [0] : (tensor<3xf64>, tensor<f64>) -> tensor<f64>
   reducer(%a: tensor<f64>, %b: tensor<f64>) {
    %z = stablehlo.complex %a, %b : tensor<complex<f64>>
    %size = stablehlo.abs %z : (tensor<complex<f64>>) -> tensor<f64>
    stablehlo.return %size : tensor<f64>
  }
  return %0 : tensor<f64>
}

// -----

// Far to the left, exp(−z) would overflow.
// about: f64[2, 2] 0.5 0.27315124492189524 0 0
func.func @main() -> tensor<2xcomplex<f64>> {
  %z = stablehlo.constant dense<[(0.0, 1.0), (-2000.0, 1.0)]> : tensor<2xcomplex<f64>>
  %0 = stablehlo.logistic %z : tensor<2xcomplex<f64>>
  return %0 : tensor<2xcomplex<f64>>
}
