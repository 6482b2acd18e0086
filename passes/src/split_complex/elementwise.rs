//! Elementwise ops that take or give complex numbers.

use irc_ir::ScalarOp::{self, *};
use irc_ir::expr::Expr;
use irc_ir::{DType, Op, Result, Value};
use smallvec::{SmallVec, smallvec};

use super::arithmetic::Number;
use super::{Parts, Splitter};

impl Splitter<'_> {
    pub(super) fn map(&mut self, op: ScalarOp, args: &[Parts]) -> Result<Parts> {
        let b = self.b;
        let first = &args[0];
        let last = &args[args.len() - 1];
        match op {
            Cast(to) if to.is_complex() => return self.cast_to_complex(first, to),
            Complex => return Ok(smallvec![first[0], last[0]]),
            _ if last.len() == 1 => return Ok(smallvec![b.map(op, &super::flatten(args))?]),
            Neg | Add | Sub | Select | Barrier => return self.each_part(&Op::Map(op), args),
            Cast(to) if to != DType::Bool => return Ok(smallvec![b.cast(first[0], to)?]),
            _ => {}
        }
        let number = |parts: &Parts| Number {
            re: Expr::new(b, parts[0]),
            im: Expr::new(b, parts[1]),
        };
        // A formula may come to a constant.
        let shape = b.shape(first[0]);
        let whole = |part: Expr| b.broadcast(part.value(), &shape);
        let parts = formula(op, number(first), number(last));
        let result: Parts = parts.into_iter().map(whole).collect::<Result<_>>()?;
        if op == Mul {
            let factors = [first.clone(), last.clone()];
            self.products.insert(result.clone(), factors);
        }
        Ok(result)
    }

    fn cast_to_complex(&self, from: &[Value], to: DType) -> Result<Parts> {
        let re = self.b.cast(from[0], to.real())?;
        let im = match from.get(1) {
            Some(&im) => self.b.cast(im, to.real())?,
            None => self.b.imag(re)?,
        };
        Ok(smallvec![re, im])
    }
}

/// The parts of the result. `w` is `z` again if there is one operand.
fn formula<'a>(op: ScalarOp, z: Number<'a>, w: Number<'a>) -> SmallVec<[Expr<'a>; 2]> {
    let result = match op {
        Mul => z * w,
        Div => z / w,
        Sign => z.sign(),
        Sqrt => z.sqrt(),
        Rsqrt => z.number(1.0) / z.sqrt(),
        Cbrt => z.cbrt(),
        Exp => z.exp(),
        Expm1 => z.expm1(),
        Log => z.log(),
        Log1p => z.log1p(),
        Sin => z.times_i().sinh().over_i(),
        Cos => z.times_i().cosh(),
        Tan => z.times_i().tanh().over_i(),
        Tanh => z.tanh(),
        Pow => z.pow(w),
        Atan2 => z.atan2(w),
        Min | Max => z.extreme(op, w),
        _ => return smallvec![real_formula(op, z, w)],
    };
    smallvec![result.re, result.im]
}

fn real_formula<'a>(op: ScalarOp, z: Number<'a>, w: Number<'a>) -> Expr<'a> {
    match op {
        Real => z.re,
        Imag => z.im,
        Abs => z.abs(),
        IsFinite => z.is_finite(),
        Cast(DType::Bool) => !z.is(0.0),
        Eq => z.re.equals(w.re) & z.im.equals(w.im),
        Ne => z.re.differs(w.re) | z.im.differs(w.im),
        Lt | Le => z.precedes(w, op),
        Gt => w.precedes(z, Lt),
        Ge => w.precedes(z, Le),
        _ => unreachable!("{op} does not take complex numbers"),
    }
}
