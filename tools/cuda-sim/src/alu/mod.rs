//! What PTX's arithmetic computes, as functions of bits.
//!
//! A function runs on all 32 lanes, idle ones too, so it must accept any operands. It takes from
//! the [`Opcode`] the modifiers that it honours; any that are left make the instruction unknown.

pub mod convert;
pub mod float;
pub mod integer;
mod opcode;
mod rounding;

pub use opcode::Opcode;

use crate::kernel::{Lanes, WARP};

pub type Function = Box<dyn Fn([&Lanes; 4], &mut Lanes) + Send + Sync>;

/// A function of one thread's operands, for what is too rare to deserve a loop of its own.
pub type Scalar = Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

/// A function with the number of operands that it reads.
pub struct Operation {
    pub arity: usize,
    pub function: Function,
}

pub fn lanewise(
    arity: usize,
    scalar: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
) -> Operation {
    let function = move |[a, b, c, d]: [&Lanes; 4], out: &mut Lanes| {
        for lane in 0..WARP {
            out[lane] = scalar([a[lane], b[lane], c[lane], d[lane]]);
        }
    };
    Operation {
        arity,
        function: Box::new(function),
    }
}

pub fn unary(scalar: impl Fn(u64) -> u64 + Send + Sync + 'static) -> Operation {
    lanewise(1, move |[a, ..]| scalar(a))
}

pub fn binary(scalar: impl Fn(u64, u64) -> u64 + Send + Sync + 'static) -> Operation {
    lanewise(2, move |[a, b, ..]| scalar(a, b))
}

pub fn ternary(scalar: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Operation {
    lanewise(3, move |[a, b, c, _]| scalar(a, b, c))
}

pub fn copy() -> Operation {
    unary(|a| a)
}

/// The orderings for which a comparison holds.
#[derive(Clone, Copy)]
struct Relation {
    less: bool,
    equal: bool,
    greater: bool,
    unordered: bool,
}

impl Relation {
    fn parse(name: &str) -> Option<Self> {
        let (less, equal, greater) = match name {
            "eq" | "equ" => (false, true, false),
            "ne" | "neu" => (true, false, true),
            "lt" | "ltu" | "lo" => (true, false, false),
            "le" | "leu" | "ls" => (true, true, false),
            "gt" | "gtu" | "hi" => (false, false, true),
            "ge" | "geu" | "hs" => (false, true, true),
            "num" => (true, true, true),
            "nan" => (false, false, false),
            _ => return None,
        };
        Some(Self {
            less,
            equal,
            greater,
            unordered: name == "nan" || name.ends_with('u'),
        })
    }

    #[inline]
    fn holds<T: PartialOrd>(self, a: T, b: T) -> u64 {
        let less = a < b;
        let equal = a == b;
        let greater = a > b;
        let ordered = (self.less & less) | (self.equal & equal) | (self.greater & greater);
        u64::from(ordered | (self.unordered & !(less | equal | greater)))
    }
}
