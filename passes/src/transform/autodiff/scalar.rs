//! The partial derivatives of the elementwise functions. Where there is none, they take the values
//! that JAX takes.

use std::f64::consts::FRAC_2_SQRT_PI;

use irc_ir::{Builder, Result, ScalarOp, Value};

/// The tangent of `result = op(args)` that comes from the tangent `t` of operand `k`.
pub(super) fn partial(
    b: &Builder,
    op: ScalarOp,
    k: usize,
    args: &[Value],
    result: Value,
    t: Value,
) -> Result<Value> {
    use ScalarOp::*;
    let x = args[0];
    let y = args[args.len().min(2) - 1];
    let number = |value| b.number(t, value);
    let of = |op, x| b.map(op, &[x]);
    let is_zero = |x| b.eq(x, number(0.0)?);
    let slope = match (op, k) {
        (Add | Barrier, _) | (Sub | Rem, 0) | (Fma, 2) => return Ok(t),
        (Neg | Sub, _) => return b.neg(t),
        (Cast(dtype), _) => return b.cast(t, dtype),
        (Abs, _) => return b.select(b.ge(x, number(0.0)?)?, t, b.neg(t)?),
        (Div, 0) => return b.div(t, y),
        (Log, _) => return b.div(t, x),
        (Log1p, _) => return b.div(t, b.add(x, number(1.0)?)?),
        (Mul | Fma, _) => args[1 - k],
        (Div, _) => b.neg(b.div(result, y)?)?,
        (Rem, _) => {
            let ratio = b.div(x, y)?;
            b.neg(b.mul(of(Sign, ratio)?, of(Floor, of(Abs, ratio)?)?)?)?
        }
        (Sqrt, _) => b.div(number(0.5)?, result)?,
        (Rsqrt, _) => b.mul(number(-0.5)?, b.div(result, x)?)?,
        (Cbrt, _) => b.div(number(1.0 / 3.0)?, b.mul(result, result)?)?,
        (Exp, _) => result,
        (Expm1, _) => b.add(result, number(1.0)?)?,
        (Sin, _) => of(Cos, x)?,
        (Cos, _) => b.neg(of(Sin, x)?)?,
        (Tan, _) => b.add(number(1.0)?, b.mul(result, result)?)?,
        (Tanh, _) => b.mul(b.add(number(1.0)?, result)?, b.sub(number(1.0)?, result)?)?,
        (Erf, _) => b.mul(number(FRAC_2_SQRT_PI)?, of(Exp, b.neg(b.mul(x, x)?)?)?)?,
        (Pow, 0) => match b.splat(y).map(|y| y.to_f64()) {
            Some(0.0) => number(0.0)?,
            Some(1.0) => return Ok(t),
            Some(2.0) => b.add(x, x)?,
            Some(y) => b.mul(number(y)?, b.map(Pow, &[x, number(y - 1.0)?])?)?,
            None => {
                // x⁰ is constant, but 0 · 0⁻¹ is NaN.
                let base = b.select(b.and(is_zero(x)?, is_zero(y)?)?, number(1.0)?, x)?;
                b.mul(y, b.map(Pow, &[base, b.sub(y, number(1.0)?)?])?)?
            }
        },
        (Pow, _) => b.mul(of(Log, b.select(is_zero(x)?, number(1.0)?, x)?)?, result)?,
        (Min | Max, _) => {
            let share = b.select(b.eq(args[1 - k], result)?, number(0.5)?, number(1.0)?)?;
            b.select(b.eq(args[k], result)?, share, number(0.0)?)?
        }
        (Atan2, _) => b.div(
            if k == 0 { y } else { b.neg(x)? },
            b.add(b.mul(x, x)?, b.mul(y, y)?)?,
        )?,
        (Complex | Real | Imag, _) => unreachable!("complex numbers have been split"),
        (Select, _) => unreachable!("it is linear"),
        (Sign | Floor | Ceil | Round | Bitcast(_) | IsFinite | Eq | Ne | Lt | Le | Gt | Ge, _)
        | (Not | Popcount | Clz | And | Or | Xor | Shl | Shr, _) => {
            unreachable!("{op} has no tangent")
        }
    };
    b.mul(t, slope)
}
