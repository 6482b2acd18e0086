// A counter that falls to a bound, inclusive.
func.func @main() -> (tensor<i32>, tensor<i64>) {
  %start = stablehlo.constant dense<10> : tensor<i32>
  %bound = stablehlo.constant dense<1> : tensor<i32>
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %r:2 = stablehlo.while(%i = %start, %sum = %zero) : tensor<i32>, tensor<i64> cond {
    %more = stablehlo.compare GE, %i, %bound : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %stride = stablehlo.constant dense<-3> : tensor<i32>
    %next = stablehlo.add %i, %stride : tensor<i32>
    %wide = stablehlo.convert %i : (tensor<i32>) -> tensor<i64>
    %total = stablehlo.add %sum, %wide : tensor<i64>
    stablehlo.return %next, %total : tensor<i32>, tensor<i64>
  }
  return %r#0, %r#1 : tensor<i32>, tensor<i64>
}
// result: i32[] -2
// result: i64[] 22

// -----

// A bound that is known only at run time.
func.func @main() -> (tensor<i32>, tensor<i64>) {
  %start = stablehlo.constant dense<2> : tensor<i32>
  %float = stablehlo.constant dense<6.0> : tensor<f32>
  %bound = stablehlo.convert %float : (tensor<f32>) -> tensor<i32>
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %r:2 = stablehlo.while(%i = %start, %sum = %zero) : tensor<i32>, tensor<i64> cond {
    %more = stablehlo.compare LT, %i, %bound : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %stride = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %stride : tensor<i32>
    %wide = stablehlo.convert %i : (tensor<i32>) -> tensor<i64>
    %total = stablehlo.add %sum, %wide : tensor<i64>
    stablehlo.return %next, %total : tensor<i32>, tensor<i64>
  }
  return %r#0, %r#1 : tensor<i32>, tensor<i64>
}
// result: i32[] 6
// result: i64[] 14

// -----

// A loop that never runs.
func.func @main() -> (tensor<i32>, tensor<i64>) {
  %start = stablehlo.constant dense<9> : tensor<i32>
  %float = stablehlo.constant dense<6.0> : tensor<f32>
  %bound = stablehlo.convert %float : (tensor<f32>) -> tensor<i32>
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %r:2 = stablehlo.while(%i = %start, %sum = %zero) : tensor<i32>, tensor<i64> cond {
    %more = stablehlo.compare LT, %i, %bound : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %stride = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %stride : tensor<i32>
    %wide = stablehlo.convert %i : (tensor<i32>) -> tensor<i64>
    %total = stablehlo.add %sum, %wide : tensor<i64>
    stablehlo.return %next, %total : tensor<i32>, tensor<i64>
  }
  return %r#0, %r#1 : tensor<i32>, tensor<i64>
}
// result: i32[] 9
// result: i64[] 0

// -----

// A counter that wraps before it passes its bound.
func.func @main() -> (tensor<ui8>, tensor<i64>) {
  %start = stablehlo.constant dense<0> : tensor<ui8>
  %bound = stablehlo.constant dense<250> : tensor<ui8>
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %r:2 = stablehlo.while(%i = %start, %sum = %zero) : tensor<ui8>, tensor<i64> cond {
    %more = stablehlo.compare LT, %i, %bound : (tensor<ui8>, tensor<ui8>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %stride = stablehlo.constant dense<100> : tensor<ui8>
    %next = stablehlo.add %i, %stride : tensor<ui8>
    %wide = stablehlo.convert %i : (tensor<ui8>) -> tensor<i64>
    %total = stablehlo.add %sum, %wide : tensor<i64>
    stablehlo.return %next, %total : tensor<ui8>, tensor<i64>
  }
  return %r#0, %r#1 : tensor<ui8>, tensor<i64>
}
// result: u8[] 252
// result: i64[] 2772

// -----

// An index out of range picks the last branch.
func.func @pick(%k: tensor<i32>) -> tensor<i32> {
  %0 = "stablehlo.case"(%k) ({
    %c = stablehlo.constant dense<10> : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }, {
    %c = stablehlo.constant dense<20> : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }, {
    stablehlo.return %k : tensor<i32>
  }) : (tensor<i32>) -> tensor<i32>
  return %0 : tensor<i32>
}
func.func @main() -> (tensor<i32>, tensor<i32>, tensor<i32>) {
  %a = stablehlo.constant dense<1> : tensor<i32>
  %b = stablehlo.constant dense<-4> : tensor<i32>
  %c = stablehlo.constant dense<3> : tensor<i32>
  %0 = call @pick(%a) : (tensor<i32>) -> tensor<i32>
  %1 = call @pick(%b) : (tensor<i32>) -> tensor<i32>
  %2 = call @pick(%c) : (tensor<i32>) -> tensor<i32>
  return %0, %1, %2 : tensor<i32>, tensor<i32>, tensor<i32>
}
// result: i32[] 20
// result: i32[] -4
// result: i32[] 3

// -----

// A branch, a barrier and a composite.
func.func private @twice(%x: tensor<f32>) -> tensor<f32> {
  %0 = stablehlo.add %x, %x : tensor<f32>
  return %0 : tensor<f32>
}
func.func @main() -> tensor<f32> {
  %x = stablehlo.constant dense<1.5> : tensor<f32>
  %no = stablehlo.constant dense<false> : tensor<i1>
  %y, %p = stablehlo.optimization_barrier %x, %no : tensor<f32>, tensor<i1>
  %0 = "stablehlo.if"(%p) ({
    stablehlo.return %y : tensor<f32>
  }, {
    %z = stablehlo.composite "my.twice" %y {composite_attributes = {k = 2 : i64}, decomposition = @twice} : (tensor<f32>) -> tensor<f32>
    stablehlo.return %z : tensor<f32>
  }) : (tensor<i1>) -> tensor<f32>
  return %0 : tensor<f32>
}
// result: f32[] 3.0

// -----

// The rounds of a hash, which are unrolled.
func.func @main() -> (tensor<i64>, tensor<2xui32>) {
  %seed = stablehlo.constant dense<[1, 77]> : tensor<2xui32>
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %r:2 = stablehlo.while(%i = %zero, %x = %seed) : tensor<i64>, tensor<2xui32> cond {
    %rounds = stablehlo.constant dense<5> : tensor<i64>
    %more = stablehlo.compare LT, %i, %rounds : (tensor<i64>, tensor<i64>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i64>
    %by = stablehlo.constant dense<3> : tensor<2xui32>
    %next = stablehlo.add %i, %one : tensor<i64>
    %shifted = stablehlo.shift_left %x, %by : tensor<2xui32>
    %mixed = stablehlo.xor %x, %shifted : tensor<2xui32>
    stablehlo.return %next, %mixed : tensor<i64>, tensor<2xui32>
  }
  return %r#0, %r#1 : tensor<i64>, tensor<2xui32>
}
// result: i64[] 5
// result: u32[2] 36873 2249253
