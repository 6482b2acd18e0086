//! Floating-point instructions, correctly rounded. No multiply is ever fused with an add, and the
//! `.approx` instructions are as good as the host's maths library, which is better than hardware.

use super::rounding::{Exact, Format, Rounding};
use super::{Opcode, Operation, Relation, Scalar, binary, lanewise, ternary, unary};
use crate::ptx::Type;

pub fn operation(opcode: &mut Opcode, ty: Type) -> Option<Operation> {
    let format = Format::of(ty);
    let edges = Edges::take(opcode);
    let sign = format.sign();
    let name = opcode.name;
    let (arity, scalar): (usize, Scalar) = match name {
        "setp" if !ty.packed => return Some(compare(opcode.take(Relation::parse)?, ty, edges)),
        "testp" => return classify(opcode, format),
        "neg" => (1, Box::new(move |a, _, _| a ^ sign)),
        "abs" => (1, Box::new(move |a, _, _| a & !sign)),
        "copysign" => (2, Box::new(move |a, b, _| (a & sign) | (b & !sign))),
        "min" | "max" => (2, extreme(format, name == "min", opcode.flag("NaN"))),
        _ if opcode.one_of(&["approx", "full"]).is_some() => approximate(name, ty, edges)?,
        _ => {
            let rounding = opcode.take(Rounding::parse).unwrap_or(Rounding::Nearest);
            if let Some(operation) = (rounding == Rounding::Nearest && edges.are_ieee())
                .then(|| native(name, ty))
                .flatten()
            {
                return Some(operation);
            }
            rounded(name, format, rounding)?
        }
    };
    let scalar = finish(scalar, ty, edges);
    Some(lanewise(arity, move |[a, b, c, _]| scalar(a, b, c)))
}

/// The addition of `atom` and `red`, which flushes subnormal `f32`s.
pub fn atomic_add(ty: Type) -> Option<Scalar> {
    let (_, add) = rounded("add", Format::of(ty), Rounding::Nearest)?;
    Some(finish(
        add,
        ty,
        Edges {
            flushes: ty == Type::F32,
            saturates: false,
        },
    ))
}

/// The `.ftz` and `.sat` modifiers.
#[derive(Clone, Copy)]
pub(super) struct Edges {
    flushes: bool,
    saturates: bool,
}

impl Edges {
    pub fn take(opcode: &mut Opcode) -> Self {
        Self {
            flushes: opcode.flag("ftz"),
            saturates: opcode.flag("sat"),
        }
    }

    pub fn are_ieee(self) -> bool {
        !self.flushes && !self.saturates
    }

    /// A conversion's `.ftz` touches only its `f32` side.
    pub fn of_conversion(self, side: Type) -> Self {
        Self {
            flushes: self.flushes && side == Type::F32,
            ..self
        }
    }

    #[inline]
    pub fn operand(self, format: Format, bits: u64) -> u64 {
        if self.flushes {
            format.flush(bits)
        } else {
            bits
        }
    }

    #[inline]
    pub fn result(self, format: Format, bits: u64) -> u64 {
        let bits = self.operand(format, bits);
        if !self.saturates {
            return bits;
        }
        let value = format.value(bits);
        format.encode(
            if value > 0.0 { value.min(1.0) } else { 0.0 },
            Rounding::Nearest,
        )
    }
}

/// Applies the edges, and maps a function over both halves of a packed type.
fn finish(scalar: Scalar, ty: Type, edges: Edges) -> Scalar {
    if edges.are_ieee() && !ty.packed {
        return scalar;
    }
    let format = Format::of(ty);
    let one = move |a, b, c| {
        let [a, b, c] = [a, b, c].map(|bits| edges.operand(format, bits));
        edges.result(format, scalar(a, b, c))
    };
    if ty.packed {
        Box::new(move |a, b, c| (one(a, b, c) & 0xffff) | (one(a >> 16, b >> 16, c >> 16) << 16))
    } else {
        Box::new(one)
    }
}

/// The common cases, on the host's own arithmetic.
fn native(name: &str, ty: Type) -> Option<Operation> {
    macro_rules! table {
        ($read:expr, $write:expr) => {
            match name {
                "add" => binary(|a, b| $write($read(a) + $read(b))),
                "sub" => binary(|a, b| $write($read(a) - $read(b))),
                "mul" => binary(|a, b| $write($read(a) * $read(b))),
                "div" => binary(|a, b| $write($read(a) / $read(b))),
                "fma" | "mad" => ternary(|a, b, c| $write($read(a).mul_add($read(b), $read(c)))),
                "rcp" => unary(|a| $write($read(a).recip())),
                "sqrt" => unary(|a| $write($read(a).sqrt())),
                _ => return None,
            }
        };
    }
    Some(match ty {
        Type::F32 => table!(single, single_bits),
        Type::F64 => table!(f64::from_bits, f64::to_bits),
        _ => return None,
    })
}

#[inline]
fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

#[inline]
fn single_bits(value: f32) -> u64 {
    if value.is_nan() {
        0x7fff_ffff
    } else {
        value.to_bits().into()
    }
}

/// Arithmetic in any format and rounding. Where an operand is infinite or NaN, or a zero settles
/// the result, nothing is rounded, and the host's answer serves.
fn rounded(name: &str, format: Format, rounding: Rounding) -> Option<(usize, Scalar)> {
    let value = move |bits| format.value(bits);
    let fma = move |a: f64, b: f64, c: f64| match a.is_finite() && b.is_finite() && c.is_finite() {
        true => format.round(Exact::product(a, b).plus(c.into(), rounding), rounding),
        false => format.encode(a.mul_add(b, c), rounding),
    };
    let ordinary = |a: f64| a.is_finite() && a != 0.0;
    let mul = move |a, b| match ordinary(a) && ordinary(b) {
        true => format.round(Exact::product(a, b), rounding),
        false => format.encode(a * b, rounding),
    };
    let div = move |a, b| match ordinary(a) && ordinary(b) {
        true => format.round(Exact::quotient(a, b), rounding),
        false => format.encode(a / b, rounding),
    };
    let sqrt = move |a| match ordinary(a) && a > 0.0 {
        true => format.round(Exact::root(a), rounding),
        false => format.encode(a.sqrt(), rounding),
    };
    Some(match name {
        "add" => (2, Box::new(move |a, b, _| fma(value(a), 1.0, value(b)))),
        "sub" => (2, Box::new(move |a, b, _| fma(value(a), 1.0, -value(b)))),
        "mul" => (2, Box::new(move |a, b, _| mul(value(a), value(b)))),
        "div" => (2, Box::new(move |a, b, _| div(value(a), value(b)))),
        "fma" | "mad" => (
            3,
            Box::new(move |a, b, c| fma(value(a), value(b), value(c))),
        ),
        "rcp" => (1, Box::new(move |a, _, _| div(1.0, value(a)))),
        "sqrt" => (1, Box::new(move |a, _, _| sqrt(value(a)))),
        _ => return None,
    })
}

fn approximate(name: &str, ty: Type, edges: Edges) -> Option<(usize, Scalar)> {
    let format = Format::of(ty);
    let function: fn(f64) -> f64 = match name {
        "div" => return rounded(name, format, Rounding::Nearest),
        "rcp" => f64::recip,
        "sqrt" => f64::sqrt,
        "rsqrt" => |a| a.sqrt().recip(),
        "sin" => f64::sin,
        "cos" => f64::cos,
        "tanh" => f64::tanh,
        "ex2" => f64::exp2,
        "lg2" => f64::log2,
        _ => return None,
    };
    // The flushing `f64` forms read and write only the upper word.
    let kept = if ty == Type::F64 && edges.flushes {
        u64::MAX << 32
    } else {
        u64::MAX
    };
    Some((
        1,
        Box::new(move |a, _, _| {
            format.encode(function(format.value(a & kept)), Rounding::Nearest) & kept
        }),
    ))
}

fn extreme(format: Format, least: bool, keeps_nan: bool) -> Scalar {
    Box::new(move |a, b, _| {
        let (x, y) = (format.value(a), format.value(b));
        match (x.is_nan(), y.is_nan()) {
            (false, false) if x.total_cmp(&y).is_lt() == least => a,
            (false, false) => b,
            (false, true) if !keeps_nan => a,
            (true, false) if !keeps_nan => b,
            _ => format.nan(),
        }
    })
}

fn compare(relation: Relation, ty: Type, edges: Edges) -> Operation {
    let format = Format::of(ty);
    let value = move |bits| format.value(edges.operand(format, bits));
    match ty {
        Type::F32 if edges.are_ieee() => binary(move |a, b| relation.holds(single(a), single(b))),
        Type::F64 => binary(move |a, b| relation.holds(f64::from_bits(a), f64::from_bits(b))),
        _ => binary(move |a, b| relation.holds(value(a), value(b))),
    }
}

fn classify(opcode: &mut Opcode, format: Format) -> Option<Operation> {
    let test: fn(f64) -> bool =
        match opcode.one_of(&["finite", "infinite", "number", "notanumber"])? {
            "finite" => f64::is_finite,
            "infinite" => f64::is_infinite,
            "number" => |a| !a.is_nan(),
            _ => f64::is_nan,
        };
    Some(unary(move |a| test(format.value(a)).into()))
}
