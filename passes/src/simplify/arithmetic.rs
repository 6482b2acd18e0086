//! Elementwise ops: exact identities, and work on broadcasts done once at the small shape.

use irc_ir::ScalarOp::{self, *};
use irc_ir::{Affine, DType, Op, Result, Scalar, Shape, Value};
use itertools::Itertools;

use super::movement::view;
use crate::facts::is_costly_op;
use crate::rewrite::Rewriter;

/// What a map is equal to.
enum Simpler {
    Value(Value),
    Splat(Scalar),
    Map(ScalarOp, Vec<Value>),
    Times(Value, Scalar),
}

fn apply(op: ScalarOp, args: &[Value]) -> Option<Simpler> {
    Some(Simpler::Map(op, args.into()))
}

pub(crate) fn map(rw: &Rewriter, op: ScalarOp, args: &[Value]) -> Result<Value> {
    let shape = rw.shape(args[0]);
    match of_splats(rw, op, args)
        .or_else(|| of_one_splat(rw, op, args))
        .or_else(|| of_maps(rw, op, args))
    {
        Some(Simpler::Value(value)) => Ok(value),
        Some(Simpler::Splat(value)) => rw.full(&shape, value),
        Some(Simpler::Map(op, args)) => map(rw, op, &args),
        Some(Simpler::Times(x, factor)) => {
            let factor = rw.full(&shape, factor)?;
            map(rw, Mul, &[x, factor])
        }
        None => at_small_shape(rw, op, args),
    }
}

pub(super) fn is_foldable(op: ScalarOp, dtype: DType) -> bool {
    !(op.is_library_call() && dtype.is_float())
}

fn of_splats(rw: &Rewriter, op: ScalarOp, args: &[Value]) -> Option<Simpler> {
    let values: Vec<_> = args
        .iter()
        .map(|&arg| rw.splat(arg))
        .collect::<Option<_>>()?;
    is_foldable(op, values[0].dtype()).then(|| Simpler::Splat(op.eval(&values)))
}

fn of_one_splat(rw: &Rewriter, op: ScalarOp, args: &[Value]) -> Option<Simpler> {
    let (x, c) = match *args {
        [condition, a, b] if op == Select => {
            return rw
                .splat(condition)
                .map(|condition| Simpler::Value(if condition.bits() != 0 { a } else { b }));
        }
        [a, b] if op.commutes() && rw.splat(b).is_none() => (b, rw.splat(a)?),
        [a, b] => (a, rw.splat(b)?),
        _ => return None,
    };
    let dtype = c.dtype();
    let zero = Scalar::zero(dtype);
    let one = Scalar::one(dtype);
    let ones = Scalar::from_bits(dtype, u64::MAX);
    let (neutral, absorbing) = match op {
        // Adding +0 would turn −0 into +0.
        Add => (Some(Scalar::from_f64(dtype, -0.0)), None),
        Sub | Xor | Shl | Shr => (Some(zero), None),
        Mul => (Some(one), Some(zero)),
        Div | Pow => (Some(one), None),
        And => (Some(ones), Some(zero)),
        Or => (Some(zero), Some(ones)),
        Min => (Some(Scalar::highest(dtype)), Some(Scalar::lowest(dtype))),
        Max => (Some(Scalar::lowest(dtype)), Some(Scalar::highest(dtype))),
        _ => (None, None),
    };
    match op {
        _ if neutral == Some(c) => Some(Simpler::Value(x)),
        _ if absorbing == Some(c) && !dtype.is_float() => Some(Simpler::Splat(c)),
        Mul if c.to_f64() == -1.0 => apply(Neg, &[x]),
        Pow if c.to_f64() == 2.0 => apply(Mul, &[x, x]),
        Div if dtype.is_float() => exact_reciprocal(c).map(|factor| Simpler::Times(x, factor)),
        _ => None,
    }
}

/// Only a power of two has one, and only if the dtype can hold it. Neither may be subnormal, or a
/// device might flush it.
fn exact_reciprocal(c: Scalar) -> Option<Scalar> {
    const MANTISSA: u64 = (1 << (f64::MANTISSA_DIGITS - 1)) - 1;
    let value = c.to_f64();
    let reciprocal = Scalar::from_f64(c.dtype(), 1.0 / c.to_f64());
    let is_normal = |x: f64| match c.dtype() {
        DType::F64 => x.is_normal(),
        _ => (x as f32).is_normal(),
    };
    let is_exact = value.to_bits() & MANTISSA == 0 && reciprocal.to_f64() == 1.0 / value;
    (is_exact && is_normal(value) && is_normal(1.0 / value)).then_some(reciprocal)
}

fn of_maps(rw: &Rewriter, op: ScalarOp, args: &[Value]) -> Option<Simpler> {
    let negated = |value| rw.as_map(value, Neg).map(|[x]| x);
    match (op, args) {
        (Neg | Not, &[x]) => rw.as_map(x, op).map(|[x]| Simpler::Value(x)),
        (Cast(to) | Bitcast(to), &[x]) if rw.ty(x).dtype == to => Some(Simpler::Value(x)),
        (Cast(to), &[x]) => {
            let [source] = rw.as_map(x, Cast(rw.ty(x).dtype))?;
            let from = rw.ty(source).dtype;
            let via = rw.ty(x).dtype;
            if holds(via, from) {
                apply(Cast(to), &[source])
            } else {
                None
            }
        }
        (Add, &[a, b]) => negated(b)
            .and_then(|b| apply(Sub, &[a, b]))
            .or_else(|| apply(Sub, &[b, negated(a)?])),
        (Sub, &[a, b]) => apply(Add, &[a, negated(b)?]),
        (And | Or | Min | Max, &[a, b]) | (Select, &[_, a, b]) if a == b => Some(Simpler::Value(a)),
        _ => None,
    }
}

/// Whether every value of `narrow` is one of `wide`, and is cast from there as it would be itself.
fn holds(wide: DType, narrow: DType) -> bool {
    match (wide.is_float(), narrow.is_float()) {
        (true, true) => wide.size() > narrow.size(),
        (false, false) => {
            let [wide, narrow] = [wide, narrow].map(DType::integer_range);
            wide.0 <= narrow.0 && narrow.1 <= wide.1
        }
        _ => false,
    }
}

/// Drops the dimensions along which no operand varies, and broadcasts the result. Cheap functions
/// of an iota keep their shape, so that masks stay as they were written.
fn at_small_shape(rw: &Rewriter, op: ScalarOp, args: &[Value]) -> Result<Value> {
    let ty = rw.ty(args[0]);
    let (kept, dropped): (Vec<_>, Vec<_>) =
        (0..ty.ndim()).partition(|&dim| args.iter().any(|&arg| rw.facts(arg).varies_along(dim)));
    let saves = dropped
        .iter()
        .any(|&dim| ty.shape[dim] > 1 || kept.is_empty());
    if !saves || !(is_costly_op(op, ty.dtype) || args.iter().all(|&arg| rw.as_view(arg).is_some()))
    {
        return rw.op(Op::Map(op), args);
    }
    let small: Shape = kept.iter().map(|&dim| ty.shape[dim]).collect();
    let index = |dim| {
        kept.binary_search(&dim)
            .map_or(Affine::fixed(0), Affine::along)
    };
    let args: Vec<Value> = args
        .iter()
        .map(|&arg| view(rw, arg, &small, (0..ty.ndim()).map(index).collect()))
        .try_collect()?;
    let result = map(rw, op, &args)?;
    view(
        rw,
        result,
        &ty.shape,
        kept.into_iter().map(Affine::along).collect(),
    )
}
