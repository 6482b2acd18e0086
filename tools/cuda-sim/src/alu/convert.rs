//! The `cvt` instruction.

use super::float::Edges;
use super::rounding::{Format, Rounding};
use super::{Opcode, Operation, binary, unary};
use crate::ptx::Type;

pub fn operation(opcode: &mut Opcode, to: Type, from: Type) -> Option<Operation> {
    Some(match (from.is_float(), to.is_float()) {
        (false, false) if opcode.flag("sat") => unary(move |a| to.saturate(from.integer(a))),
        (false, false) => unary(move |a| to.extend(from.extend(a))),
        (false, true) => integer_to_float(opcode, to, from)?,
        (true, false) => float_to_integer(opcode, to, from)?,
        (true, true) => float_to_float(opcode, to, from),
    })
}

fn integral_rounding(opcode: &mut Opcode) -> Option<Rounding> {
    opcode.take(|modifier| Rounding::parse(modifier.strip_suffix('i')?))
}

fn integer_to_float(opcode: &mut Opcode, to: Type, from: Type) -> Option<Operation> {
    let format = Format::of(to);
    let rounding = opcode.take(Rounding::parse)?;
    let edges = Edges::take(opcode);
    Some(if from.bits <= 32 {
        unary(move |a| {
            edges.result(
                format,
                format.encode(from.extend(a) as i64 as f64, rounding),
            )
        })
    } else {
        unary(move |a| edges.result(format, format.round(from.integer(a).into(), rounding)))
    })
}

fn float_to_integer(opcode: &mut Opcode, to: Type, from: Type) -> Option<Operation> {
    let format = Format::of(from);
    let rounding = integral_rounding(opcode)?;
    let edges = Edges::take(opcode).of_conversion(from);
    // NaN gives zero only when neither side has 64 bits.
    let of_nan = if from.bits == 64 || to.bits == 64 {
        to.extend(1 << (to.bits - 1))
    } else {
        0
    };
    Some(unary(move |a| {
        let value = format.value(edges.operand(format, a));
        if value.is_nan() {
            of_nan
        } else {
            to.saturate(rounding.to_integer(value) as i128)
        }
    }))
}

fn float_to_float(opcode: &mut Opcode, to: Type, from: Type) -> Operation {
    let source = Format::of(from);
    let target = Format::of(to);
    let edges = Edges::take(opcode);
    let integral = integral_rounding(opcode);
    let rounding = opcode.take(Rounding::parse).unwrap_or(Rounding::Nearest);
    let convert = move |a| {
        let value = source.value(edges.of_conversion(from).operand(source, a));
        let value = integral.map_or(value, |rounding| rounding.to_integer(value));
        edges
            .of_conversion(to)
            .result(target, target.encode(value, rounding))
    };
    if to.packed {
        binary(move |high, low| (convert(high) << 16) | convert(low))
    } else {
        unary(convert)
    }
}
