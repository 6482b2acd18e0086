//! Integer, bit and predicate instructions.

use super::{Opcode, Operation, Relation, Scalar, binary, lanewise, ternary, unary};
use crate::ptx::Type;

/// What a division by zero gives. Hardware leaves it unspecified, so no test should come to like
/// it.
const UNSPECIFIED: u64 = 0x5bad_5bad_5bad_5bad;

pub fn operation(opcode: &mut Opcode, ty: Type) -> Option<Operation> {
    let name = opcode.name;
    Some(match name {
        "add" if opcode.flag("sat") => {
            binary(move |a, b| ty.saturate(ty.integer(a) + ty.integer(b)))
        }
        "sub" if opcode.flag("sat") => {
            binary(move |a, b| ty.saturate(ty.integer(a) - ty.integer(b)))
        }
        "add" => binary(u64::wrapping_add),
        "sub" => binary(u64::wrapping_sub),
        "mul" | "mad" => multiply(opcode, ty)?,
        "mul24" if opcode.flag("lo") => {
            let narrow = Type::new(ty.kind, 24);
            binary(move |a, b| narrow.extend(a).wrapping_mul(narrow.extend(b)))
        }
        "div" => binary(move |a, b| divide(ty, a, b).0),
        "rem" => binary(move |a, b| divide(ty, a, b).1),
        "neg" => unary(u64::wrapping_neg),
        "abs" => unary(move |a| (ty.extend(a) as i64).unsigned_abs()),
        "min" => binary(move |a, b| if rank(ty, a) < rank(ty, b) { a } else { b }),
        "max" => binary(move |a, b| if rank(ty, a) > rank(ty, b) { a } else { b }),
        "sad" => ternary(move |a, b, c| c.wrapping_add(rank(ty, a).abs_diff(rank(ty, b)))),
        "setp" => {
            let relation = opcode.take(Relation::parse)?;
            binary(move |a, b| relation.holds(rank(ty, a), rank(ty, b)))
        }
        _ => return bitwise(opcode, ty),
    })
}

/// Maps integers to unsigned ones, keeping their order.
#[inline]
fn rank(ty: Type, value: u64) -> u64 {
    (value & ty.mask()) ^ (u64::from(ty.is_signed()) << (ty.bits - 1))
}

#[inline]
fn high_product(ty: Type, a: u64, b: u64) -> u64 {
    (ty.integer(a).wrapping_mul(ty.integer(b)) >> ty.bits) as u64
}

/// A `mul` is a `mad` whose missing operand reads as zero.
fn multiply(opcode: &mut Opcode, ty: Type) -> Option<Operation> {
    let operation = match opcode.one_of(&["lo", "hi", "wide"])? {
        "lo" => ternary(|a, b, c| a.wrapping_mul(b).wrapping_add(c)),
        "hi" => ternary(move |a, b, c| high_product(ty, a, b).wrapping_add(c)),
        _ => ternary(move |a, b, c| ty.extend(a).wrapping_mul(ty.extend(b)).wrapping_add(c)),
    };
    Some(Operation {
        arity: if opcode.name == "mul" { 2 } else { 3 },
        ..operation
    })
}

#[inline]
fn divide(ty: Type, a: u64, b: u64) -> (u64, u64) {
    match (ty.extend(a), ty.extend(b)) {
        (_, 0) => (UNSPECIFIED, UNSPECIFIED),
        (a, b) if ty.is_signed() => (
            (a as i64).wrapping_div(b as i64) as u64,
            (a as i64).wrapping_rem(b as i64) as u64,
        ),
        (a, b) => (a / b, a % b),
    }
}

fn bitwise(opcode: &mut Opcode, ty: Type) -> Option<Operation> {
    let mask = ty.mask();
    let name = opcode.name;
    Some(match name {
        "and" => binary(|a, b| a & b),
        "or" => binary(|a, b| a | b),
        "xor" => binary(|a, b| a ^ b),
        "not" => unary(|a| !a),
        "cnot" => unary(move |a| u64::from(a & mask == 0)),
        "shl" => binary(|a, b| a.unbounded_shl(b as u32)),
        "shr" if ty.is_signed() => {
            binary(move |a, b| (ty.extend(a) as i64).unbounded_shr(b as u32) as u64)
        }
        "shr" => binary(move |a, b| (a & mask).unbounded_shr(b as u32)),
        "shf" => funnel_shift(opcode)?,
        "popc" => unary(move |a| (a & mask).count_ones().into()),
        "clz" => unary(move |a| ((a & mask).leading_zeros() - (64 - ty.bits)).into()),
        "brev" => unary(move |a| a.reverse_bits() >> (64 - ty.bits)),
        "bfind" => {
            let from_top = opcode.flag("shiftamt");
            unary(move |a| {
                let magnitude = if ty.integer(a) < 0 { !a } else { a } & mask;
                magnitude
                    .checked_ilog2()
                    .map_or(u32::MAX, |at| if from_top { ty.bits - 1 - at } else { at })
                    .into()
            })
        }
        "bfe" => ternary(move |a, at, length| match length as u8 {
            0 => 0,
            length => Type::new(ty.kind, length.min(64).into())
                .extend((ty.integer(a) >> (at as u8).min(64)) as u64),
        }),
        "bfi" => lanewise(4, |[field, base, at, length]| {
            let at = u32::from(at as u8);
            let length = u32::from(length as u8);
            let hole = (!u64::MAX.unbounded_shl(length)).unbounded_shl(at);
            (base & !hole) | (field.unbounded_shl(at) & hole)
        }),
        "prmt" => ternary(permute),
        "lop3" => lanewise(4, |[a, b, c, table]| {
            let pick = |row: u64, bit: u64, value: u64| if row & bit == 0 { !value } else { value };
            let rows = (0..8).filter(|row| table >> row & 1 == 1);
            rows.fold(0, |out, row| {
                out | (pick(row, 4, a) & pick(row, 2, b) & pick(row, 1, c))
            })
        }),
        _ => return None,
    })
}

fn join(low: u64, high: u64) -> u64 {
    (high << 32) | u64::from(low as u32)
}

fn funnel_shift(opcode: &mut Opcode) -> Option<Operation> {
    let left = opcode.one_of(&["l", "r"])? == "l";
    let wraps = opcode.one_of(&["wrap", "clamp"])? == "wrap";
    Some(ternary(move |low, high, by| {
        let by = if wraps {
            by as u32 % 32
        } else {
            (by as u32).min(32)
        };
        join(low, high) >> if left { 32 - by } else { by }
    }))
}

fn permute(low: u64, high: u64, selectors: u64) -> u64 {
    let bytes = join(low, high).to_le_bytes();
    let picked = std::array::from_fn(|at| {
        let selector = (selectors >> (4 * at)) as usize;
        let byte = bytes[selector & 7];
        if selector & 8 == 0 {
            byte
        } else {
            (byte as i8 >> 7) as u8
        }
    });
    u32::from_le_bytes(picked).into()
}

/// A link of a carry chain: its result, or with `carry_out` its carry. The fourth operand is the
/// carry in.
pub fn carrying(opcode: &mut Opcode, ty: Type, carry_out: bool) -> Option<Operation> {
    let shift = if carry_out { ty.bits } else { 0 };
    let wide = move |value: u64| u128::from(value & ty.mask());
    let sum = move |a, b, carry: u64| ((wide(a) + wide(b) + wide(carry & 1)) >> shift) as u64;
    let name = opcode.name;
    Some(match name {
        "add" | "addc" => lanewise(2, move |[a, b, _, carry]| sum(a, b, carry)),
        "sub" | "subc" => lanewise(2, move |[a, b, _, borrow]| {
            (wide(a).wrapping_sub(wide(b) + wide(borrow & 1)) >> shift) as u64
        }),
        "mad" | "madc" if opcode.flag("lo") => {
            lanewise(3, move |[a, b, c, carry]| sum(a.wrapping_mul(b), c, carry))
        }
        "mad" | "madc" if opcode.flag("hi") => lanewise(3, move |[a, b, c, carry]| {
            sum(high_product(ty, a, b), c, carry)
        }),
        _ => return None,
    })
}

/// The operator of an `atom`, `red` or `redux`.
pub fn combiner(name: &str, ty: Type) -> Option<Scalar> {
    let mask = ty.mask();
    Some(match name {
        "exch" => Box::new(|_, b, _| b),
        "cas" => Box::new(move |old, expected, new| {
            if (old ^ expected) & mask == 0 {
                new
            } else {
                old
            }
        }),
        "add" => Box::new(|a, b, _| a.wrapping_add(b)),
        "and" => Box::new(|a, b, _| a & b),
        "or" => Box::new(|a, b, _| a | b),
        "xor" => Box::new(|a, b, _| a ^ b),
        "min" => Box::new(move |a, b, _| if rank(ty, a) < rank(ty, b) { a } else { b }),
        "max" => Box::new(move |a, b, _| if rank(ty, a) > rank(ty, b) { a } else { b }),
        "inc" => Box::new(move |a, b, _| if a & mask >= b & mask { 0 } else { a + 1 }),
        "dec" => Box::new(move |a, b, _| {
            if a & mask == 0 || a & mask > b & mask {
                b
            } else {
                a - 1
            }
        }),
        _ => return None,
    })
}
