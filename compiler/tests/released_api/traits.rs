//! Which types have which traits.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::{self, Deref, Range, RangeFrom, RangeFull, RangeTo};
use std::panic::{RefUnwindSafe, UnwindSafe};

use irc::half::{bf16, f16};
use irc::{
    Array, ArrayType, CacheStats, Compiler, CompilerBuilder, DType, DeviceArray, Element, Error,
    Grid, GridBlock, Integer, Jit, Operand, Pad, Program, RandomKey, Sharding, Slice, Static,
    Target, Transport,
};

pub trait UnwindProof: UnwindSafe + RefUnwindSafe {}

impl<T: UnwindSafe + RefUnwindSafe> UnwindProof for T {}

fn common_traits<A, R, const N: usize>() {
    implement!([Clone] for CompilerBuilder);
    implement!([Clone + Debug] for Compiler, DeviceArray, Grid<N>, Jit<A, R>, RandomKey);
    implement!([Clone + Debug + Display] for Error, Program);
    implement!([Clone + Debug + Eq + Hash] for ArrayType, Sharding);
    implement!([Copy + Debug] for Array, GridBlock<N>, Operand);
    implement!([Copy + Debug + PartialEq] for Pad);
    implement!([Copy + Debug + Eq] for CacheStats, Slice);
    implement!([Copy + Debug + Eq + Hash] for DType, Target, Transport);
    implement!([Default] for CacheStats, Sharding, Transport);
    implement!([Display] for DType);
    implement!([std::error::Error] for Error);
}

fn auto_traits<A, R, const N: usize>() {
    implement!([Send + Sync + Unpin] for
        Array, ArrayType, CacheStats, Compiler, CompilerBuilder, DType, DeviceArray, Error, Grid<N>,
        GridBlock<N>, Jit<A, R>, Operand, Pad, Program, RandomKey, Sharding, Slice, Target,
        Transport,
    );
    implement!([UnwindProof] for
        Array, ArrayType, CacheStats, DType, DeviceArray, Error, Operand, Pad, Program, RandomKey,
        Sharding, Slice, Target, Transport,
    );
}

/// `Static<T>` has each of these traits whenever `T` does.
macro_rules! inherited_by_static {
    ($($bound:path),+) => {$(
        const _: () = {
            fn released<T: $bound>() {
                implement!([$bound] for Static<T>);
            }
        };
    )+};
}

inherited_by_static!(Clone, Copy, Debug, Default, PartialEq, Eq, Hash);
inherited_by_static!(Send, Sync, Unpin, UnwindSafe, RefUnwindSafe);

fn static_derefs<T>() {
    same!(<Static<T> as Deref>::Target, T);
}

fn a_block_is_covariant<'short, 'long: 'short>(block: GridBlock<'long, 2>) -> GridBlock<'short, 2> {
    block
}

fn numbers<E: Element, I: Integer>() {
    implement!([Element] for bool, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64);
    implement!([Copy + Send + Sync + 'static] for E);
    let _: DType = const { E::DTYPE };
    implement!([Integer] for i32, i64, isize, u32, u64, usize);
    implement!([Copy] for I);
}

fn conversions<I: Integer, const N: usize>() {
    implement!([From<Array> + From<f64> + From<bool>] for Operand);
    implement!([From<RangeFull>] for Slice);
    implement!([for<'a> From<&'a [&'a str]> + for<'a> From<&'a Sharding>] for Sharding);
    let _ = <Sharding as From<[&str; N]>>::from;
    let _ = <Operand as From<I>>::from;
    let _ = <Slice as From<I>>::from;
    let _ = <Slice as From<Range<I>>>::from;
    let _ = <Slice as From<RangeFrom<I>>>::from;
    let _ = <Slice as From<RangeTo<I>>>::from;
}

macro_rules! binary_operators {
    ($($operator:ident, $assignment:ident::$assign:ident, on the left: $($number:ty),+;)+) => {
        fn binary_operators<T: Into<Operand>>() {$(
            same!(<Array as ops::$operator<T>>::Output, Array);
            let _ = <Array as ops::$assignment<T>>::$assign;
            implement!([ops::$operator<Array, Output = Array>] for $($number),+);
        )+}
    };
}

binary_operators! {
    Add, AddAssign::add_assign, on the left: f64, i64;
    Sub, SubAssign::sub_assign, on the left: f64, i64;
    Mul, MulAssign::mul_assign, on the left: f64, i64;
    Div, DivAssign::div_assign, on the left: f64, i64;
    Rem, RemAssign::rem_assign, on the left: f64, i64;
    BitAnd, BitAndAssign::bitand_assign, on the left: bool, i64;
    BitOr, BitOrAssign::bitor_assign, on the left: bool, i64;
    BitXor, BitXorAssign::bitxor_assign, on the left: bool, i64;
    Shl, ShlAssign::shl_assign, on the left: i64;
    Shr, ShrAssign::shr_assign, on the left: i64;
}

fn unary_operators() {
    implement!([ops::Neg<Output = Array> + ops::Not<Output = Array>] for Array);
}
