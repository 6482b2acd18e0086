// The results are XLA's. The counters are about to overflow.
// result: u64[2] 7 0
// result: u32[] 3493762567
func.func @main() -> (tensor<2xui64>, tensor<ui32>) {
  %0 = stablehlo.constant dense<[7, 18446744073709551615]> : tensor<2xui64>
  %1:2 = stablehlo.rng_bit_generator %0, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<ui32>)
  return %1#0, %1#1 : tensor<2xui64>, tensor<ui32>
}

// -----

// result: u64[2] 7 2
// result: u32[3, 2] 3493762567 1599218323 3901892970 3158004665 2964889903 1334547408
func.func @main() -> (tensor<2xui64>, tensor<3x2xui32>) {
  %0 = stablehlo.constant dense<[7, 18446744073709551615]> : tensor<2xui64>
  %1:2 = stablehlo.rng_bit_generator %0, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<3x2xui32>)
  return %1#0, %1#1 : tensor<2xui64>, tensor<3x2xui32>
}

// -----

// result: u64[2] 7 5
// result: u16[1, 3, 3] 38407 10602 41263 8851 21433 37840 36529 37044 23660
func.func @main() -> (tensor<2xui64>, tensor<1x3x3xui16>) {
  %0 = stablehlo.constant dense<[7, 18446744073709551615]> : tensor<2xui64>
  %1:2 = stablehlo.rng_bit_generator %0, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<1x3x3xui16>)
  return %1#0, %1#1 : tensor<2xui64>, tensor<1x3x3xui16>
}

// -----

// result: u64[2] 7 1
// result: u64[2] 6868590399942727175 13563526760692328810
func.func @main() -> (tensor<2xui64>, tensor<2xui64>) {
  %0 = stablehlo.constant dense<[7, 18446744073709551615]> : tensor<2xui64>
  %1:2 = stablehlo.rng_bit_generator %0, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<2xui64>)
  return %1#0, %1#1 : tensor<2xui64>, tensor<2xui64>
}

// -----

// result: u64[2] 7 18446744073709551615
// result: u32[0]
func.func @main() -> (tensor<2xui64>, tensor<0xui32>) {
  %0 = stablehlo.constant dense<[7, 18446744073709551615]> : tensor<2xui64>
  %1:2 = stablehlo.rng_bit_generator %0, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<0xui32>)
  return %1#0, %1#1 : tensor<2xui64>, tensor<0xui32>
}

// -----

// result: u64[3] 5497558138880 1 10
// result: u32[5] 2919083647 118885554 888699905 4105503484 2719388737
func.func @main() -> (tensor<3xui64>, tensor<5xui32>) {
  %0 = stablehlo.constant dense<[5497558138880, 18446744073709551615, 9]> : tensor<3xui64>
  %1:2 = stablehlo.rng_bit_generator %0, algorithm = PHILOX : (tensor<3xui64>) -> (tensor<3xui64>, tensor<5xui32>)
  return %1#0, %1#1 : tensor<3xui64>, tensor<5xui32>
}

// -----

// result: u64[3] 5497558138880 1 10
// result: u64[3] 510609569315925631 17633003198282759169 15293710191029556289
func.func @main() -> (tensor<3xui64>, tensor<3xui64>) {
  %0 = stablehlo.constant dense<[5497558138880, 18446744073709551615, 9]> : tensor<3xui64>
  %1:2 = stablehlo.rng_bit_generator %0, algorithm = PHILOX : (tensor<3xui64>) -> (tensor<3xui64>, tensor<3xui64>)
  return %1#0, %1#1 : tensor<3xui64>, tensor<3xui64>
}

// -----

// result: u64[2] 3 1
// result: u8[2, 3] 161 64 162 166 1 68
func.func @main() -> (tensor<2xui64>, tensor<2x3xui8>) {
  %0 = stablehlo.constant dense<[3, 18446744073709551615]> : tensor<2xui64>
  %1:2 = stablehlo.rng_bit_generator %0, algorithm = DEFAULT : (tensor<2xui64>) -> (tensor<2xui64>, tensor<2x3xui8>)
  return %1#0, %1#1 : tensor<2xui64>, tensor<2x3xui8>
}

// -----

// result: u64[2] 3 0
// result: u64[] 2352409802284678049
func.func @main() -> (tensor<2xui64>, tensor<ui64>) {
  %0 = stablehlo.constant dense<[3, 18446744073709551615]> : tensor<2xui64>
  %1:2 = stablehlo.rng_bit_generator %0, algorithm = DEFAULT : (tensor<2xui64>) -> (tensor<2xui64>, tensor<ui64>)
  return %1#0, %1#1 : tensor<2xui64>, tensor<ui64>
}
