// All that is not supported is named in one message, with the line of the script, or else of the function's caller.
// says: stablehlo.rng
// says: at line 8 (from wave.py:12:9)
// says: stablehlo.custom_call @my_kernel
// says: stablehlo.infeed
// says: (from wave.py:30:5)
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.rng %x, %x, %x, distribution = UNIFORM : (tensor<4xf32>) -> tensor<4xf32> loc("wave.py":12:8) // unsupported: does not support
  %1 = stablehlo.custom_call @my_kernel(%x) {api_version = 4 : i32} : (tensor<4xf32>) -> tensor<4xf32>
  return %x : tensor<4xf32>
}
func.func @feed(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "stablehlo.infeed"(%x) ({}) : (tensor<4xf32>) -> tensor<4xf32> loc("feed")
  return %0 : tensor<4xf32>
} loc("wave.py":30:4)

// -----

// says: the element type f8E4M3FN
// says: the type tuple
func.func @main(%x: tensor<?x4xf32>, %y: tensor<f8E4M3FN>, %t: tuple<tensor<f32>>) { // unsupported: a dynamic shape
  return
}

// -----

func.func @main() -> tensor<4xf32> {
  %0 = stablehlo.constant dense_resource<__elided__> : tensor<4xf32> // unsupported: a constant that is elided
  return %0 : tensor<4xf32>
}

// -----

func.func @main(%x: tensor<4xf32>, %y: tensor<5xf32>) -> tensor<4xf32> {
  %0 = stablehlo.add %x, %y : tensor<4xf32> loc("heat.py":7:10) // error: add (from heat.py:7:11): f32[4] and f32[5]
  return %0 : tensor<4xf32>
}

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<3xf32> {
  %0 = stablehlo.slice %x [0:2] : (tensor<4xf32>) -> tensor<3xf32> // error: gives (f32[2]) but declares (f32[3])
  return %0 : tensor<3xf32>
}

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %y : tensor<4xf32> // error: %y is not defined
}

// -----

func.func @main() -> tensor<3xi8> {
  %0 = stablehlo.constant dense<[1, 2]> : tensor<3xi8> // error: this list has 2 entries, but its type has 3
  return %0 : tensor<3xi8>
}

// -----

func.func @main() -> tensor<ui8> {
  %0 = stablehlo.constant dense<256> : tensor<ui8> // error: expected a value of u8, found `256>`
  return %0 : tensor<ui8>
}

// -----

func.func @main() {
  call @main() : () -> () // unsupported: recursion is not supported
  return
}

// -----

func.func @main() {
  call @absent() : () -> () // error: there is no function @absent
  return
}

// -----

func.func @main(%x: tensor<4000000000x4000000000xf32>) { // unsupported: past the limit of 2^56 bytes
  return
}

// -----

sdy.mesh @mesh = <["x"=2]>
func.func @main(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"z"}]>}) { // error: (x=2) has no axis "z"
  return
}

// -----

// says: jax_use_shardy_partitioner
func.func @main(%x: tensor<4xf32> {mhlo.sharding = "{devices=[2]<=[2]}"}) { // unsupported: mhlo.sharding is not supported
  return
}

// -----

sdy.mesh @mesh = <["x"=2]>
func.func @main() -> tensor<ui32> {
  %0 = stablehlo.partition_id : tensor<ui32> // unsupported: only inside sdy.manual_computation
  return %0 : tensor<ui32>
}

// -----

// says: cannot be merged with the program's other one (x=2,y=3)
sdy.mesh @wide = <["x"=2, "y"=3]>
sdy.mesh @tall = <["a"=3, "b"=2]>
func.func @main(%x: tensor<3xf32>) {
  sdy.manual_computation(%x) in_shardings=[<@tall, [{"a"}]>] out_shardings=[] manual_axes={"a"} (%b: tensor<1xf32>) { // unsupported: (a=3,b=2)
    sdy.return
  } : (tensor<3xf32>) -> ()
  return
}

// -----

func.func @main() {
  %no = stablehlo.constant dense<false> : tensor<i1>
  stablehlo.custom_call @shape_assertion(%no) {error_message = "n is odd"} : (tensor<i1>) -> () // error: @shape_assertion: n is odd
  return
}

// -----

func.func @main() {
  %0 = stablehlo.constant dense<"0x0G"> : tensor<1xi8> // error: expected pairs of hexadecimal digits
  return
}
