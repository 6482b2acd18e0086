//! Functions of single elements, and the dtypes that they take.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{DType, Result, bail, ensure};

/// An elementwise function. Each is total: `docs/ops.md` gives the results at the edges, and no
/// input is undefined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ScalarOp {
    Neg,
    Abs,
    Sign,
    Sqrt,
    /// `1 / sqrt(x)`, rounded twice.
    Rsqrt,
    Cbrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Tanh,
    Erf,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    IsFinite,
    Not,
    Popcount,
    /// Leading zeros; the width for 0.
    Clz,
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Pow,
    Min,
    Max,
    Atan2,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    Select,
    /// `a · b + c` with one rounding, for `f32` and `f64`.
    Fma,
    Cast(DType),
    /// The same bits as another dtype of the same size; neither is `bool`.
    Bitcast(DType),
    /// A float as it is. No rewrite looks through it, so a product behind it keeps its own
    /// rounding. `fuse-multiply-add` removes it.
    Barrier,
    /// The complex number of two `f32` or two `f64`. `split-complex` removes it, and the next two.
    Complex,
    /// The real part of a complex number.
    Real,
    Imag,
}

use ScalarOp::*;

impl ScalarOp {
    /// Whether its two operands may change places.
    pub fn commutes(self) -> bool {
        use ScalarOp::*;
        matches!(self, Add | Mul | Min | Max | And | Or | Xor | Eq | Ne)
    }

    pub fn arity(self) -> usize {
        match self {
            Add | Sub | Mul | Div | Rem | Pow | Min | Max | Atan2 | And | Or | Xor | Shl | Shr => 2,
            Eq | Ne | Lt | Le | Gt | Ge | Complex => 2,
            Select | Fma => 3,
            _ => 1,
        }
    }

    pub fn is_comparison(self) -> bool {
        matches!(self, Eq | Ne | Lt | Le | Gt | Ge)
    }

    /// Whether, on floats, it calls a maths library, whose last bits differ between targets.
    pub fn is_library_call(self) -> bool {
        matches!(
            self,
            Cbrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Tan | Tanh | Erf | Pow | Atan2
        )
    }

    pub fn result_dtype(self, args: &[DType]) -> Result<DType> {
        ensure!(
            args.len() == self.arity(),
            "takes {} arguments, not {}",
            self.arity(),
            args.len()
        );
        let values = if self == Select { &args[1..] } else { args };
        ensure!(
            self != Select || args[0] == DType::Bool,
            "the condition is {}, not bool",
            args[0]
        );
        ensure!(
            values.iter().all_equal(),
            "the dtypes {} differ, and none is promoted",
            values.iter().join(" and ")
        );
        let dtype = values[0];
        let (fits, wanted) = match self {
            Rem if dtype.is_complex() => (false, "real numbers"),
            Neg | Abs | Sign | Add | Sub | Mul | Div | Rem | Pow | Min | Max => {
                (dtype != DType::Bool, "numbers")
            }
            Sqrt | Rsqrt | Cbrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Tan | Tanh | IsFinite
            | Atan2 | Barrier => (dtype.is_inexact(), "floats"),
            Erf | Floor | Ceil | Round if dtype.is_complex() => (false, "real floats"),
            Erf | Floor | Ceil | Round => (dtype.is_float(), "floats"),
            Fma | Complex => (dtype.is_float() && !dtype.is_half(), "f32 or f64"),
            Real | Imag => (dtype.is_complex(), "complex numbers"),
            Not | And | Or | Xor => (!dtype.is_inexact(), "bool or integers"),
            Popcount | Clz | Shl | Shr => (dtype.is_integer(), "integers"),
            Bitcast(to) if to.is_complex() || dtype.is_complex() => {
                bail!("does not take or give complex numbers: take their parts")
            }
            Bitcast(to) => (
                to.size() == dtype.size() && ![to, dtype].contains(&DType::Bool),
                "numbers of one size",
            ),
            Eq | Ne | Lt | Le | Gt | Ge | Select | Cast(_) => (true, ""),
        };
        ensure!(fits, "takes {wanted}, not {dtype}");
        Ok(match self {
            Eq | Ne | Lt | Le | Gt | Ge | IsFinite => DType::Bool,
            Cast(to) | Bitcast(to) => to,
            Abs | Real | Imag => dtype.real(),
            Complex => dtype.complex().expect("f32 and f64 have one"),
            _ => dtype,
        })
    }
}

impl fmt::Display for ScalarOp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            IsFinite => f.write_str("is_finite"),
            Cast(to) => write!(f, "cast.{to}"),
            Bitcast(to) => write!(f, "bitcast.{to}"),
            _ => f.write_str(&format!("{self:?}").to_lowercase()),
        }
    }
}
